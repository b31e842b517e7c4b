"""IMPALA with 3D convolutions and a non-local block, on Atari."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nlrl.analysis.evaluation import evaluate as evaluate
    from nlrl.envs.games import count_actions as count_actions
    from nlrl.experiment.errors import UserError as UserError
    from nlrl.impala.learner import TrainState as TrainState
    from nlrl.impala.learner import init_state as init_state
    from nlrl.impala.learner import make_learner_step as make_learner_step
    from nlrl.impala.loss import Unroll as Unroll
    from nlrl.impala.loss import vtrace_loss as vtrace_loss
    from nlrl.impala.runs import load_agent as load_agent
    from nlrl.impala.settings import Settings as Settings
    from nlrl.impala.training import train as train
    from nlrl.networks.actor_critic import NETWORKS as NETWORKS
    from nlrl.networks.actor_critic import make_network as make_network
    from nlrl.networks.non_local import NonLocalBlock as NonLocalBlock

# Each is imported on first use, so that `nlrl --help` need not wait for JAX.
_HOMES = {
    "NETWORKS": "networks.actor_critic",
    "NonLocalBlock": "networks.non_local",
    "Settings": "impala.settings",
    "TrainState": "impala.learner",
    "Unroll": "impala.loss",
    "UserError": "experiment.errors",
    "count_actions": "envs.games",
    "evaluate": "analysis.evaluation",
    "init_state": "impala.learner",
    "load_agent": "impala.runs",
    "make_learner_step": "impala.learner",
    "make_network": "networks.actor_critic",
    "train": "impala.training",
    "vtrace_loss": "impala.loss",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
