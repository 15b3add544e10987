"""A model's weights on the device, in the layouts of `Component` in tables.cuh."""

from typing import Any

import numpy as np

from lowrank_dpm.engine import Search
from lowrank_dpm.engine.cascade import quantize_parts, quantize_root
from lowrank_dpm.model import Component, Model, on_padding
from lowrank_dpm_cupy.constants import GROUP, ROOT_STRIDE
from lowrank_dpm_cupy.device import Buffer, Queue
from lowrank_dpm_cupy.sources import records


def upload_components(queue: Queue, model: Model, search: str) -> Buffer:
    rows = []
    for index, component in enumerate(model.components):
        parts = _parts(component)
        row = _full_filters(queue, component)
        if Search(search).prunes:
            fields, parts["projected_scale"] = _cascade(queue, model, index, search)
            row |= fields
        rows.append(row | {"parts": queue.upload(parts)})
    return queue.table("Component", rows)


def _filled_up(values: np.ndarray, multiple: int) -> np.ndarray:
    """With zeros along the first axis, up to a multiple."""
    return np.pad(values, [(0, -len(values) % multiple)] + [(0, 0)] * (values.ndim - 1))


def _grouped(filters: np.ndarray, per_load: int) -> np.ndarray:
    """(parts, rows, columns, channels) as (groups, loads, columns, rows, GROUP, per_load)."""
    filters = _filled_up(filters, GROUP)
    count, rows, columns, channels = filters.shape
    split = filters.reshape(count // GROUP, GROUP, rows, columns, channels // per_load, per_load)
    return split.transpose(0, 4, 3, 2, 1, 5)


def _parts(component: Component) -> np.ndarray:
    return records(
        "Part",
        len(component.parts),
        row_quadratic=component.deformations[:, 0, 0],
        row_linear=component.deformations[:, 0, 1],
        column_quadratic=component.deformations[:, 1, 0],
        column_linear=component.deformations[:, 1, 1],
        on_padding=on_padding(component.parts),
        anchor_row=component.anchors[:, 0],
        anchor_column=component.anchors[:, 1],
    )


def _full_filters(queue: Queue, component: Component) -> dict[str, Any]:
    root, count = _filled_up(component.root, ROOT_STRIDE), len(component.parts)
    predictor = component.box_predictor
    return {
        "root": queue.upload(root.reshape(*root.shape[:2], -1, 4).transpose(2, 1, 0, 3)),
        "filters": queue.upload(_grouped(component.parts, 4)),
        "predictor": queue.upload(np.zeros((4, 2 * count + 3)) if predictor is None else predictor),
        "rows": component.window[0],
        "columns": component.window[1],
        "part_count": count,
    }


def _cascade(
    queue: Queue, model: Model, index: int, search: str
) -> tuple[dict[str, Any], np.ndarray]:
    """The fields of a component's cascade, and the scales of its projected parts."""
    assert model.cascade is not None
    cascade = model.cascade.components[index]
    root = quantize_root(cascade)
    parts = quantize_parts(model.components[index].parts, model.cascade.basis)
    return {
        "terms": len(root.planes),
        "term_planes": queue.upload(root.planes, np.int32),
        "vertical": queue.upload(root.vertical, np.int32),
        "horizontal": queue.upload(root.horizontal, np.int32),
        "root_scale": root.scale,
        "root_bias": root.bias,
        "projected_filters": queue.upload(_grouped(parts.weights, parts.weights.shape[3])),
        "order": queue.upload(cascade.order, np.int32),
        "thresholds": queue.upload(cascade.threshold_table(search)),
        "refined_thresholds": queue.upload(cascade.threshold_table(Search.CASCADE)),
    }, parts.scales
