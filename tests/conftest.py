import os
from pathlib import Path

import array_api_strict
import numpy as np
import pytest
from hypothesis import settings

from lowrank_dpm.backend import Backend, get_backend
from tests.engines import engine_of

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference models, photographs and golden outputs beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "golden").is_dir():
        reason = "needs the reference models and data in ../shared"
        if os.environ.get("LOWRANK_DPM_REQUIRE_SHARED"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder


@pytest.fixture(scope="session", params=["portable", "strict", "tuned"])
def cpu_backend(request):
    """The portable code on NumPy and on array-api-strict, and the tuned NumPy backend."""
    if request.param == "tuned":
        return get_backend("numpy")
    return Backend(np if request.param == "portable" else array_api_strict)


@pytest.fixture(scope="session")
def cpu_engine(cpu_backend):
    return engine_of(cpu_backend)
