"""From a few demonstrations to many trajectories, each of them checked by replay."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from distill.demos.hindsight import find_sightings, have_seen
from distill.demos.inference import as_intended
from distill.demos.legs import check_waypoints, cut_into_legs
from distill.demos.symmetries import actions_on, candidate_levels, keep_valid
from distill.demos.trajectories import Trajectories, Trajectory, pack
from distill.demos.variants import find_variants
from distill.settings import Settings
from distill.teacher.demonstration import Demonstration, checked_demonstrations
from distill.world.levels import Level
from distill.world.replay import Episode, Replayer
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
    candidates = [_levels_for(task, shown, settings, held_out, rng) for shown in solved]
    replayer = Replayer(task, list(itertools.chain(*candidates)))
    if settings.vary_paths:
        for shown, episode in zip(solved, _as_played(replayer, solved), strict=True):
            check_waypoints(shown, episode.views)
        solved = [as_intended(shown, task) for shown in solved]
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
            if _is_as_good(episode, shown, settings):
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
    advice = "Try another task, or give --demos FILE."
    if Task(demonstrations[0].task).has_own_rewards:
        advice += ' If some were won, have the task say so in info["is_success"].'
    raise UserError(
        f"The {players} teacher solved none of its {len(demonstrations)} episodes"
        f"{''.join(reasons[:1])}.\nNo policy was trained. {advice}"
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
    # On MiniGrid's rewards, the margin buys this many steps. On others, only replay can tell.
    steps_worth = shown.episode_return * task.snapshot(Level(shown.seed)).max_steps / 0.9
    spare_steps = int(
        settings.return_margin * (len(original) if task.has_own_rewards else steps_worth)
    )
    lengths = range(max(len(original) - spare_steps, 1), len(original) + spare_steps + 1)
    (episode,) = _as_played(replayer, [shown])
    legs, sightings = (
        cut_into_legs(shown, episode.views),
        find_sightings(shown.actions, episode.views),
    )
    rng = np.random.default_rng([settings.seed, shown.seed])
    variants = [original, *find_variants(legs, lengths, count, rng)]
    plans = [(Level(shown.seed), np.frombuffer(variant, np.uint8)) for variant in variants]
    views = [played.views[:-1] for played in replayer.play(plans)]
    is_fair = have_seen(sightings, [actions for _, actions in plans], views)
    return list(dict.fromkeys(itertools.compress(variants, is_fair)))


def _as_played(replayer: Replayer, episodes: Sequence[Demonstration]) -> Iterator[Episode]:
    return replayer.play([(Level(shown.seed), shown.actions) for shown in episodes])


def _is_as_good(episode: Episode, shown: Demonstration, settings: Settings) -> bool:
    return episode.is_won and episode.earns(shown.episode_return, settings.return_margin)


def _pair_up(levels: list[Level], variants: list[bytes]) -> Iterator[tuple[Level, np.ndarray]]:
    """Every pair once, in an order that uses all variants before it repeats one."""
    for shift in range(len(levels)):
        for index, variant in enumerate(variants):
            level = levels[(index + shift) % len(levels)]
            yield level, actions_on(level, variant)
