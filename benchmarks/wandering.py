"""Synthetic imperfect play, as lines for `distill import`: the scripted teacher, often distracted.

python -m benchmarks.wandering MultiRoom-N6 --seed 0 > wandering.txt
"""

import argparse

import numpy as np

from distill.demos.demonstration import Demonstration
from distill.demos.recording import Recording
from distill.envs import cells
from distill.envs.tasks import Task, teaching_seeds
from distill.settings import Settings
from distill.teacher.agent import GaveUp, Situation
from distill.teacher.paths import find_path
from distill.teacher.scripted import ScriptedTeacher

LAPSE_CHANCE = 0.1
LONGEST_LAPSE = 8
_ACTION_CHANCES = (0.2, 0.2, 0.4, 0.04, 0.03, 0.1, 0.03)


def wander(task: Task, seed: int) -> Demonstration:
    """Before any step it may lapse into a few random actions. It leaves no waypoints."""
    recording, rng, teacher = Recording(task, seed), np.random.default_rng(seed), ScriptedTeacher()
    subgoal = teacher.decide(Situation(recording.mission, recording.map, "", "")).subgoal
    try:
        while not recording.ended:
            lapse = rng.integers(LONGEST_LAPSE) + 1 if rng.random() < LAPSE_CHANCE else 0
            actions = rng.choice(cells.NUM_ACTIONS, lapse, p=_ACTION_CHANCES).tolist()
            if not actions:
                actions, subgoal = _next_step(
                    teacher, Situation(recording.mission, recording.map, subgoal, "")
                )
            recording.act_all(actions)
    except GaveUp as reason:
        return recording.record("synthetic", failure=str(reason))
    return recording.record("synthetic")


def _next_step(teacher: ScriptedTeacher, situation: Situation) -> tuple[list[int], str]:
    known, waypoint = situation.map, teacher.place_waypoint(situation)
    if path := find_path(known.open_points(), known.pose, waypoint.point, face=waypoint.face):
        return path[:1], situation.subgoal
    interaction, subgoal = teacher.decide(situation)
    return [cells.LEFT if interaction is None else interaction], subgoal


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chosen = Task(arguments.task)
    for level in teaching_seeds(chosen, Settings(seed=arguments.seed)):
        print(f"{level}:", *wander(chosen, level).actions)
