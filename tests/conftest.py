import os
from pathlib import Path

import pytest
from hypothesis import settings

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
