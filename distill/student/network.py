"""The student's network: a dense layer, a GRU, and heads for the policy and the value."""

from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from distill.student.perception import Percept
from distill.world import cells

Params = Any

WIN = 1.0
"""What a win is worth in training, however long it took: the discount rewards speed.

MiniGrid's own reward shrinks with time. Under it a late win falls short of the value expected,
while a time limit bootstraps and does not, so PPO can learn to keep away from the goal.
"""

# Demonstrations never show a bump into a wall, so they cannot teach the student not to.
_FUTILITY = 15.0


class Prediction(NamedTuple):
    logits: jax.Array
    value: jax.Array


class Network(nn.Module):
    width: int

    @nn.compact
    def __call__(self, hidden: jax.Array, percepts: Percept) -> tuple[jax.Array, Prediction]:
        """Runs over `percepts` `[T, B, ...]` from the GRU state `hidden` `[B, width // 2]`."""
        half, zeros = self.width // 2, nn.initializers.zeros
        seen = nn.relu(nn.Dense(self.width, name="encoder")(percepts.features))
        hidden, recalled = Gru(name="gru")(hidden, seen, percepts.steps == 0)
        both = jnp.concatenate([seen, recalled], axis=-1)

        actor = nn.relu(nn.Dense(half, name="actor")(both))
        logits = nn.Dense(cells.NUM_ACTIONS, kernel_init=zeros, name="logits")(actor)

        # No state is worth more than a win, so winning never looks worse than waiting.
        critic = nn.relu(nn.Dense(half, name="critic")(both))
        value = WIN - nn.softplus(nn.Dense(1, kernel_init=zeros, name="value")(critic)[..., 0])
        return hidden, Prediction(logits - _FUTILITY * percepts.is_futile, value)


def predict(params: Params, hidden: jax.Array, percepts: Percept) -> tuple[jax.Array, Prediction]:
    """Applies the `Network` that `params` belong to."""
    network = Network(width=len(params["params"]["encoder"]["bias"]))
    return cast(tuple[jax.Array, Prediction], network.apply(params, hidden, percepts))


def first_hidden(params: Params) -> jax.Array:
    return jnp.zeros(len(params["params"]["gru"]["kernel"]))


class Gru(nn.Module):
    """A GRU that projects all its inputs in one product, which leaves one small one in the loop."""

    @nn.compact
    def __call__(
        self, hidden: jax.Array, inputs: jax.Array, is_first: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        size = hidden.shape[-1]
        kernel = self.param("kernel", nn.initializers.orthogonal(), (size, 3 * size))

        def advance(hidden: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
            projected, starts = now
            hidden = jnp.where(starts[:, None], 0, hidden)
            reset_x, keep_x, new_x = jnp.split(projected, 3, axis=-1)
            reset_h, keep_h, new_h = jnp.split(hidden @ kernel, 3, axis=-1)
            keep = nn.sigmoid(keep_x + keep_h)
            new = jnp.tanh(new_x + nn.sigmoid(reset_x + reset_h) * new_h)
            hidden = keep * hidden + (1 - keep) * new
            return hidden, hidden

        return jax.lax.scan(advance, hidden, (nn.Dense(3 * size, name="input")(inputs), is_first))
