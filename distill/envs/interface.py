"""What rollout, replay and evaluation need of an environment, whichever way it is simulated."""

from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from distill.envs.missions import MissionCode
from distill.envs.rules import Outcome
from nlrl.experiment.errors import UserError

IDLE = -1
"""An action for an environment whose results will not be read. A simulator may skip the work."""


class Observation(NamedTuple):
    """What a student is given."""

    view: jax.Array
    """uint8 `[..., size, size]` cell codes. `task.legend.to_image` gives MiniGrid's image."""
    mission: MissionCode
    """Its first four mentions as bit masks, and `sketch`, float32 `[..., 32]`, of its words."""


class VectorEnv(Protocol):
    """A batch of `B` environments over a fixed list of levels. Pass it to `jit` as an argument.

    Nothing restarts by itself: an ended episode goes on as it does in MiniGrid's environment.
    """

    num_actions: int
    """The task has the first so many of MiniGrid's actions."""

    def __len__(self) -> int:
        """How many levels it has."""

    def reset(self, levels: jax.Array) -> Any:
        """The state at the start of `levels`, int32 `[B]` indices into the env's list.

        An index outside that is refused. The jitted env cannot raise inside `jit`, so there it
        gives an empty level that ends at once with a reward of NaN.
        """

    def step(self, state: Any, actions: jax.Array) -> tuple[Any, Outcome]:
        """From `state` and int32 `actions` `[B]` to the next state and the outcome."""

    def restart(self, state: Any, where: jax.Array, levels: jax.Array) -> Any:
        """`state`, with the environments that `where`, bool `[B]`, picks out reset to `levels`."""

    def observe(self, state: Any) -> Observation:
        """What the agents see in `state`."""


def check_levels(levels: Any, count: int) -> None:
    """Raises unless each is an index into `count` levels. Under `jit` they cannot be seen."""
    if isinstance(levels, jax.core.Tracer):
        return
    if len(outside := np.setdiff1d(levels, np.arange(count))):
        raise UserError(f"There is no level {outside[0]}: this environment has 0 to {count - 1}.")
