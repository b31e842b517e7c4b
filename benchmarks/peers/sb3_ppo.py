"""Stable-Baselines3's PPO, with the Atari settings of the RL Zoo (2.9), on EnvPool."""

from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.peers.protocol import ENVS, Entry, TrainingEnvs, evaluate, read_entry

_ZOO_STEPS = 10_000_000


class _VecEnv(VecEnv):
    def __init__(self, entry: Entry) -> None:
        self._envs = TrainingEnvs(entry)
        super().__init__(ENVS, self._envs.observation_space, self._envs.action_space)

    def reset(self) -> Any:
        return self._envs.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, _ = self._envs.step(self._actions)
        return observations, rewards, terminated | truncated, [{} for _ in range(ENVS)]

    def get_attr(self, *_: Any, **__: Any) -> list:
        return [None] * ENVS

    close = set_attr = env_method = env_is_wrapped = get_attr  # type: ignore[assignment,unused-ignore]


def main(entry: Entry) -> None:
    model = PPO(
        "CnnPolicy",
        _VecEnv(entry),
        n_steps=128,
        n_epochs=4,
        batch_size=256,
        learning_rate=lambda left: 2.5e-4 * left,
        clip_range=lambda left: 0.1 * left,
        vf_coef=0.5,
        ent_coef=0.01,
        seed=entry.seed,
    )
    # Not the Zoo's, but it only makes the convolutions faster.
    model.policy.to(memory_format=torch.channels_last)  # type: ignore[call-overload,unused-ignore]
    model.learn(_ZOO_STEPS, ConvertCallback(lambda *_: entry.elapsed < entry.seconds))
    evaluate(entry, lambda stacks: model.predict(stacks)[0])


if __name__ == "__main__":
    main(read_entry())
