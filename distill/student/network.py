"""The student's network: a dense layer, a minimal GRU, and a head for the policy and the value."""

from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from distill.student.perception import Percept
from distill.world import cells

Params = Any

WIN = 1.0
"""What a win is worth in training on MiniGrid's rewards, however long it took: the discount
rewards speed. It is also the most that a state can be worth.

MiniGrid's own reward shrinks with time. Under it a late win falls short of the value expected,
while a time limit bootstraps and does not, so PPO can learn to keep away from the goal.
"""

# Demonstrations never show a bump into a wall, so they cannot teach the student not to.
_FUTILITY = 15.0


class Prediction(NamedTuple):
    logits: jax.Array
    value: jax.Array


class Dense(nn.Module):
    """`nn.Dense` with its kernel stored `[outputs, inputs]`.

    XLA's fast CPU kernel then takes the product for its gradient too, in a third of the time.
    """

    size: int
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal(in_axis=1, out_axis=0)

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        kernel = self.param("kernel", self.kernel_init, (self.size, inputs.shape[-1]))
        outputs = jnp.einsum("...i,oi->...o", inputs, kernel)
        return outputs + self.param("bias", nn.initializers.zeros, (self.size,))


class Network(nn.Module):
    width: int

    @nn.compact
    def __call__(self, hidden: jax.Array, percepts: Percept) -> tuple[jax.Array, Prediction]:
        """Runs over `percepts` `[T, B, ...]` from the GRU state `hidden` `[B, width // 2]`."""
        half, zeros = self.width // 2, nn.initializers.zeros
        seen = nn.relu(Dense(self.width, name="encoder")(percepts.features))
        keep = nn.sigmoid(Dense(half, name="keep")(seen))
        new = jnp.tanh(Dense(half, name="new")(seen))
        hidden, recalled = remember(hidden, keep, new, percepts.steps == 0)

        both = nn.relu(Dense(self.width, name="mixer")(jnp.concatenate([seen, recalled], -1)))
        outputs = Dense(cells.NUM_ACTIONS + 1, kernel_init=zeros, name="head")(both)
        logits = outputs[..., :-1] - _FUTILITY * percepts.is_futile
        # No state is worth more than a win, so winning never looks worse than waiting.
        return hidden, Prediction(logits, value=WIN - nn.softplus(outputs[..., -1]))


def remember(
    hidden: jax.Array, keep: jax.Array, new: jax.Array, is_first: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The last state of a minimal GRU, and those after each of `T` steps.

    Its gate reads the input and not the state, which leaves no matrix product in the loop.
    """

    def advance(hidden: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
        hidden = now[0] * hidden + now[1]
        return hidden, hidden

    return jax.lax.scan(advance, hidden, (keep * ~is_first[..., None], (1 - keep) * new))


def predict(params: Params, hidden: jax.Array, percepts: Percept) -> tuple[jax.Array, Prediction]:
    """Applies the `Network` that `params` belong to."""
    network = Network(width=len(params["params"]["encoder"]["bias"]))
    return cast(tuple[jax.Array, Prediction], network.apply(params, hidden, percepts))


def first_hidden(params: Params) -> jax.Array:
    return jnp.zeros(len(params["params"]["keep"]["bias"]))
