"""Tables in Markdown."""

from collections.abc import Iterable, Sequence


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> list[Sequence]:
    """Each row appears as soon as it is known, so a run that is cut short leaves what it found."""
    print("", _line(heading), _line(["---"] * len(heading)), sep="\n", flush=True)
    printed = []
    for row in rows:
        print(_line(row), flush=True)
        printed.append(row)
    return printed


def _line(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"
