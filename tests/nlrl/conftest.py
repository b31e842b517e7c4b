import pytest


@pytest.fixture(autouse=True)
def _quick_compiler(unoptimised):
    """Fixtures of a wider scope, which train for longer, still get optimised programs."""
