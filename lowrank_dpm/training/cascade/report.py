"""A calibration's record, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lowrank_dpm.engine.options import FAST_SEARCHES
from lowrank_dpm.model import Model
from lowrank_dpm.support.checks import as_dict


def describe(model: Model, speed_ups: Mapping[str, float] | None = None) -> str:
    """What `calibrate` found: ranks, survivors per stage, and the share of detections kept."""
    if model.cascade is None:
        return f"{model.label!r} is not calibrated."
    ranks = [component.ranks for component in model.cascade.components]
    lines = [
        f"Root ranks per plane, mean {np.mean(ranks):.1f}: "
        + ", ".join("".join(map(str, np.minimum(r, 9))) for r in ranks)
    ]
    if record := as_dict(model.provenance).get("calibration"):
        lines = [
            f"Calibrated {model.label!r} down to {model.floor:g} on {record['pictures']} images "
            f"({record['samples']} samples over that floor, {record['labelled']} labelled).",
            *lines,
            *_roots(record["roots"]),
            *_held_out(record, speed_ups or {}),
        ]
        lines.append(f"Operating point {model.operating_point:.2f}.")
        lines += record["warnings"]
    return "\n".join(lines)


def _roots(roots: list[dict[str, Any]]) -> Iterator[str]:
    if learned := [root for root in roots if root["learned"]]:
        own, plain = (
            np.mean([root["pruned"][name] for root in learned]) for name in ("learned", "truncated")
        )
        yield (
            f"At {learned[0]['recall']:.0%} recall the learned roots prune {own:.0%} of windows; "
            f"the originals cut to the same rank, {plain:.0%}."
        )


def _held_out(record: dict[str, Any], speed_ups: Mapping[str, float]) -> Iterator[str]:
    if not (figures := record["check"]):
        return
    # Levels that print alike are shown once.
    shown = {f"{level:.2f}": index for index, level in enumerate(figures["levels"])}
    listed = ", ".join(f"{figures['exact'][index]} over {level}" for level, index in shown.items())
    yield f"Exact detections on {record['held_out']} held-out images: {listed}."
    for search in filter(figures.__contains__, FAST_SEARCHES):
        own = figures[search]
        pairs = ((own["kept"][index], figures["exact"][index]) for index in shown.values())
        shares = ", ".join(f"{kept / total:.0%}" if total else "-" for kept, total in pairs)
        speed = f"; {speed_ups[search]:.1f} times as fast" if search in speed_ups else ""
        yield f"  {search}: keeps {shares}{speed}"
        yield "    survivors per stage: " + " ".join(f"{count:.0f}" for count in own["survivors"])
