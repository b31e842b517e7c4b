"""IMPALA with 3D convolutions and a non-local block, on Atari."""

from typing import TYPE_CHECKING

from nlrl.experiment.exports import import_on_use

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
__getattr__ = import_on_use(__name__, _HOMES)
