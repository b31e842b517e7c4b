"""From a few demonstrations to many trajectories, each of them checked by replay."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from distill.demos.inference import as_intended
from distill.demos.legs import cut_into_legs
from distill.demos.symmetries import actions_on, candidate_levels, keep_valid
from distill.demos.trajectories import Trajectories, Trajectory, pack
from distill.demos.variants import find_variants
from distill.settings import Settings
from distill.teacher.demonstration import Demonstration, checked_demonstrations
from distill.world.levels import Level
from distill.world.replay import Replayer
from distill.world.tasks import Task
from nlrl.experiment.errors import UserError


def augment(
    demonstrations: Sequence[Demonstration], settings: Settings, held_out: Collection[bytes] = ()
) -> Trajectories:
    """Up to `settings.trajectories` different successes, shuffled, from the solved episodes.

    No mirrored or recoloured level is used whose fingerprint is in `held_out`.
    """
    if not isinstance(settings, Settings):
        raise TypeError(f"Expected distill.Settings, not {settings!r:.60}.")
    solved = solved_only(checked_demonstrations(demonstrations))
    task, rng = Task(solved[0].task), np.random.default_rng(settings.seed)
    if settings.vary_paths:
        solved = [as_intended(shown, task) for shown in solved]
    candidates = [_levels_for(task, shown, settings, held_out, rng) for shown in solved]
    replayer = Replayer(task, list(itertools.chain(*candidates)))
    kept: dict[tuple[bytes, bytes], Trajectory] = {}
    # Short episodes have the fewest variants. They go first, and leave their spare quota to others.
    order = sorted(range(len(solved)), key=lambda source: len(solved[source].actions))
    for place, source in enumerate(order):
        shown = solved[source]
        quota = max((settings.trajectories - len(kept)) // (len(solved) - place), 1)
        levels = keep_valid(replayer, shown, candidates[source])
        variants = _variants_of(task, replayer, shown, quota, settings)
        plans = list(itertools.islice(_pair_up(levels, variants), quota))
        for (level, actions), episode in zip(plans, replayer.play(plans), strict=True):
            if episode.earns(shown.episode_return, settings.return_margin):
                start = task.snapshot(level)
                trajectory = Trajectory(source, start.mission, actions, episode)
                kept.setdefault((start.fingerprint, actions.tobytes()), trajectory)
    if not (trajectories := list(kept.values())):
        raise UserError(f"No episode replays on {task.id} to the return that it states.")
    return pack(trajectories[index] for index in rng.permutation(len(trajectories)))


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


def _levels_for(
    task: Task,
    shown: Demonstration,
    settings: Settings,
    held_out: Collection[bytes],
    rng: np.random.Generator,
) -> list[Level]:
    plain, *others = candidate_levels(task, shown.seed, settings.mirror, settings.palettes, rng)
    return [plain, *(level for level in others if task.snapshot(level).fingerprint not in held_out)]


def _variants_of(
    task: Task, replayer: Replayer, shown: Demonstration, count: int, settings: Settings
) -> list[bytes]:
    """The original actions, then their variants."""
    original = bytes(shown.actions)
    if not settings.vary_paths:
        return [original]
    cost_of_a_step = 0.9 / task.snapshot(Level(shown.seed)).max_steps
    spare_steps = int(settings.return_margin * shown.episode_return / cost_of_a_step)
    lengths = range(max(len(original) - spare_steps, 1), len(original) + spare_steps + 1)
    (episode,) = replayer.play([(Level(shown.seed), shown.actions)])
    rng = np.random.default_rng([settings.seed, shown.seed])
    variants = find_variants(cut_into_legs(shown, episode.views), lengths, count, rng)
    return list(dict.fromkeys([original, *variants]))


def _pair_up(levels: list[Level], variants: list[bytes]) -> Iterator[tuple[Level, np.ndarray]]:
    """Every pair once, in an order that uses all variants before it repeats one."""
    for shift in range(len(levels)):
        for index, variant in enumerate(variants):
            level = levels[(index + shift) % len(levels)]
            yield level, actions_on(level, variant)
