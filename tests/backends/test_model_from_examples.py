"""Such a model shrinks the image, keeps to a few levels, has no parts and may have 18 angles."""

import numpy as np
import pytest

import lowrank_dpm as dpm
from tests.training.test_from_examples import BROWN, RED, tray


@pytest.mark.slow
def test_every_backend_finds_the_same(backend):
    image, boxes = tray(colours=(RED, BROWN), side=150, aspect=2, turned=True, grid=(1, 3))
    model = dpm.train_from_examples(image, boxes[0], unlike=boxes[1], turns=True)
    assert model.enlargement < 1
    expected, found = (dpm.Detector(model, each).detect(image) for each in ("numpy", backend))
    assert len(expected)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.05)
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=1e-3)
