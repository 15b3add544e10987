"""Small sets as real tools export them, each with the boxes that it must give."""

import json

from numpy.testing import assert_allclose

from lowrank_dpm.datasets import load_dataset


def test_every_case_gives_its_expected_boxes(shared):
    cases = sorted(
        case
        for at in ("inputs", "inputs/other-tools")
        for case in (shared / at).glob("*/expected.json")
    )
    assert len(cases) >= 36
    for case in cases:
        expected = json.loads(case.read_text())
        data = load_dataset(case.parent / expected["open"], expected["split"])
        assert sorted(sample.image.name for sample in data) == sorted(expected["images"]), case
        for sample in data:
            objects = expected["images"][sample.image.name]
            assert sample.labels.tolist() == [one["label"] for one in objects], case
            boxes = [value for one in objects for value in one["box"]]
            assert_allclose(sample.boxes.ravel(), boxes, atol=1e-9, err_msg=str(case))
