"""IMPALA with 3D convolutions and a non-local block, on Atari."""

from typing import TYPE_CHECKING

from nlrl.experiment.exports import import_on_use

if TYPE_CHECKING:
    from nlrl.analysis.evaluation import evaluate as evaluate
    from nlrl.analysis.explain.explanation import explain as explain
    from nlrl.analysis.explain.maps import attention_map as attention_map
    from nlrl.analysis.explain.maps import sensitivity_map as sensitivity_map
    from nlrl.analysis.report.page import report as report
    from nlrl.analysis.settings import SweepSettings as SweepSettings
    from nlrl.analysis.sweeps import sweep as sweep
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
    "SweepSettings": "analysis.settings",
    "TrainState": "impala.learner",
    "Unroll": "impala.loss",
    "UserError": "experiment.errors",
    "attention_map": "analysis.explain.maps",
    "count_actions": "envs.games",
    "evaluate": "analysis.evaluation",
    "explain": "analysis.explain.explanation",
    "init_state": "impala.learner",
    "load_agent": "impala.runs",
    "make_learner_step": "impala.learner",
    "make_network": "networks.actor_critic",
    "report": "analysis.report.page",
    "sensitivity_map": "analysis.explain.maps",
    "sweep": "analysis.sweeps",
    "train": "impala.training",
    "vtrace_loss": "impala.loss",
}
__all__ = list(_HOMES)
__getattr__ = import_on_use(__name__, _HOMES)
