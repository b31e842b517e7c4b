"""PPO from new weights, ours and sb3-contrib's RecurrentPPO, with the same batches and epochs."""

import dataclasses
import functools
from typing import Any

import gymnasium
import jax
import numpy as np

from benchmarks.harness import Measurement, Options, peak_host_gb, seconds
from benchmarks.limits import count_flops, matmul_flops_per_second
from benchmarks.race import Rival, race
from distill.settings import Settings
from distill.student.acting import init_params
from distill.student.network import Params
from distill.student.ppo import make_batch, ppo_loss
from distill.student.rollout import roll_out, start_actors
from distill.student.together import for_each
from distill.student.tuning import start_tuning, tune_round
from distill.world.choice import make_world
from distill.world.interface import World
from distill.world.levels import Level
from distill.world.tasks import Task
from nlrl.experiment.devices import usable_cpus

OURS, PEER = "distill", "RecurrentPPO"

_NO_KL_LIMIT = 1e9  # The limit would let us skip gradient steps that the peer takes.


def measure(settings: Settings, options: Options) -> list[Measurement]:
    makers = {
        OURS: functools.partial(ours, settings, updates=2 if options.quick else 10),
        PEER: functools.partial(recurrent_ppo, settings),
    }
    return race(f"PPO, batches of {settings.update_steps} steps", makers, options)


def ours(settings: Settings, updates: int) -> Rival:
    task, key = Task(settings.task), jax.random.key(0)
    world = make_world(task, [Level(seed) for seed in range(settings.layouts)])
    levels = np.arange(settings.layouts, dtype=np.int32)
    params = init_params(key, settings.width, task.view_size)
    state, unlimited = start_tuning(params), dataclasses.replace(settings, max_kl=_NO_KL_LIMIT)

    def play() -> object:
        members = [(state, key, updates)]
        return for_each(tune_round, members, updates, world, levels, settings=unlimited)

    def limit() -> float:
        flops = _flops_of_an_update(params, world, levels, settings)
        return settings.update_steps * matmul_flops_per_second() / flops

    return Rival(play, updates * settings.update_steps, limit)


def recurrent_ppo(settings: Settings) -> Rival:
    """Its network has a few more weights than ours, and its environments are Farama's."""
    import torch
    from minigrid.wrappers import ImgObsWrapper
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from stable_baselines3.common.vec_env import DummyVecEnv

    class Encoder(BaseFeaturesExtractor):
        def __init__(self, space: Any) -> None:
            super().__init__(space, 2 * settings.width)
            self.dense = torch.nn.Linear(space.shape[0], self.features_dim)

        def forward(self, observations: Any) -> Any:
            return self.dense(observations).relu()

    def make_env() -> gymnasium.Env:
        return gymnasium.wrappers.FlattenObservation(ImgObsWrapper(task.make_env()))

    task, half = Task(settings.task), settings.width // 2
    torch.set_num_threads(usable_cpus())
    model = RecurrentPPO(
        "MlpLstmPolicy",
        DummyVecEnv([make_env] * settings.envs),
        n_steps=settings.unroll,
        batch_size=settings.update_steps // settings.minibatches,
        n_epochs=settings.epochs,
        seed=0,
        policy_kwargs={
            "features_extractor_class": Encoder,
            "lstm_hidden_size": half,
            "net_arch": [half],
            "shared_lstm": True,
            "enable_critic_lstm": False,
        },
    )
    play = functools.partial(model.learn, settings.update_steps, reset_num_timesteps=False)
    return Rival(play, settings.update_steps)


def whole_peer(work: str, settings: Settings) -> Measurement:
    """The seconds of RecurrentPPO's updates alone, without its imports and its set-up."""
    found = Measurement(work, f"{PEER} alone", "s", against=OURS)
    try:
        peer = recurrent_ppo(settings)
    except ImportError as error:
        return dataclasses.replace(found, skipped=str(error))
    taken = sum(seconds(peer.play) for _ in range(settings.total_updates))
    return dataclasses.replace(found, samples=[taken], host_gb=peak_host_gb())


def _flops_of_an_update(params: Params, world: World, levels: Any, settings: Settings) -> int:
    def gather() -> Any:
        key = jax.random.key(0)
        actors = start_actors(params, world, levels, settings.envs, key)
        _, rollout, value = roll_out(params, world, levels, actors, settings.unroll, key)
        return make_batch(rollout, value, actors.memory.hidden, settings)

    gradient = jax.grad(lambda params, batch: ppo_loss(params, batch, settings)[0])
    epoch = count_flops(gradient, params, jax.eval_shape(gather))
    return count_flops(gather) + settings.epochs * epoch
