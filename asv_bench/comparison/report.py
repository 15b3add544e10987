"""The table of times and ratios, as JSON values and as Markdown."""

import platform
import re
from pathlib import Path
from statistics import fmean
from typing import Any

from asv_bench.comparison.timing import US, Row


def summarize(times: dict[Row, list[float]]) -> list[dict[str, Any]]:
    """Rows grouped by task, peers first. A speed-up is a peer's mean time over the row's."""
    tasks = list(dict.fromkeys(row.task for row in times))
    means = {row: fmean(values) for row, values in times.items()}
    return [
        {
            **row._asdict(),
            "ms": means[row],
            "speed_up": {
                peer.program: means[peer] / means[row]
                for peer in times
                if peer.task == row.task and peer.program != US and means[row] > 0
            },
            "speed_up_on_one_thread": means[row._replace(threads=1)] / means[row],
            "ms_by_image": times[row],
        }
        for row in sorted(times, key=lambda row: (tasks.index(row.task), row.program == US))
    ]


def markdown(rows: list[dict[str, Any]]) -> str:
    """The table of `summarize`, with a column of speed-ups for each peer."""
    peers = list(dict.fromkeys(peer for row in rows for peer in row["speed_up"]))
    columns = peers + ["one thread"] * any(row["threads"] > 1 for row in rows)
    lines = [
        ["Task", "Detector", "ms per image", *(f"Speed-up on {peer}" for peer in columns)],
        ["---", "---", *["--:"] * (1 + len(columns))],
    ]
    for row in rows:
        name = ": ".join(filter(None, (row["program"], row["setting"])))
        known = row["speed_up"]
        if row["threads"] > 1:
            name += f", {row['threads']} threads"
            known = known | {"one thread": row["speed_up_on_one_thread"]}
        ratios = (f"{known[column]:.2f}x" if column in known else "" for column in columns)
        lines.append([row["task"], _as_text(name), f"{row['ms']:.1f}", *ratios])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def conditions(run: dict[str, Any]) -> str:
    """What a table was measured on, as a line of Markdown."""
    programs = {US: "models", "FFLD2": "ffld2_models", "OpenCV dpm": "opencv_models"}
    models = (
        f" Models of {name}: {', '.join(run[key])}." for name, key in programs.items() if run[key]
    )
    return _as_text(f"{len(run['images'])} images; {run['processor']}.{''.join(models)}")


def processor() -> str:
    """The name of this machine's CPU."""
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def _as_text(name: str) -> str:
    """A model's label must not become markup."""
    return re.sub(r"([\\|<>*_`\[\]])", r"\\\1", " ".join(name.split()))
