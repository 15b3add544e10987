import pytest

from lowrank_dpm.training.svm import rounds
from tests.training.scenes import first_and_last_rounds


@pytest.fixture
def few_rounds(monkeypatch):
    monkeypatch.setattr(rounds, "plan_rounds", first_and_last_rounds)
