"""Tasks as people write them. Importing this registers each, under `Own-NAME-v0`."""

import random

import gymnasium
from minigrid import envs, wrappers
from minigrid.core import constants
from minigrid.core.world_object import Ball, Wall, WorldObj


def register(name, make):
    gymnasium.register(f"Own-{name}-v0", lambda **_: make())


class Exploring:
    """A small bonus for each new cell, even one of lava."""

    def reset(self, **options):
        self.visited = set()
        return super().reset(**options)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        is_new = tuple(self.agent_pos) not in self.visited
        self.visited.add(tuple(self.agent_pos))
        return observation, reward + 0.001 * is_new, *rest


class ExploringGap(Exploring, envs.LavaGapEnv):
    pass


class ExploringFetch(Exploring, envs.FetchEnv):
    pass


class StepCost(gymnasium.RewardWrapper):
    def reward(self, reward):
        return -1.0


class OwnEnding(envs.EmptyEnv):
    """Won at the east wall and lost at the south one, with no word to MiniGrid."""

    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        x, y = self.agent_pos
        return observation, 10.0 if x == 3 else -0.1, bool(x == 3 or y == 3), truncated, info


class Shaped(envs.EmptyEnv):
    """Pays more the nearer the goal is. The cell beside it is a pit."""

    def step(self, action):
        observation, reward, terminated, *rest = super().step(action)
        x, y = self.agent_pos
        return observation, reward + 0.01 / (29 - x - y), terminated or (x, y) == (14, 13), *rest


class Stated(envs.EmptyEnv):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"is_success": self.step_count > 5}


class Furnished(envs.EmptyEnv):
    def __init__(self, *makers):
        super().__init__(size=7, agent_start_pos=None, max_steps=60)
        self.makers = makers

    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        for make in self.makers:
            self.place_obj(make())


def own_object(name, colour, **methods):
    constants.OBJECT_TO_IDX.setdefault(name, 20 + len(constants.OBJECT_TO_IDX))
    kind = type(name, (WorldObj,), {"render": lambda *_: None, **methods})
    return lambda: kind(name, colour)


def orange_ball():
    ball = Ball()
    ball.color, ball.encode = "orange", lambda: (6, 6, 0)
    return ball


class Unseeded(envs.EmptyEnv):
    def _gen_grid(self, width, height):
        self.agent_start_dir, self.agent_start_pos = (
            0,
            (random.randint(1, 12), random.randint(1, 12)),
        )
        super()._gen_grid(width, height)


class ThreeActions(envs.EmptyEnv):
    def __init__(self):
        super().__init__(size=5)
        self.action_space = gymnasium.spaces.Discrete(3)

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(action)


SAND, ICE = (own_object(name, "yellow", can_overlap=lambda _: True) for name in ("sand", "ice"))
ROCK = own_object("rock", "grey", see_behind=lambda _: False)
FALSE_WALL = type("FalseWall", (Wall,), {"can_overlap": lambda _: True})

register("Gap", lambda: ExploringGap(size=5))
register("Fetch", lambda: ExploringFetch(size=5, numObjs=2))
register("Costly", lambda: StepCost(envs.DoorKeyEnv(size=6)))
register("Ending", lambda: OwnEnding(size=5))
register("Shaped", lambda: Shaped(size=16))
register("Stated", lambda: Stated(size=5))
register("Sandy", lambda: Furnished(*[SAND] * 6, ROCK))
register("SandAndIce", lambda: Furnished(SAND, ICE))
register("Orange", lambda: Furnished(orange_ball))
register("FalseWalls", lambda: Furnished(*[FALSE_WALL] * 12))
register("Unseeded", lambda: Unseeded(size=16))
register("ThreeActions", ThreeActions)

WRAPPED = {
    "ViewSizeWrapper": [5],
    "NoDeath": [("lava",)],
    "ReseedWrapper": [(1, 2, 3)],
}
for wrapper in (kind for kind in vars(wrappers).values() if isinstance(kind, type)):
    if wrapper.__module__ == wrappers.__name__:
        arguments = WRAPPED.get(wrapper.__name__, [])
        register(wrapper.__name__, lambda w=wrapper, a=arguments: w(envs.DoorKeyEnv(size=7), *a))
