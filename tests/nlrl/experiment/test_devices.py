import os
import subprocess
import sys

import pytest

_COUNT = """
import jax
from nlrl.experiment import devices
devices.usable_cpus = lambda: 6
{}
devices.split_cpu()
print(len(jax.devices("cpu")))
"""


@pytest.mark.parametrize(
    ("before", "variables", "count"),
    [
        ("", {}, 4),
        ("jax.devices()", {}, 1),
        ("", {"JAX_NUM_CPU_DEVICES": "3"}, 3),
        ("", {"XLA_FLAGS": "--xla_force_host_platform_device_count=5"}, 5),
    ],
)
def test_the_cores_become_devices_unless_that_is_settled(monkeypatch, before, variables, count):
    monkeypatch.delenv("JAX_NUM_CPU_DEVICES")
    command = [sys.executable, "-c", _COUNT.format(before)]
    assert int(subprocess.check_output(command, env=os.environ | variables)) == count
