import os

import jax
import matplotlib
import pytest
from hypothesis import settings

# Several test processes may share one GPU.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if "accelerator" in item.keywords and jax.default_backend() == "cpu":
        pytest.skip("needs a GPU or TPU")


@pytest.fixture
def compilations():
    """A list that grows by one whenever XLA compiles a program."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
