"""The networks: a torso, a hidden layer, and heads for the policy and the value."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from nlrl.experiment.names import match_name
from nlrl.networks.arithmetic import choose_arithmetic
from nlrl.networks.frame_norm import FrameNorm
from nlrl.networks.history import Grouping, along_unroll, within_observation
from nlrl.networks.torsos import ShallowTorso, SpacetimeTorso, StackedTorso, Torso, TwoStreamTorso

FULL_STACK = 8

NETWORKS: dict[str, Callable[..., Torso]] = {
    "impala": partial(StackedTorso, num_frames=4),
    "impala-8": partial(StackedTorso),
    "2d": partial(TwoStreamTorso),
    "2d-nonlocal": partial(TwoStreamTorso, non_local=True),
    "3d": partial(SpacetimeTorso),
    "3d-nonlocal": partial(SpacetimeTorso, non_local=True),
    "shallow": partial(ShallowTorso, num_frames=4),
}


class ActorCritic(nn.Module):
    """Frames of any height and width, from 0 to 255, to float32 logits and values."""

    torso: Torso
    num_actions: int
    dtype: jax.typing.DTypeLike = jnp.float32
    normalize_frames: bool = False
    layer_norm: bool = False
    frame_clip: float = 5

    @property
    def num_frames(self) -> int:
        return self.torso.num_frames

    def __call__(self, frames: Array) -> tuple[Array, Array]:
        """`[B, 8, H, W]`, oldest first, to `[B, A]` and `[B]`. Some read only the last 4."""
        counts = {self.num_frames, FULL_STACK}
        if frames.ndim != 4 or frames.shape[1] not in counts:
            expected = f"[batch, {' or '.join(map(str, sorted(counts)))}, height, width]"
            raise ValueError(f"Expected frames of shape {expected}, not {frames.shape}.")
        logits, value = self._forward(frames[:, -self.num_frames :], within_observation)
        return logits[:, 0], value[:, 0]

    def unroll(self, frames: Array, first: Array) -> tuple[Array, Array]:
        """The outputs for T consecutive observations, `[B, T, A]` and `[B, T]`, with work shared.

        `frames` is `[B, num_frames - 1 + T, H, W]`, and `first` marks those that start a game.
        """
        return self._forward(frames, partial(along_unroll, first=first))

    @nn.compact
    def _forward(self, frames: Array, group: Grouping) -> tuple[Array, Array]:
        pixels = jnp.asarray(frames, jnp.float32) / 255
        if self.normalize_frames:
            pixels = FrameNorm(self.frame_clip, name="frame_norm")(pixels)
        features = nn.relu(lax.collapse(self.torso(pixels.astype(self.dtype)[..., None], group), 2))
        hidden = nn.Dense(256, dtype=self.dtype, name="hidden")(features)
        head = partial(nn.Dense, dtype=jnp.float32, precision="highest")
        if self.layer_norm:
            hidden = nn.LayerNorm(name="hidden_norm")(hidden)
            # On inputs of unit size, random heads would start far from a uniform policy.
            head = partial(head, kernel_init=nn.initializers.zeros)
        hidden = nn.relu(hidden)
        return head(self.num_actions, name="policy")(hidden), head(1, name="value")(hidden)[..., 0]


def make_network(
    name: str,
    num_actions: int,
    *,
    relu_after_conv: bool = False,
    normalize_frames: bool = False,
    frame_clip: float = 5,
    frame_differences: bool = False,
    newest_frame_weight: float = 1,
    layer_norm: bool = False,
    dtype: jax.typing.DTypeLike | None = None,
) -> ActorCritic:
    """One of `NETWORKS`. The switches are those of `Settings`.

    `dtype` defaults to the device's fastest; parameters are float32.
    """
    if num_actions < 1:
        raise ValueError(f"num_actions must be at least 1, not {num_actions}.")
    make_torso = NETWORKS[match_name(name, NETWORKS, "network")]
    newest_weight = newest_frame_weight if frame_differences else None
    torso = make_torso(relu_after_conv=relu_after_conv, newest_weight=newest_weight)
    dtype = choose_arithmetic().dtype if dtype is None else dtype
    return ActorCritic(torso, num_actions, dtype, normalize_frames, layer_norm, frame_clip)


def frames_seen(network: nn.Module) -> int:
    """How many frames an observation holds: the module's `num_frames`, or else 8."""
    return getattr(network, "num_frames", FULL_STACK)


def unroll_network(
    network: nn.Module, params: Any, frames: Array, first: Array
) -> tuple[Array, Array]:
    """`ActorCritic.unroll` for any module that maps observations to logits and values."""
    if isinstance(network, ActorCritic):
        outputs: Any = network.apply(params, frames, first, method=ActorCritic.unroll)
        return outputs
    observations = along_unroll(frames, frames_seen(network), first=first)
    outputs = network.apply(params, lax.collapse(observations, 0, 2))
    leading = observations.shape[:2]
    return jax.tree.map(lambda x: x.reshape(leading + x.shape[1:]).astype(jnp.float32), outputs)
