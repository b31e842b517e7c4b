import os

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Tests compare float32 results closely, so only those marked `gpu` leave the CPU.
jax.config.update("jax_default_device", "cpu")
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes may share a GPU.


@pytest.fixture(autouse=True, scope="session")
def _own_compilation_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
