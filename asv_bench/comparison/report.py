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
            "ms_by_image": times[row],
        }
        for row in sorted(times, key=lambda row: (tasks.index(row.task), row.program == US))
    ]


def markdown(rows: list[dict[str, Any]]) -> str:
    """The table of `summarize`, with a column of speed-ups for each peer."""
    peers = list(dict.fromkeys(peer for row in rows for peer in row["speed_up"]))
    lines = [
        ["Task", "Detector", "ms per image", *(f"Speed-up on {peer}" for peer in peers)],
        ["---", "---", *["--:"] * (1 + len(peers))],
    ]
    for row in rows:
        name = ": ".join(filter(None, (row["program"], row["setting"])))
        ratios = (f"{row['speed_up'][p]:.2f}x" if p in row["speed_up"] else "" for p in peers)
        lines.append([row["task"], _as_text(name), f"{row['ms']:.1f}", *ratios])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def processor() -> str:
    """The name of this machine's CPU."""
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def _as_text(name: str) -> str:
    """A model's label must not become markup."""
    return re.sub(r"([\\|<>*_`\[\]])", r"\\\1", " ".join(name.split()))
