import pytest

from lowrank_dpm.support.words import counted


@pytest.mark.parametrize(
    ("count", "noun", "expected"),
    [(1, "box", "1 box"), (2000, "box", "2,000 boxes"), (0, "missed object", "0 missed objects")],
)
def test_a_count_takes_its_noun_in_the_right_number(count, noun, expected):
    assert counted(count, noun) == expected
