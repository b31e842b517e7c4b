"""EnvPool's Atari emulators, with the paper's preprocessing."""

from types import ModuleType

import numpy as np

from nlrl.envs.pool import FRAMES_PER_STEP, Rules, TimeStep
from nlrl.experiment.errors import UserError


def list_games() -> list[str]:
    registry = _import_envpool().registration.registry
    return [
        task.removesuffix("-v5")
        for task, (module, *_) in registry.specs.items()
        if module == "envpool.atari"
    ]


class AtariPool:
    """`size` emulators on `threads` threads of their own. Emulator i has the seed `seed + i`."""

    def __init__(self, game: str, rules: Rules, *, size: int, seed: int, threads: int) -> None:
        self._envs = _import_envpool().make_gymnasium(
            f"{game}-v5",
            num_envs=size,
            num_threads=threads,
            seed=seed,
            stack_num=1,
            img_height=rules.frame_size,
            img_width=rules.frame_size,
            frame_skip=FRAMES_PER_STEP,
            noop_max=30,
            # EnvPool's own cut at a lost life plays no-ops and drops their reward.
            episodic_life=False,
            repeat_action_probability=rules.sticky_actions,
            full_action_space=rules.full_action_space,
            max_episode_steps=rules.max_game_steps,
            render_mode="rgb_array",
        )
        self.size, self.frame_shape = size, (rules.frame_size, rules.frame_size)
        self.num_actions = int(self._envs.action_space.n)
        self._lives = np.zeros(size, np.int32)
        self._envs.async_reset()

    def receive(self) -> TimeStep:
        frames, _, terminated, truncated, info = self._envs.recv()
        first = info["elapsed_step"] == 0
        life_lost = (info["lives"] < self._lives) & ~first
        self._lives = info["lives"]
        game_over = info["terminated"].astype(bool)
        last = terminated | truncated
        return TimeStep(frames[:, 0], info["reward"], first, last, game_over, life_lost)

    def send(self, actions: np.ndarray) -> None:
        # EnvPool reads past the end of its action set instead of checking.
        if actions.min() < 0 or actions.max() >= self.num_actions:
            raise ValueError(f"Actions must be from 0 to {self.num_actions - 1}, not {actions}.")
        self._envs.send(actions)

    def render(self) -> np.ndarray:
        return self._envs.render()[0]


def _import_envpool() -> ModuleType:
    try:
        import envpool
    except ImportError as error:
        if not any(library in str(error) for library in ("libEGL", "libOpenGL")):
            raise
        raise UserError(
            f"EnvPool needs two system libraries ({error}).\n"
            "Install them with: sudo apt-get install -y libegl1 libopengl0"
        ) from None
    return envpool
