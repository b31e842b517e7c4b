"""A trained student as a file, and as an object that plays in Farama's environment."""

import dataclasses
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import errors, traverse_util

from distill.archive import load_arrays, save_arrays
from distill.student.acting import Memory, choose_seeded, first_memory
from distill.student.network import Params
from distill.student.together import for_each
from distill.world import cells
from distill.world.interface import Observation
from distill.world.jitted import stack
from distill.world.legend import Legend
from distill.world.missions import encode_mission
from nlrl.experiment.errors import UserError

# The weights mean nothing without the inputs of `perception`, so a change there is a new version.
FORMAT_VERSION = 1
POLICY_FILE = "policy.npz"
CLONE_FILE = "clone.npz"

_first_memory = jax.jit(first_memory, static_argnums=1)


class PolicyState(NamedTuple):
    memory: Memory
    seed: np.ndarray


@dataclasses.dataclass(frozen=True)
class Policy:
    params: Params
    temperature: float
    num_actions: int = cells.NUM_ACTIONS
    legend: Legend = dataclasses.field(default_factory=Legend)

    def initial_state(self, seed: int = 0) -> PolicyState:
        """The state for a new episode. `seed` decides how its actions are sampled."""
        seeds = np.array([operator.index(seed) % 2**32], np.uint32)
        return PolicyState(_first_memory(self.params, 1), seeds)

    def act(self, observation: Mapping[str, Any], state: PolicyState) -> tuple[int, PolicyState]:
        """The action for Farama's observation dict. The new state assumes that it is taken."""
        if not isinstance(state, PolicyState):
            raise TypeError(f"Expected a state from `initial_state` or `act`, not {state!r:.60}.")
        inputs = self.params, state.memory, _read_observation(observation, self.legend), state.seed
        try:
            ((memory, actions),) = for_each(
                choose_seeded, [inputs], self.temperature, self.num_actions
            )
        except errors.ScopeParamShapeError:
            size = len(observation["image"])
            raise UserError(f"This policy was not trained on views of {size} × {size}.") from None
        return actions.item(), state._replace(memory=memory)


def _read_observation(observation: Mapping[str, Any], legend: Legend) -> Observation:
    """Farama's observation, as a batch of one."""
    if not (isinstance(observation, Mapping) and {"image", "mission"} <= observation.keys()):
        raise TypeError(f"Expected a dict with an image and a mission, not {observation!r:.60}.")
    image = np.asarray(observation["image"])
    if not cells.is_image(image):
        found = f"{image.dtype} {list(image.shape)}"
        raise UserError(f"Expected MiniGrid's image, of integers [size, size, 3], not {found}.")
    view: Any = legend.to_codes(image)
    if view is None:
        raise UserError(
            "The image has a cell that is not MiniGrid's, nor of the policy's own task."
        )
    return Observation(view[None], stack([encode_mission(str(observation["mission"]))]))


def save_policy(path: Path, policy: Policy) -> None:
    weights = traverse_util.flatten_dict(policy.params, sep=".")
    task = {"num_actions": policy.num_actions, "own_objects": policy.legend.as_rows()}
    save_arrays(path, FORMAT_VERSION, {"temperature": policy.temperature, **task, **weights})


def load_policy(path: Path | str) -> Policy:
    """The best policy of the run in the folder `path`, or the policy in the file `path`."""
    file = Path(path) if Path(path).is_file() else Path(path) / POLICY_FILE
    if not file.is_file():
        raise UserError(f"{path} holds no policy. Give the --out folder of a run that has trained.")
    arrays = load_arrays(file, FORMAT_VERSION, required=["temperature", "params.keep.kernel"])
    temperature = float(arrays.pop("temperature"))
    num_actions = int(arrays.pop("num_actions", cells.NUM_ACTIONS))
    legend = Legend(arrays.pop("own_objects", ()))
    params = jax.device_put(traverse_util.unflatten_dict(arrays, sep="."))
    return Policy(params, temperature, num_actions, legend)
