"""From a run's settings to its games and network, and from its folder to its agent."""

import dataclasses
import math
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from nlrl.envs.games import RECALL, count_actions, make_pools, match_game
from nlrl.envs.pool import Layout, Pool
from nlrl.experiment.devices import usable_cpus, usable_devices
from nlrl.experiment.errors import UserError
from nlrl.experiment.names import match_name
from nlrl.experiment.run_folder import RunFolder
from nlrl.impala.custom import describe_module, require_same_fields
from nlrl.impala.settings import MAX_ENVS, Settings
from nlrl.networks.actor_critic import NETWORKS, make_network
from nlrl.networks.arithmetic import choose_arithmetic

CUSTOM = "custom:"

# Parts of a seed, so that training and evaluation play different games.
TRAINING, EVALUATION = 1, 2

# An accelerator runs one program at a time, so actors wait while it makes an update. These leave
# each CPU several milliseconds of emulation to go on with, and cap the policy lag that that costs.
ENVS_PER_CPU = 32
MOST_DEFAULT_LAG = 16


class Agent(NamedTuple):
    settings: Settings
    network: nn.Module
    params: dict
    frames: int
    """How many it has learned from."""


def complete_settings(settings: Settings, custom_network: nn.Module | None = None) -> Settings:
    """`settings` with each name in its one spelling, and counts that suit this machine."""
    named = match_names(settings, custom_network)
    return dataclasses.replace(named, **dataclasses.asdict(choose_layout(named)))


def match_names(settings: Settings, custom_network: nn.Module | None = None) -> Settings:
    if custom_network is None:
        _refuse_custom(settings)
        network, module = match_name(settings.network, NETWORKS, "network"), None
    else:
        network, module = CUSTOM + type(custom_network).__name__, describe_module(custom_network)
    game = match_game(settings.game)
    return dataclasses.replace(settings, game=game, network=network, module=module)


def choose_layout(settings: Settings) -> Layout:
    """The counts that `settings` gives, and for the others those that suit this machine."""
    # On a CPU the network is the limit, and Recall has no emulator to keep busy.
    emulator_is_limit = not choose_arithmetic().on_host and settings.game != RECALL
    hosts, devices = jax.process_count(), sum(map(len, usable_devices()))
    busy = min(ENVS_PER_CPU * usable_cpus() * hosts, MOST_DEFAULT_LAG * settings.batch_size)
    unit = math.lcm(settings.batch_size, (settings.pools or 1) * hosts)
    wanted_envs = min(busy, MAX_ENVS - unit + 1) if emulator_is_limit else 1
    envs = settings.envs or unit * math.ceil(wanted_envs / unit)
    envs_per_device = envs // math.gcd(settings.batch_size, devices)
    pools = settings.pools or math.gcd(envs_per_device, 4 if emulator_is_limit else 1)
    if settings.batch_size % hosts or envs % (pools * hosts):
        raise UserError(
            f"To split over {hosts} hosts, batch_size ({settings.batch_size}) and envs / pools "
            f"({envs} / {pools}) must be multiples of {hosts}."
        )
    return Layout(envs, pools, settings.threads or usable_cpus())


def start_games(
    settings: Settings, layout: Layout, seed: tuple[int, ...], host: int = 0, hosts: int = 1
) -> tuple[list[Pool], jax.Array]:
    """One host's pools of games, and a key for the actions taken in each game."""
    # Hashed, since games take consecutive seeds, and runs with nearby seeds must share none.
    games, actions = np.random.SeedSequence(seed).generate_state(2)
    own = dataclasses.replace(layout, envs=layout.envs // hosts)
    start = host * own.envs
    pools = make_pools(settings.game, settings.rules, own, int(games) % 2**30 + start)
    return pools, jax.random.split(jax.random.key(actions), layout.envs)[start : start + own.envs]


def build_network(settings: Settings, num_actions: int) -> nn.Module:
    _refuse_custom(settings)
    dtype = None if settings.precision == "auto" else jnp.dtype(settings.precision)
    return make_network(
        settings.network,
        num_actions,
        relu_after_conv=settings.relu_after_conv,
        normalize_frames=settings.normalize_frames,
        frame_clip=settings.frame_clip,
        frame_differences=settings.frame_differences,
        newest_frame_weight=settings.newest_frame_weight,
        layer_norm=settings.layer_norm,
        dtype=dtype,
    )


def load_agent(folder: str | Path, network: nn.Module | None = None) -> Agent:
    """The newest checkpoint of a run. Pass `network` if it was trained with a module of yours."""
    run = RunFolder(Path(folder))
    settings = run.read_settings(Settings)
    state = run.checkpoints.load()
    if network is None:
        num_actions = count_actions(settings.game, full_action_space=settings.full_action_space)
        network = build_network(settings, num_actions)
    require_same_fields(settings.module, network)
    frames = int(state["updates"]) * settings.frames_per_update
    return Agent(settings, network, jax.device_put(state["params"]), frames)


def _refuse_custom(settings: Settings) -> None:
    if settings.network.startswith(CUSTOM):
        raise UserError(
            f"This run uses the module {settings.network.removeprefix(CUSTOM)}, which is not "
            "built in. Pass it as `network=` to nlrl.train or nlrl.evaluate."
        )
