"""Where arrays live. Environments are sharded over the devices, and parameters are replicated.

One device, many devices and many hosts are the same code on a larger or smaller mesh.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from nlrl.experiment.devices import default_device, usable_devices

BATCH_AXIS = "batch"
SHARDED, REPLICATED = PartitionSpec(BATCH_AXIS), PartitionSpec()


def make_mesh(*counts: int) -> Mesh:
    """As many of each host's devices as share each of `counts` evenly, between all the hosts."""
    devices = usable_devices()
    share = math.gcd(*counts) // len(devices)
    used = max(n for n in range(1, min(map(len, devices)) + 1) if share % n == 0)
    return _mesh_of([device for own in devices for device in own[:used]])


def one_device() -> Mesh:
    """A mesh of the default device alone."""
    return _mesh_of([default_device()])


def shard(tree: Any, mesh: Mesh, spec: PartitionSpec) -> Any:
    """Puts `tree` on this host's devices."""
    return jax.device_put(tree, NamedSharding(mesh.local_mesh, spec))


def on_each_device(function: Callable, mesh: Mesh, inputs: Any, outputs: Any) -> Callable:
    """`function` of each device's own part of the arrays, which `inputs` and `outputs` lay out."""
    # With the check on, a gradient would sum itself over devices once for every microbatch.
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def across_hosts(tree: Any, mesh: Mesh, spec: PartitionSpec) -> Any:
    """Joins each host's arrays into those that span the mesh. No data moves."""
    if not mesh.is_multi_process:
        return tree
    return multihost_utils.host_local_array_to_global_array(tree, mesh, spec)


def on_this_host(tree: Any, mesh: Mesh) -> Any:
    """This host's copies of arrays that span the mesh. No data moves."""
    if not mesh.is_multi_process:
        return tree
    return multihost_utils.global_array_to_host_local_array(tree, mesh, REPLICATED)


def _mesh_of(devices: list[jax.Device]) -> Mesh:
    return Mesh(np.array(devices), (BATCH_AXIS,), axis_types=(AxisType.Auto,))
