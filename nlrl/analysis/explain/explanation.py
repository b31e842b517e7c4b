"""Shows several agents the same moments of play, and records what each looks at."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from flax.traverse_util import flatten_dict

from nlrl.analysis.evaluation import start_actor
from nlrl.analysis.explain.figures import View, draw_attention, draw_sensitivity, draw_shares
from nlrl.analysis.explain.maps import attention_map, likeliest_actions, sensitivity_map
from nlrl.analysis.settings import ExplainSettings
from nlrl.experiment.devices import enable_compilation_cache
from nlrl.experiment.errors import UserError
from nlrl.experiment.files import write_json, writing_in
from nlrl.experiment.run_folder import FORMAT_VERSION
from nlrl.experiment.statistics import means_with_intervals
from nlrl.impala.runs import Agent, load_agent
from nlrl.networks.actor_critic import FULL_STACK, frames_seen

MOMENTS_AT_ONCE = 32
STRETCHES = 8
"""One moment is like the next, so intervals are over this many stretches of play."""


def explain(
    folders: Sequence[str | Path] | str | Path,
    out: str | Path | None = None,
    *,
    network: nn.Module | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Draws the figures in `out`, by default the first folder, and returns its `explain.json`.

    `options` are the fields of `ExplainSettings`: `moment`, `moments`, `position` and `seed`.
    """
    settings = ExplainSettings(**options)
    paths = [Path(each) for each in ([folders] if isinstance(folders, str | Path) else folders)]
    enable_compilation_cache()
    agents = [load_agent(path, network) for path in paths]
    _check(agents)
    with writing_in(out := Path(out or paths[0])):
        count = max(settings.moments, settings.moment + 1)
        moments = np.stack(list(islice(play_moments(agents[0], settings.seed), count)))
        shown = moments[settings.moment]
        _check_position(settings.position, shown.shape)
        labels = _labels(agents, paths)
        views = [_look(*pair, moments, settings) for pair in zip(agents, labels, strict=True)]
        draw_sensitivity(out / "sensitivity.png", shown, views)
        draw_shares(out / "frame-shares.png", views)
        position = _explain_attention(out / "attention.png", agents, views, shown, settings)
        result = {
            "format_version": FORMAT_VERSION,
            "game": agents[0].settings.game,
            **{name: getattr(settings, name) for name in ("seed", "moment", "moments")},
            "position": position,
            "runs": [_summarise(*each) for each in zip(paths, agents, views, strict=True)],
        }
        write_json(out / "explain.json", result)
    return result


def play_moments(agent: Agent, seed: int) -> Iterator[np.ndarray]:
    """Each eighth observation of a game that an action follows, as uint8 `[8, H, W]`."""
    actor = start_actor(agent, envs=1, seed=seed)
    frames: list[np.ndarray] = []
    while True:
        seen = actor.pool.receive()
        actor.pool.send(np.asarray(actor.act(agent.params, seen).actions))
        frames = [] if seen.last[0] else [*frames, seen.frame[0]]
        if len(frames) == FULL_STACK:
            yield np.stack(frames)
            frames = []


def _look(agent: Agent, label: str, moments: np.ndarray, settings: ExplainSettings) -> View:
    def maps_of(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        seen: Any = frames[:, -frames_seen(agent.network) :]
        actions = likeliest_actions(agent.network, agent.params, seen)
        maps = sensitivity_map(agent.network, agent.params, seen, actions)
        return np.asarray(actions), np.asarray(maps)

    # Batches of one size compile once. The moment to draw goes first, and repeats fill the last.
    order = np.r_[settings.moment, : settings.moments]
    batches = np.resize(order, (-(-len(order) // MOMENTS_AT_ONCE), MOMENTS_AT_ONCE))
    actions, maps = maps_of(moments[batches[0]])
    later = (maps_of(moments[batch])[1].sum((2, 3)) for batch in batches[1:])
    totals = np.concatenate([maps.sum((2, 3)), *later])[1 : len(order)]
    shares = totals / np.maximum(totals.sum(1, keepdims=True), np.finfo(np.float32).tiny)
    return View(label, int(actions[0]), maps[0], means_with_intervals(shares, STRETCHES))


def _explain_attention(
    path: Path, agents: list[Agent], views: list[View], shown: Any, settings: ExplainSettings
) -> list[int] | None:
    """Returns the position that it is drawn from, or None if no agent has a non-local block."""
    pairs = [pair for pair in zip(agents, views, strict=True) if _has_block(pair[0])]
    if not pairs:
        path.unlink(missing_ok=True)
        return None
    frame, row, column = position = list(settings.position) or _peak(pairs[0][1].sensitivity)
    maps = []
    for agent, view in pairs:
        unseen = FULL_STACK - frames_seen(agent.network)
        at = max(0, frame - unseen), row, column
        weights = attention_map(agent.network, agent.params, shown[None, unseen:], at)[0]
        maps.append((view, np.asarray(weights)))
    draw_attention(path, shown, position, maps)
    return position


def _peak(sensitivity: np.ndarray) -> list[int]:
    frame, row, column = map(int, np.unravel_index(sensitivity.argmax(), sensitivity.shape))
    return [frame + FULL_STACK - len(sensitivity), row, column]


def _has_block(agent: Agent) -> bool:
    return any("theta" in path for path in flatten_dict(agent.params))


def _labels(agents: list[Agent], paths: list[Path]) -> list[str]:
    """The shortest kind of name that tells the runs apart."""
    networks = [agent.settings.network for agent in agents]
    for names in networks, [path.resolve().name for path in paths]:
        if len(set(names)) == len(names):
            return names
    return [str(path) for path in paths]


def _summarise(path: Path, agent: Agent, view: View) -> dict[str, Any]:
    mean, low, high = np.pad(view.shares, [(0, 0), (FULL_STACK - view.shares.shape[1], 0)])
    return {
        "run": str(path),
        "network": agent.settings.network,
        "frames": agent.frames,
        "action": view.action,
        "frame_shares": mean.tolist(),
        "frame_share_intervals": None if np.isnan(low[-1]) else np.transpose([low, high]).tolist(),
    }


def _check(agents: list[Agent]) -> None:
    games = sorted({agent.settings.game for agent in agents})
    if len(games) != 1:
        raise UserError(f"Give one or more runs of the same game, not of {games}.")
    if len(sizes := sorted({agent.settings.frame_size for agent in agents})) != 1:
        raise UserError(f"The runs are shown the same frames, so frame_size cannot be {sizes}.")
    if agents[0].settings.max_game_steps < FULL_STACK:
        raise UserError(f"A moment is {FULL_STACK} steps, and the first run's games are shorter.")
    if any(frames_seen(agent.network) > FULL_STACK for agent in agents):
        raise UserError(f"A moment is {FULL_STACK} frames. Use nlrl.sensitivity_map for more.")


def _check_position(position: tuple[int, ...], sizes: tuple[int, ...]) -> None:
    if position and (len(position) != len(sizes) or np.any(np.greater_equal(position, sizes))):
        last = " ".join(str(size - 1) for size in sizes)
        raise UserError(f"--position takes FRAME ROW COLUMN, from 0 0 0 to {last}.")
