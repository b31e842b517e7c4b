"""A trained student as a file, and as an object that plays in Farama's environment."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from distill.archive import load_arrays, save_arrays
from distill.student.acting import Memory, choose_seeded, first_memory
from distill.student.network import Params
from distill.world import cells
from distill.world.interface import Observation
from distill.world.jitted import stack
from distill.world.missions import encode_mission
from nlrl.experiment.errors import UserError

# The weights mean nothing without the inputs of `perception`, so a change there is a new version.
FORMAT_VERSION = 1
POLICY_FILE = "policy.npz"

_choose = jax.jit(choose_seeded)


class PolicyState(NamedTuple):
    memory: Memory
    seed: np.ndarray


@dataclasses.dataclass(frozen=True)
class Policy:
    params: Params
    temperature: float

    def initial_state(self, seed: int = 0) -> PolicyState:
        """The state for a new episode. `seed` decides how its actions are sampled."""
        return PolicyState(first_memory(self.params, 1), np.array([seed % 2**32], np.uint32))

    def act(self, observation: Mapping[str, Any], state: PolicyState) -> tuple[int, PolicyState]:
        """The action for Farama's observation dict. The new state assumes that it is taken."""
        view: Any = cells.from_image(np.asarray(observation["image"]))[None]
        seen = Observation(view, stack([encode_mission(observation["mission"])]))
        memory, actions = _choose(self.params, state.memory, seen, state.seed, self.temperature)
        return actions.item(), state._replace(memory=memory)


def save_policy(path: Path, policy: Policy) -> None:
    weights = traverse_util.flatten_dict(policy.params, sep=".")
    save_arrays(path, FORMAT_VERSION, {"temperature": policy.temperature, **weights})


def load_policy(path: Path | str) -> Policy:
    """The best policy of the run in the folder `path`, or the policy in the file `path`."""
    file = Path(path) if Path(path).is_file() else Path(path) / POLICY_FILE
    if not file.is_file():
        raise UserError(f"{path} holds no policy. Give the --out folder of a run that has trained.")
    arrays = load_arrays(file, FORMAT_VERSION, required=["temperature"])
    temperature = float(arrays.pop("temperature"))
    return Policy(jax.device_put(traverse_util.unflatten_dict(arrays, sep=".")), temperature)
