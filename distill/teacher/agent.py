"""The two-tier agent: it asks a teacher what to do, and does it in Farama's environment."""

from distill.teacher.demonstration import Demonstration, Stop, Subgoal
from distill.teacher.memory import Map
from distill.teacher.paths import find_path
from distill.teacher.questions import GaveUp, Situation, Teacher, Waypoint
from distill.world import cells
from distill.world.tasks import Task

MAX_IDLE_ANSWERS = 5


def play_episode(task: Task, seed: int, teacher: Teacher) -> Demonstration:
    """One episode, solved or not, on the level that `seed` makes."""
    agent, failure = _Agent(task, seed, teacher), None
    try:
        agent.play()
    except GaveUp as reason:
        failure = str(reason)
    return Demonstration(
        task=task.id,
        seed=seed,
        player=teacher.name,
        episode_return=agent.total_reward,
        actions=tuple(agent.actions),
        waypoints=tuple(agent.stops),
        subgoals=tuple(agent.subgoals),
        failure=failure,
    )


class _Agent:
    def __init__(self, task: Task, seed: int, teacher: Teacher) -> None:
        self._env, self._teacher = task.make_env(), teacher
        observation, _ = self._env.reset(seed=seed)
        self._mission, self._map = (
            observation["mission"],
            Map(cells.from_image(observation["image"])),
        )
        self._feedback, self._ended = "", False
        self.total_reward = 0.0
        self.actions: list[int] = []
        self.stops: list[Stop] = []
        self.subgoals: list[Subgoal] = []

    def play(self) -> None:
        self._decide()
        idle_answers = 0
        while not self._ended:
            steps_before = len(self.actions)
            if self._walk_to(self._teacher.place_waypoint(self._situation())):
                self._decide()
            idle_answers = idle_answers + 1 if len(self.actions) == steps_before else 0
            if idle_answers == MAX_IDLE_ANSWERS:
                raise GaveUp(f"{MAX_IDLE_ANSWERS} waypoints in a row led to no action")

    def _situation(self) -> Situation:
        subgoal = self.subgoals[-1].text if self.subgoals else ""
        return Situation(self._mission, self._map, subgoal, self._feedback)

    def _decide(self) -> None:
        situation = self._situation()
        interaction, subgoal = self._teacher.decide(situation)
        if interaction is not None:
            self._act(interaction)
        if subgoal != situation.subgoal and not self._ended:
            self.subgoals.append(Subgoal(step=len(self.actions), text=subgoal))

    def _walk_to(self, waypoint: Waypoint) -> bool:
        """Walks until it arrives or is interrupted. Returns whether a decision is now due."""
        point, kind = waypoint.point, self._map.kind(waypoint.point)
        face = waypoint.face or kind not in cells.ENTERABLE
        path = find_path(self._map.open_points(), self._map.pose, point, face=face)
        self._feedback = f"No known way leads to {point}." if path is None else ""
        if path is None:
            return False
        arrived = self._follow(path)
        self.stops.append(Stop(step=len(self.actions), point=point, face=face))
        return arrived and face and not self._ended

    def _follow(self, path: list[int]) -> bool:
        """Stops early when a new kind of cell comes into view, or something moves into the way."""
        kinds_known = set(self._map.cells.values())
        for action in path:
            is_blocked = self._map.kind(self._map.pose.front) not in cells.ENTERABLE
            has_news = not kinds_known.issuperset(self._map.cells.values())
            if self._ended or has_news or (action == cells.FORWARD and is_blocked):
                return False
            self._act(action)
        return True

    def _act(self, action: int) -> None:
        observation, reward, terminated, truncated, _ = self._env.step(action)
        self._map.update(action, cells.from_image(observation["image"]))
        self.actions.append(action)
        self.total_reward += float(reward)
        self._ended = terminated or truncated
