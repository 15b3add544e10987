import pytest

from lowrank_dpm.training import rounds, schedule


@pytest.fixture
def few_rounds(monkeypatch):
    """For tests of what surrounds the rounds: one with roots alone, and the last two."""

    def plan(*arguments):
        planned = schedule.plan_rounds(*arguments)
        return [planned[0], *planned[-2:]]

    monkeypatch.setattr(rounds, "plan_rounds", plan)
