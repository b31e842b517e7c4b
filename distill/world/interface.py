"""What rollout, replay and evaluation need of a world, whichever way it is simulated."""

from typing import Any, NamedTuple, Protocol

import jax

from distill.world.missions import MissionCode
from distill.world.rules import Outcome

IDLE = -1
"""An action for an environment whose results will not be read. A world may skip the work."""


class Observation(NamedTuple):
    view: jax.Array
    """uint8 `[..., size, size]` cell codes. `cells.to_image` gives Farama's image."""
    mission: MissionCode


class World(Protocol):
    """A batch of `B` environments over a fixed list of levels. Pass it to `jit` as an argument.

    Nothing restarts by itself: an ended episode goes on as it does in Farama's environment.
    """

    def reset(self, levels: jax.Array) -> Any:
        """The state at the start of `levels`, int32 `[B]` indices into the world's list."""

    def step(self, state: Any, actions: jax.Array) -> tuple[Any, Outcome]: ...

    def restart(self, state: Any, where: jax.Array, levels: jax.Array) -> Any:
        """Resets the environments that `where`, bool `[B]`, picks out."""

    def observe(self, state: Any) -> Observation: ...
