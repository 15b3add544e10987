"""What `Detector.pyramid` returns."""

from collections.abc import Iterable

from lowrank_dpm.support.arrays import Array


class Levels(list[Array]):
    """A list of (rows, columns, 32) feature maps, which also tells where their cells lie.

    With `side = cell_sizes[i] / scales[i]`, the cell in row y and column x of level i is a square
    of that side in the original image, whose top is `(y + 1) * side` and left is `(x + 1) * side`.

    Attributes:
        scales: For each level, the size of its image relative to the original.
        cell_sizes: For each level, the side of a cell in the pixels of its own image.
    """

    def __init__(
        self, levels: Iterable[Array], scales: Iterable[float], cell_sizes: Iterable[int]
    ) -> None:
        super().__init__(levels)
        self.scales, self.cell_sizes = tuple(scales), tuple(cell_sizes)
