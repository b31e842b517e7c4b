"""From a few demonstrations to many trajectories, each of them checked by replay."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from distill.demos.file import replay_demonstrations
from distill.demos.legs import cut_into_legs
from distill.demos.symmetries import actions_on, candidate_levels, keep_valid
from distill.demos.trajectories import Trajectories, Trajectory, pack
from distill.demos.variants import find_variants
from distill.settings import Settings
from distill.teacher.demonstration import Demonstration
from distill.world.levels import Level
from distill.world.replay import replay_all
from distill.world.tasks import Task
from nlrl.experiment.errors import UserError

_Plan = tuple[int, Level, np.ndarray]
"""The index of a demonstration, a level, and the actions to try on it."""


def augment(
    demonstrations: Sequence[Demonstration], settings: Settings, held_out: Collection[bytes] = ()
) -> Trajectories:
    """Up to `settings.trajectories` different successes, shuffled, from the solved episodes.

    No mirrored or recoloured level is used whose fingerprint is in `held_out`.
    """
    solved = solved_only(demonstrations)
    task, rng = Task(solved[0].task), np.random.default_rng(settings.seed)
    levels = _symmetric_levels(task, solved, settings, held_out, rng)
    plans = _distinct(task, _plan_evenly(task, solved, levels, settings))
    plans = [plans[index] for index in rng.permutation(len(plans))]
    episodes = replay_all(task, [plan[1] for plan in plans], [plan[2] for plan in plans])
    return pack(
        Trajectory(source, task.snapshot(level).mission, actions, episode)
        for (source, level, actions), episode in zip(plans, episodes, strict=True)
        if episode.earns(solved[source].episode_return, settings.return_margin + 1e-6)
    )


def solved_only(demonstrations: Sequence[Demonstration]) -> list[Demonstration]:
    solved = [shown for shown in demonstrations if shown.solved]
    if solved:
        return solved
    players = " and ".join(sorted({shown.player for shown in demonstrations}))
    reasons = [f": {shown.failure}" for shown in demonstrations if shown.failure]
    raise UserError(
        f"The {players} teacher solved none of its {len(demonstrations)} episodes"
        f"{''.join(reasons[:1])}.\nNo policy was trained. Try another task, or give --demos FILE."
    )


def _symmetric_levels(
    task: Task,
    solved: Sequence[Demonstration],
    settings: Settings,
    held_out: Collection[bytes],
    rng: np.random.Generator,
) -> list[list[Level]]:
    candidates = []
    for shown in solved:
        plain, *others = candidate_levels(task, shown.seed, settings.mirror, settings.palettes, rng)
        allowed = [level for level in others if task.snapshot(level).fingerprint not in held_out]
        candidates.append([plain, *allowed])
    return keep_valid(task, solved, candidates)


def _plan_evenly(
    task: Task, solved: Sequence[Demonstration], levels: Sequence[list[Level]], settings: Settings
) -> Iterator[_Plan]:
    """Gives each episode an equal quota, and shares what one cannot fill among those after it."""
    episodes = replay_demonstrations(task, solved)
    remaining = max(settings.trajectories, len(solved))
    # Short episodes have the fewest variants, so they go first.
    order = sorted(range(len(solved)), key=lambda source: len(solved[source].actions))
    for place, source in enumerate(order):
        quota = remaining // (len(solved) - place)
        variants = _variants_of(task, solved[source], episodes[source].views, quota, settings)
        for level, variant in itertools.islice(_pair_up(levels[source], variants), quota):
            remaining -= 1
            yield source, level, actions_on(level, variant)


def _variants_of(
    task: Task, shown: Demonstration, views: np.ndarray, count: int, settings: Settings
) -> list[bytes]:
    """The original actions, then their variants."""
    original = bytes(shown.actions)
    if not settings.vary_paths:
        return [original]
    cost_of_a_step = 0.9 / task.snapshot(Level(shown.seed)).max_steps
    spare_steps = int(settings.return_margin * shown.episode_return / cost_of_a_step)
    lengths = range(max(len(original) - spare_steps, 1), len(original) + spare_steps + 1)
    rng = np.random.default_rng([settings.seed, shown.seed])
    variants = find_variants(cut_into_legs(shown, views), lengths, count, rng)
    return list(dict.fromkeys([original, *variants]))


def _pair_up(levels: list[Level], variants: list[bytes]) -> Iterator[tuple[Level, bytes]]:
    """Every pair once, in an order that uses all variants before it repeats one."""
    for shift in range(len(levels)):
        for index, variant in enumerate(variants):
            yield levels[(index + shift) % len(levels)], variant


def _distinct(task: Task, plans: Iterator[_Plan]) -> list[_Plan]:
    """Two demonstrations may be of one layout, or each the other's mirror image."""
    keyed = {(task.snapshot(plan[1]).fingerprint, plan[2].tobytes()): plan for plan in plans}
    return list(keyed.values())
