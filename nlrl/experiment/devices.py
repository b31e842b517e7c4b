"""The machine that a run is on."""

import contextlib
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import joblib
from jax.experimental.compilation_cache import compilation_cache

_RECORDED = "nlrl-distill jax jaxlib flax optax rlax orbax-checkpoint envpool minigrid numpy"
_CPU_SPLITS = 1, 2, 4, 8, 16  # Each divides the default batch.


def default_device() -> jax.Device:
    """Where JAX puts new arrays."""
    chosen = jax.config.values["jax_default_device"]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def usable_devices() -> list[list[jax.Device]]:
    """Each host's devices of the default kind, or the one that `jax.default_device` has named."""
    hosts = range(jax.process_count())
    if len(hosts) == 1 and isinstance(jax.config.values["jax_default_device"], jax.Device):
        return [[default_device()]]
    return [jax.local_devices(host, default_device().platform) for host in hosts]


def usable_cpus() -> int:
    """The CPUs that this process may use, given its affinity and its container's quota."""
    return joblib.cpu_count()


def split_cpu() -> None:
    """Makes devices of the CPU's cores, unless JAX has started or has been told how many to make.

    XLA's own threads gain almost nothing on layers as narrow as ours. A share of the batch for
    each core does.
    """
    is_chosen = jax.config.values["jax_num_cpu_devices"] >= 0
    is_flagged = "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    # Hosts must have equally many devices, and may differ in their cores.
    if is_chosen or is_flagged or jax.distributed.is_initialized():
        return
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", max(n for n in _CPU_SPLITS if n <= usable_cpus()))


def enable_compilation_cache() -> None:
    """Keeps compiled programs between runs, unless the user has set JAX's cache up already."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    compilation_cache.set_cache_dir(str(cache_home / "nlrl-distill" / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # JAX settles whether it has a cache at its first compilation, which may have passed.
    compilation_cache.reset_cache()


def describe_machine() -> dict[str, Any]:
    """The package versions and the hardware, to store beside a result."""
    names = set(_RECORDED.split())
    installed = {
        name: package.version for name in names for package in metadata.distributions(name=name)
    }
    return {
        "versions": {"python": platform.python_version(), **dict(sorted(installed.items()))},
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cpu": _cpu_model(),
            "usable_cpus": usable_cpus(),
            "devices": [device.device_kind for device in jax.local_devices()],
        },
    }


def _cpu_model() -> str:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text() if cpu_info.exists() else "")
    return model[1] if model else platform.processor()
