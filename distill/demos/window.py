"""`distill play`: a keyboard window. It is drawn from the map, so it shows only what was seen."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pygame

from distill.demos.demonstration import Demonstration, unplayed
from distill.demos.file import adding_to, save_demonstrations
from distill.demos.maps import UNSEEN_COLOUR, Scene, draw
from distill.demos.recording import Recording
from distill.envs import cells
from distill.envs.legend import load_name
from distill.envs.tasks import Task, teaching_seeds
from distill.settings import PlaySettings, Settings
from nlrl.experiment.errors import UserError, one_line

# Those of MiniGrid's `manual_control`, and letters for keyboards that have no page keys.
KEYS = {
    pygame.K_LEFT: cells.LEFT,
    pygame.K_RIGHT: cells.RIGHT,
    pygame.K_UP: cells.FORWARD,
    pygame.K_SPACE: cells.TOGGLE,
    pygame.K_RETURN: cells.DONE,
    **dict.fromkeys((pygame.K_p, pygame.K_TAB, pygame.K_PAGEUP), cells.PICK_UP),
    **dict.fromkeys((pygame.K_d, pygame.K_PAGEDOWN), cells.DROP),
}
_HELP = "Arrows move. Space toggles, P picks up, D drops, Enter is done. G gives up. Esc quits."
_HELP_BETWEEN = "Enter goes on. Esc quits."
_WIDTH, _MAP_HEIGHT, _TEXT_HEIGHT, _MARGIN = 720, 560, 130, 12
_MAX_ZOOM = 1.5
_WAKE_MILLISECONDS = 200  # Python sees Ctrl-C only between two waits.
_BLIND_DRIVERS = {"offscreen", "dummy"}


class _Quit(Exception):
    pass


def play(settings: PlaySettings, out: Path) -> list[Demonstration]:
    """Adds each episode to the file `out` as it ends, and returns all that the file holds."""
    task = Task(settings.task)
    seeds = teaching_seeds(task, Settings(episodes=settings.episodes, seed=settings.seed))
    with adding_to(out, task) as played, suppress(_Quit), _window(task.id):
        for seed in unplayed(seeds, played).values():
            recording, title = Recording(task, seed), f"Episode {len(played) + 1} of {len(seeds)}"
            failure = _play_episode(recording, title)
            played.append(recording.record(settings.player, failure=failure))
            save_demonstrations(out, played)
            _show(
                recording, f"{title} is saved. Return: {recording.total_reward:.3f}.", _HELP_BETWEEN
            )
            while _next_key() != pygame.K_RETURN:
                pass
    return played


def _play_episode(recording: Recording, title: str) -> str | None:
    """Returns why the episode failed, if the player gave up."""
    while not recording.ended:
        load = load_name(recording.map.carrying, recording.map.own)
        _show(recording, f"{title}. Step {recording.map.steps}, carrying {load}.")
        if (key := _next_key()) == pygame.K_g:
            return "the player gave up"
        if KEYS.get(key, cells.NUM_ACTIONS) < recording.num_actions:
            recording.act(KEYS[key])
    return None


@contextmanager
def _window(title: str) -> Iterator[None]:
    no_screen = UserError("`distill play` needs a screen. Without one, try `distill import`.")
    try:
        pygame.display.init()
        # With no screen SDL falls back on one that nobody can see, and would wait there for ever.
        if pygame.display.get_driver() in _BLIND_DRIVERS - {os.environ.get("SDL_VIDEODRIVER")}:
            raise no_screen
        pygame.font.init()
        pygame.display.set_mode((_WIDTH, _MAP_HEIGHT + _TEXT_HEIGHT))
        pygame.display.set_caption(title)
        yield
    except pygame.error:
        raise no_screen from None
    finally:
        pygame.display.quit()


def _show(recording: Recording, status: str, keys: str = _HELP) -> None:
    screen = pygame.display.get_surface()
    assert screen
    screen.fill(UNSEEN_COLOUR)
    picture = pygame.surfarray.make_surface(draw(Scene.of(recording.map)).swapaxes(0, 1))
    scale = min(_WIDTH / picture.width, _MAP_HEIGHT / picture.height, _MAX_ZOOM)
    picture = pygame.transform.smoothscale_by(picture, scale)
    screen.blit(picture, picture.get_rect(center=(_WIDTH // 2, _MAP_HEIGHT // 2)))
    text = f"Mission: {one_line(recording.mission)}\n{status}\n{keys}"
    words = pygame.font.Font(None, 24).render(text, True, "black", wraplength=_WIDTH - 2 * _MARGIN)
    screen.blit(words, (_MARGIN, _MAP_HEIGHT + _MARGIN))
    pygame.display.flip()


def _next_key() -> int:
    while True:
        event = pygame.event.wait(_WAKE_MILLISECONDS)
        if event.type == pygame.QUIT or (
            event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE
        ):
            raise _Quit
        if event.type == pygame.KEYDOWN:
            return event.key
        pygame.display.flip()  # The window may have been covered.
