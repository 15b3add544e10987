"""Writing models in other programs' formats, and comparing models."""

from dataclasses import fields, is_dataclass

import numpy as np


def assert_same(actual, expected, *, atol=0.0, ignore=()):
    """Compare two models, or two of their pieces, field by field."""
    assert type(actual) is type(expected)
    if is_dataclass(expected):
        for name in {field.name for field in fields(expected)} - set(ignore):
            assert_same(getattr(actual, name), getattr(expected, name), atol=atol, ignore=ignore)
    elif isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, atol=atol, ignore=ignore)
    elif isinstance(expected, np.ndarray) and expected.size == 0:
        assert len(actual) == 0  # Other formats record no size for parts that do not exist.
    elif isinstance(expected, np.ndarray | float):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, strict=True)
    else:
        assert actual == expected


def opencv_xml(model):
    """The text of the model for OpenCV's dpm module, without cascade data."""

    def tag(name, text):
        return f"<{name}>{text}</{name}>\n"

    def numbers(values):
        return " ".join(repr(float(value)) for value in np.ravel(values))

    def items(name, texts):
        return tag(name, "\n" + "".join(tag("_", text) for text in texts))

    def matrix(weights):
        size = tag("rows", len(weights)) + tag("cols", weights[0].size)
        return size + tag("dt", "d") + tag("data", numbers(weights))

    components = model.components
    body = [
        tag("SBin", model.cell_size),
        tag("NumComponents", len(components)),
        tag("NumFeatures", 32),
        tag("Interval", model.levels_per_octave),
        tag("MaxSizeX", model.padding[1]),
        tag("MaxSizeY", model.padding[0]),
        tag("Bias", numbers([c.bias for c in components])),
        items("RootFilters", [matrix(c.root) for c in components]),
        items("PartFilters", [matrix(part) for c in components for part in c.parts]),
        items("Anchor", [numbers([x, y]) for c in components for y, x in c.anchors]),
        items("Deformation", [numbers([x, y]) for c in components for y, x in c.deformations]),
        tag("NumParts", numbers([len(c.parts) for c in components])),
        items("LocationWeight", [numbers([0, *c.scale_prior]) for c in components]),
    ]
    return '<?xml version="1.0"?>\n' + tag("opencv_storage", "\n" + "".join(body))


def voc_struct(model, release):
    """The model as nested dictionaries and lists, with symbol 1 as the start."""
    blocks, filters, symbols, rules = [], [], [{"type": "N", "filter": []}], [[]]

    def holder(weights):
        weights = np.atleast_2d(weights).astype(float)
        if release == 4:
            return {"w": weights, "flip": True}
        blocks.append({"w": weights.ravel(order="F"), "shape": weights.shape})
        return {"blocklabel": len(blocks), "flip": False}

    def constants(bias, scale_prior):
        if release == 4:
            return {"offset": holder(bias)}
        return {"offset": holder(bias / 8), "loc": holder([0, *scale_prior])}

    def deformable(weights, costs):
        filters.append(holder(weights))
        symbols.extend([{"type": "T", "filter": len(filters)}, {"type": "N", "filter": []}])
        rule = {"type": "D", "rhs": len(symbols) - 1, "def": holder([*costs[1], *costs[0]])}
        rules.extend([[], [rule | constants(0, (0, 0))]])
        return len(symbols)

    for c in model.components:
        pairs = [(c.root, [(1000, 0), (1000, 0)]), *zip(c.parts, c.deformations, strict=True)]
        rule = {
            "type": "S",
            "rhs": [deformable(*pair) for pair in pairs],
            "anchor": [np.zeros(3), *(np.array([x, y, 1]) for y, x in c.anchors)],
            "detwindow": c.window,
        }
        rules[0].append(rule | constants(c.bias, c.scale_prior))
    struct = {
        "class": model.label,
        "filters": filters,
        "symbols": symbols,
        "rules": rules,
        "start": 1,
        "maxsize": model.padding,
        "sbin": model.cell_size,
        "interval": model.levels_per_octave,
        "bboxpred": [
            dict(zip(("x1", "y1", "x2", "y2"), c.box_predictor, strict=True))
            for c in model.components
        ],
    }
    features = {"extra_octave": model.extra_octave, "bias": 8}
    return struct | ({"type": "M", "blocks": blocks, "features": features} if release == 5 else {})
