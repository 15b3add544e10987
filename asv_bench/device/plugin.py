"""A pytest plugin for a run on a device that is to be had for only a short time."""

from time import time

import pytest

_ran: list[str] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--deadline", type=float, help="start no test after this time")
    parser.addoption("--unpooled", action="store_true", help="do without CuPy's pool")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.unpooled:
        import cupy

        # The pool would hide the ends of buffers from compute-sanitizer. Freeing a buffer waits
        # for the device, so it still cannot go while a kernel uses it.
        cupy.cuda.set_allocator(None)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    """Tests that ask for the stand-in for CuPy by name would never use the device."""
    config.hook.pytest_deselected(items=[item for item in items if "shim" in item.fixturenames])
    items[:] = [item for item in items if "shim" not in item.fixturenames]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """One test always runs, so that a run cannot pass without any."""
    if _ran and time() > item.config.option.deadline:
        pytest.skip("not reached in the step's minutes")
    _ran.append(item.nodeid)
