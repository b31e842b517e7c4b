"""On Memory, a player walks back to see the cue. No variant may skip that look."""

import numpy as np
import pytest

import distill
from distill.augmentation.variants import find_sightings, have_seen
from distill.demos.maps import Map
from distill.demos.recording import Recording
from distill.envs.cells import FORWARD, LEFT, RIGHT

TASK = "MiniGrid-MemoryS13-v0"


def look_back_and_choose(task, seed):
    recording, env = Recording(task, seed), task.make_env()
    env.reset(seed=seed)
    start, success = env.unwrapped.agent_pos[0], env.unwrapped.success_pos
    back = max(start - 3, 0)
    turn = LEFT if success[1] < 6 else RIGHT
    recording.act_all([LEFT, LEFT, *[FORWARD] * back, LEFT, LEFT, *[FORWARD] * (11 - start + back)])
    recording.act_all([turn, FORWARD])
    return recording.record("synthetic"), (1 - start, -1)


@pytest.mark.parametrize("waypoints", ["inferred", "none"])
def test_every_trajectory_sees_the_cue_before_it_chooses(waypoints):
    task = distill.Task(TASK)
    episodes, cues = zip(
        *(look_back_and_choose(task, seed) for seed in (0, 1, 2, 4, 5)), strict=True
    )
    assert all(demo.solved for demo in episodes)
    if waypoints == "none":
        episodes = [demo.model_copy(update={"inferred_by": "nobody"}) for demo in episodes]
    data = distill.augment(episodes, distill.Settings(trajectories=300, mirror=False, palettes=0))
    assert set(data.sources) == set(range(5))
    ends = np.cumsum(data.lengths)[:-1]
    for source, actions, views in zip(
        data.sources, np.split(data.actions, ends), np.split(data.views, ends), strict=True
    ):
        known, (ahead, right) = Map(views[0]), cues[source]
        for action, view in zip(actions.tolist(), views[1:], strict=False):
            known.update(action, view)
        assert (right, -ahead) in known.things


def test_the_check_of_many_variants_at_once_equals_a_map_for_each():
    task, generator = distill.Task("BabyAI-GoToLocal"), np.random.default_rng(0)
    walks = generator.choice([LEFT, RIGHT, FORWARD, FORWARD, 6], (40, 9))
    views = [distill.replay(task.id, 1, walk).views for walk in walks[:12]]
    sightings = [
        find_sightings(walk.tolist(), seen) for walk, seen in zip(walks, views, strict=False)
    ]
    found = [have_seen(needed, walks[:12], [seen[:-1] for seen in views]) for needed in sightings]
    when = [{(x, y): deeds for x, y, deeds in each} for each in sightings]
    expected = [[all(b.get(p, 99) <= n for p, n in a.items()) for b in when] for a in when]
    np.testing.assert_array_equal(found, expected)
    assert 12 < np.sum(expected) < 144
