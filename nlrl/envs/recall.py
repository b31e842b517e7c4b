"""Recall: a task that eight frames of memory solve and four cannot.

An episode has eight frames. One of the first four holds a square, on the left or on the right. The
eighth holds a bar, and the action taken on it scores 1 if it names the square's side. By then the
square is in the fifth to eighth newest frame, so an agent that sees four scores 0.5 on average.
"""

import numpy as np

from nlrl.envs.pool import TimeStep

SIDE = 12
CUE_SIDE = 4
CUE_FRAMES = 4
LEFT, RIGHT = 0, 1


class RecallPool:
    """`size` environments in step with each other. Number i has the seed `seed + i`."""

    frames_per_step = 4  # Budgets are counted as Atari's are, so that one recipe serves both.
    has_threads = False
    num_actions = 2
    observation_shape: tuple[int, ...] = (SIDE, SIDE)
    question_frame = 7
    _answers: np.ndarray

    def __init__(self, *_: object, size: int, seed: int, threads: int = 1) -> None:
        self.size = size
        self._generators = [np.random.default_rng(seed + i) for i in range(size)]
        self._deal()

    def receive(self) -> TimeStep:
        first = np.full(self.size, self._time == 0)
        last = np.full(self.size, self._time > self.question_frame)
        frame = self._frames[:, self._time]
        return TimeStep(frame, self._reward, first, last, terminal=last)

    def send(self, actions: np.ndarray) -> None:
        if self._time > self.question_frame:
            self._deal()
            return
        if self._time == self.question_frame:
            self._reward = (actions == self._answers).astype(np.float32)
        self._time += 1

    def render(self) -> np.ndarray:
        return self._frames[0, self._time].repeat(16, axis=0).repeat(16, axis=1)

    def _deal(self) -> None:
        self._time = 0
        self._reward = np.zeros(self.size, np.float32)
        self._answers = np.zeros(self.size, np.int32)
        self._frames = np.zeros((self.size, self.question_frame + 2, SIDE, SIDE), np.uint8)
        self._frames[:, self.question_frame, -2:] = 255
        for env, generator in enumerate(self._generators):
            answer, time, row = generator.integers([2, CUE_FRAMES, SIDE - CUE_SIDE - 1])
            column = 1 if answer == LEFT else SIDE - CUE_SIDE - 1
            self._frames[env, time, row : row + CUE_SIDE, column : column + CUE_SIDE] = 255
            self._answers[env] = answer
