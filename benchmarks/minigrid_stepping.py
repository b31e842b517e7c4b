"""DoorKey-16x16 under random actions in each simulator, with resets and 7×7 observations.

Each maker takes actions `[T, B]` and returns a function that plays them. The time limit is `T`
everywhere, so that every environment is reset about once in each call.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from distill.world import cells
from distill.world.choice import make_world
from distill.world.levels import Level
from distill.world.tasks import Task
from nlrl.experiment.devices import usable_cpus

Play = Callable[[], object]

TASK = "MiniGrid-DoorKey-16x16-v0"
LAYOUTS = 4096


def ours(actions: np.ndarray) -> Play:
    world: Any = make_world(Task(TASK), [Level(seed) for seed in range(LAYOUTS)])
    limits = np.full(LAYOUTS, len(actions), np.int32)
    world = world.replace(starts=world.starts._replace(max_steps=jax.device_put(limits)))

    def step(state: Any, action: jax.Array) -> tuple[Any, Any]:
        state, outcome = world.step(state, action)
        following = (state.levels + len(action) + 1) % LAYOUTS
        state = world.restart(state, outcome.terminated | outcome.truncated, following)
        return state, (cells.to_image(world.observe(state).view), outcome)

    first = world.reset(np.arange(actions.shape[1], dtype=np.int32) % LAYOUTS)
    return _scanning(step, first, actions)


def envpool(actions: np.ndarray) -> Play:
    import envpool

    length, size = actions.shape
    pool = envpool.make_gymnasium(
        TASK, num_envs=size, num_threads=usable_cpus(), max_episode_steps=length
    )
    pool.reset()
    return lambda: [pool.step(action) for action in actions]


def navix(actions: np.ndarray) -> Play:
    import navix

    view = navix.observations.symbolic_first_person
    env = navix.make("Navix-DoorKey-Random-16x16-v0", observation_fn=view, max_steps=len(actions))

    def step(timestep: Any, action: jax.Array) -> tuple[Any, Any]:
        timestep = jax.vmap(env.step)(timestep, action)
        return timestep, (timestep.observation, timestep.reward, timestep.step_type)

    return _scanning(step, jax.jit(jax.vmap(env.reset))(_keys(actions)), actions)


def xland_minigrid(actions: np.ndarray) -> Play:
    import xminigrid
    from xminigrid.wrappers import GymAutoResetWrapper

    env, params = xminigrid.make("MiniGrid-DoorKey-16x16")
    env, params = GymAutoResetWrapper(env), params.replace(max_steps=len(actions))

    def step(timestep: Any, action: jax.Array) -> tuple[Any, Any]:
        timestep = jax.vmap(env.step, in_axes=(None, 0, 0))(params, timestep, action)
        return timestep, (timestep.observation, timestep.reward, timestep.step_type)

    reset = jax.jit(jax.vmap(lambda key: env.reset(params, key)))
    return _scanning(step, reset(_keys(actions)), actions)


OURS = "distill"
SIMULATORS: dict[str, Callable[[np.ndarray], Play]] = {
    OURS: ours,
    "EnvPool": envpool,
    "NAVIX": navix,
    "XLand-MiniGrid": xland_minigrid,
}


def _keys(actions: np.ndarray) -> jax.Array:
    return jax.random.split(jax.random.key(0), actions.shape[1])


def _scanning(step: Callable, carry: Any, actions: np.ndarray) -> Play:
    scan = jax.jit(lambda carry, actions: jax.lax.scan(step, carry, actions))

    def play() -> object:
        nonlocal carry
        carry, record = scan(carry, actions)
        return jax.block_until_ready(record)

    return play
