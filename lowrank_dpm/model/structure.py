"""A mixture of star-shaped deformable part models."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, make_dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from lowrank_dpm.channels import CHANNELS, COLOUR_CHANNELS, HOG_CHANNELS, Features
from lowrank_dpm.model.cascade import Cascade
from lowrank_dpm.model.npz import write_npz
from lowrank_dpm.scores import DEFAULT_FLOOR, MAX_SCORE, ConfidenceCurve
from lowrank_dpm.stages import STAGES, Stage
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.frozen import Frozen, check_known, frozen_array

MAX_PART_SIDE = 8
MAX_ROOT_SIDE = 64


@dataclass(frozen=True, eq=False, repr=False)
class Component(Frozen):
    """A root filter and its parts, which lie on a level of twice the resolution.

    Attributes:
        root: (rows, columns, channels). Its size is the detection window.
        parts: (parts, rows, columns, channels); there may be none.
        anchors: (parts, 2), the row and column of each part when it is not displaced, in part
            cells from the root's corner.
        deformations: (parts, 2, 2), by axis (rows, columns), the quadratic and the linear cost of
            d = anchor position - placement.
        bias: Added to every score.
        scale_prior: (2,), added to scores in the model's finest octave and in all others.
        box_predictor: (4, 2 * parts + 3) or None. Rows move x1, y1, x2 and y2; columns weigh the x
            and y offsets of the root and of each part, and then a constant.
    """

    root: np.ndarray
    parts: np.ndarray
    anchors: np.ndarray
    deformations: np.ndarray
    bias: float
    scale_prior: np.ndarray = field(default_factory=lambda: np.zeros(2))
    box_predictor: np.ndarray | None = None

    def __post_init__(self) -> None:
        self._freeze("root", np.float32, (None, None, CHANNELS))
        self._freeze("parts", np.float32, (None, None, None, CHANNELS))
        count = len(self.parts)
        self._freeze("anchors", np.int64, (count, 2))
        self._freeze("deformations", np.float32, (count, 2, 2))
        self._freeze("scale_prior", np.float32, (2,))
        self._bound("bias", float, -MAX_SCORE, MAX_SCORE)
        if self.box_predictor is not None:
            self._freeze("box_predictor", np.float64, (4, 2 * count + 3))
        if not all(1 <= side <= MAX_ROOT_SIDE for side in self.window):
            raise InputError(f"a root has {self.window} cells; sides are 1 to {MAX_ROOT_SIDE}")
        part_shape = self.parts.shape[1:3]
        if count and not all(1 <= side <= MAX_PART_SIDE for side in part_shape):
            raise InputError(f"parts have {part_shape} cells; sides are 1 to {MAX_PART_SIDE}")
        if (np.abs(self.anchors) > 2 * MAX_ROOT_SIDE).any():
            raise InputError(f"anchors {self.anchors.tolist()} lie far outside the root")

    @property
    def window(self) -> tuple[int, int]:
        """Rows and columns of the root, in cells."""
        return self.root.shape[0], self.root.shape[1]


def _with_records(stages: Sequence[type[Stage]]) -> type:
    """A base class that has a field for the record of each of these stages."""

    def check_records(self: Frozen) -> None:
        for stage in stages:
            record = getattr(self, stage.name)
            self._set(stage.name, stage.no_record if record is None else stage.checked(record))

    return make_dataclass(
        "StageRecords",
        [(stage.name, stage.record_type, stage.no_record) for stage in stages],
        bases=(Frozen,),
        namespace={"__post_init__": check_records},
        frozen=True,
        eq=False,
        kw_only=True,
    )


if TYPE_CHECKING:
    _AllRecords = Frozen
    _RecordsOfWeights = Frozen
else:
    _AllRecords = _with_records(STAGES)
    _RecordsOfWeights = _with_records([stage for stage in STAGES if not stage.joins_labels])


@dataclass(frozen=True, eq=False, repr=False)
class GreyWeights(_RecordsOfWeights):
    """The fields in which a model's variant for grey images differs from the model."""

    components: tuple[Component, ...]
    padding: tuple[int, int]
    cascade: Cascade | None = None
    confidence: ConfidenceCurve | None = None

    @staticmethod
    def of(model: "Model") -> "GreyWeights":
        if model.colour:
            raise InputError(f"{model.label!r} sees colour, so its weights are not for grey images")
        return GreyWeights(**{each.name: getattr(model, each.name) for each in fields(GreyWeights)})


@dataclass(frozen=True, eq=False, repr=False)
class Model(_AllRecords):
    """An immutable detector of one class. `dataclasses.replace` makes a changed copy.

    Each stage in `lowrank_dpm.stages` adds a field for its record, such as the last ones here.

    Attributes:
        label: The class name.
        components: The mixture. All their parts have one size.
        padding: Rows and columns of cells by which filters may leave the image, less one.
        cell_size: Pixels per HOG cell side at the root's resolution.
        levels_per_octave: Pyramid levels per halving of the image.
        extra_octave: Whether roots are also tried on cells of half the size.
        max_displacement: How many cells a part may move along each axis; None for no limit.
        overlap: NMS drops a box if a better one covers more than this share of it.
        operating_point: The default threshold of `Detector.detect`.
        enlargement: The factor by which images are enlarged unless `min_size` is given. Under
            1, they are shrunk.
        size_prior: If not empty, the model looks only for objects of some sizes: there is a level
            for each of these numbers, from the finest, and it is added to that level's scores. A
            `min_size` or `max_size` moves one end of that range, and leaves the numbers out.
        cascade: What `calibrate` learned, or None.
        provenance: JSON values that record the model's source, data and settings.
        channels: The name of each feature channel of the filters: `signed_0` to `signed_17`,
            `unsigned_0` to `unsigned_8`, `texture_0` to `texture_3`, and `truncation`. A colour
            model has `red_green`, `yellow_blue`, `chroma` and `lightness` for the textures.
        box_voting: Whether a detection's box is averaged with those that NMS dropped for it.
        grey: What a colour model uses on grey images, or None if it uses its own weights there too.
        confidence: What was fitted on held-out images, or None. See `confidence_curve`.
        box_refiner: (4, features + 1) or None. Rows move x1, y1, x2 and y2 after NMS; columns weigh
            the features of a crop around the box, and then a constant.
        counter_examples: The looks by which detections are kept and dropped, or None.
        rivals: The labels that never cover the same object as this one. In one detector, a box is
            dropped if a rival scores higher on it, and over the rival's operating point.
        verifier: The network that scores and moves each box after NMS, or None.
        soft_nms: By how much a box is lowered if a better one overlaps it, or None.
        rescorer: How a box's size and its rank in the image lower its score, or None.
        context: How the other labels' detections and a box's place change its score, or None.
    """

    label: str
    components: tuple[Component, ...]
    padding: tuple[int, int]
    cell_size: int = 8
    levels_per_octave: int = 10
    extra_octave: bool = False
    max_displacement: int | None = 4
    overlap: float = 0.5
    operating_point: float = 0.0
    enlargement: float = 1.0
    cascade: Cascade | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    channels: tuple[str, ...] = HOG_CHANNELS
    box_voting: bool = False
    grey: GreyWeights | None = None
    confidence: ConfidenceCurve | None = None
    size_prior: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("label", str(self.label))
        self._set("components", tuple(self.components))
        self._set("padding", tuple(int(side) for side in self.padding))
        self._set("extra_octave", bool(self.extra_octave))
        self._set("provenance", json.loads(json.dumps(self.provenance)))
        self._set("channels", tuple(self.channels))
        check_known("the feature channel", self.channels, HOG_CHANNELS + COLOUR_CHANNELS)
        if self.channels not in (HOG_CHANNELS, COLOUR_CHANNELS):
            raise InputError(f"channels are {self.channels}, expected those of HOG in order")
        self._set("box_voting", bool(self.box_voting))
        self._bound("cell_size", int, 2, 64)
        self._bound("levels_per_octave", int, 1, 40)
        self._bound("overlap", float, 0, 1)
        self._bound("operating_point", float, -MAX_SCORE, MAX_SCORE)
        self._bound("enlargement", float, 1 / 4096, 64)
        prior = frozen_array("size_prior", self.size_prior, float, (None,))
        self._set("size_prior", tuple(prior.clip(-MAX_SCORE, MAX_SCORE).tolist()))
        if not self.components:
            raise InputError("a model needs at least one component")
        if len(self.padding) != 2 or not all(0 <= side <= MAX_ROOT_SIDE for side in self.padding):
            raise InputError(f"padding is {self.padding}, expected two sides of 0 to 64 cells")
        if self.cell_size % (divisor := 4 if self.extra_octave else 2):
            raise InputError(f"cell_size is {self.cell_size}, expected a multiple of {divisor}")
        if len(shapes := {c.parts.shape[1:3] for c in self.components if len(c.parts)}) > 1:
            raise InputError(f"parts must all have one size, but have {sorted(shapes)} cells")
        if self.max_displacement is not None:
            self._bound("max_displacement", int, 0, MAX_ROOT_SIDE)
        elif any((c.deformations[:, :, 0] <= 0).any() for c in self.components):
            raise InputError("parts that move without limit need positive quadratic costs")
        if self.cascade is not None:
            self.cascade.check_fits([(c.window, len(c.parts)) for c in self.components])
        if self.grey is not None:
            self._set("grey", GreyWeights.of(self.for_grey()))

    def for_grey(self) -> "Model":
        """The whole model that a detector chooses for a grey image."""
        if self.grey is None:
            return self
        own = {each.name: getattr(self.grey, each.name) for each in fields(self.grey)}
        own["cascade"] = self.cascade and self.grey.cascade
        return replace(self, **own, channels=HOG_CHANNELS, grey=None)

    def enlarged(self, factor: float) -> "Model":
        """A copy that finds objects so many times as small, unless it would lose its largest."""
        if self.size_prior:
            return self
        return replace(self, enlargement=min(factor * self.enlargement, 64))

    @property
    def colour(self) -> bool:
        """Whether the filters weigh colour as well as gradients."""
        return self.channels == COLOUR_CHANNELS

    @property
    def features(self) -> Features:
        """What the filters weigh."""
        return Features.COLOUR if self.colour else Features.HOG

    @property
    def part_shape(self) -> tuple[int, int]:
        """Rows and columns of every part, in cells; (1, 1) if there are no parts."""
        return next((c.parts.shape[1:3] for c in self.components if len(c.parts)), (1, 1))

    @property
    def most_parts(self) -> int:
        """The largest number of parts in a component."""
        return max(len(component.parts) for component in self.components)

    @property
    def min_size(self) -> float:
        """The height in pixels of the smallest object found when no `min_size` is given."""
        cell = self.cell_size / (2 if self.extra_octave else 1) / self.enlargement
        return cell * min(component.window[0] for component in self.components)

    @property
    def max_size(self) -> float | None:
        """That of the largest, when no `max_size` is given. None if there is no limit."""
        if not self.size_prior:
            return None
        heights = [component.window[0] for component in self.components]
        span = 2 ** ((len(self.size_prior) - 1) / self.levels_per_octave)
        return self.min_size * span * max(heights) / min(heights)

    @property
    def floor(self) -> float:
        """The high-recall threshold: where evaluation runs, and the lowest a cascade supports."""
        return DEFAULT_FLOOR if self.cascade is None else self.cascade.floor

    @property
    def confidence_curve(self) -> ConfidenceCurve:
        """From scores to probabilities: the fitted curve, or else one by the operating point."""
        return self.confidence or ConfidenceCurve.around(self.operating_point)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to exactly this path, atomically, in the versioned `.npz` format."""
        write_npz(self, path)

    def __repr__(self) -> str:
        state = "uncalibrated" if self.cascade is None else "calibrated"
        return f"<Model {self.label!r}: {len(self.components)} components, {state}>"
