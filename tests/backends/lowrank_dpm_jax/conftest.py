from importlib.util import find_spec

import pytest

from lowrank_dpm.backend import get_backend

if find_spec("jax") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def backend():
    return get_backend("jax")


@pytest.fixture
def compiled():
    """The name of each program that XLA compiles during the test."""
    from jax import monitoring

    names = []

    def listen(event, duration, fun_name=None, **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    monitoring.register_event_duration_secs_listener(listen)
    yield names
    monitoring.unregister_event_duration_listener(listen)
