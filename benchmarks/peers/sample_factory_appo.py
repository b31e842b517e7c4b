"""Sample Factory's APPO, with the settings of its own Atari example, on EnvPool.

It needs NumPy 1 and Gymnasium 0.29, so it runs in a Python of its own.
"""

import functools
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.algo.utils.rl_utils import prepare_and_normalize_obs
from sample_factory.envs.env_utils import register_env
from sample_factory.model.actor_critic import create_actor_critic
from sample_factory.train import make_runner
from sf_examples.atari.train_atari import parse_atari_args

from benchmarks.peers.protocol import Entry, TrainingEnvs, evaluate, read_entry


class _Clock(AlgoObserver):
    """Sample Factory 2.1 compares `train_for_seconds` with a time that it never advances."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry

    def on_training_step(self, runner: Any, training_iteration_since_resume: int) -> None:
        runner.total_train_seconds = self._entry.elapsed


def main(entry: Entry) -> None:
    register_env("atari", functools.partial(_make_envs, entry))
    options = {
        "env": "atari",
        "seed": entry.seed,
        "train_dir": entry.out,
        "train_for_seconds": round(entry.seconds),
        "device": "gpu" if torch.cuda.is_available() else "cpu",
        # The example's eight environments, as one EnvPool.
        "num_workers": 1,
        "batched_sampling": True,
        "serial_mode": True,
        "use_record_episode_statistics": False,
    }
    config = parse_atari_args([f"--{name}={value}" for name, value in options.items()])
    config, runner = make_runner(config)
    runner.register_observer(_Clock(entry))
    runner.init()
    runner.run()
    evaluate(entry, _load_policy(entry, config))


def _make_envs(entry: Entry, *_: Any, **__: Any) -> TrainingEnvs:
    return TrainingEnvs(entry)


def _load_policy(entry: Entry, config: Any) -> Any:
    envs = TrainingEnvs(entry)
    model = create_actor_critic(config, Dict(obs=envs.observation_space), envs.action_space).eval()
    newest = max(entry.out.glob("*/checkpoint_p0/checkpoint_*.pth"))
    model.load_state_dict(torch.load(newest, "cpu", weights_only=False)["model"])

    @torch.no_grad()
    def policy(stacks: np.ndarray) -> np.ndarray:
        observations = prepare_and_normalize_obs(model, {"obs": torch.from_numpy(stacks)})
        return model(observations, torch.zeros(len(stacks), 1))["actions"].numpy().ravel()

    return policy


if __name__ == "__main__":
    main(read_entry())
