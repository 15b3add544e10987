"""Tables in Markdown."""

from collections.abc import Iterable, Sequence


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row appears as soon as it is known, so a run that is cut short leaves what it found."""
    print()
    for lines in ([heading, ["---"] * len(heading)], rows):
        for cells in lines:
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
