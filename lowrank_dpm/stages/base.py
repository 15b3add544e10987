"""What a stage is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from lowrank_dpm.boxes import Detections
from lowrank_dpm.support.arrays import Array

if TYPE_CHECKING:
    from lowrank_dpm.backend import Backend
    from lowrank_dpm.model import Model
    from lowrank_dpm.training.held_out.results import HeldOut

Record = TypeVar("Record")


class Stage(ABC, Generic[Record]):
    """A step that changes an image's detections, made ready for the models of one detector.

    What a model has learned for a stage is its record: an array, a tuple of names or a dataclass.

    Attributes:
        name: The field of `Model`, and of its file, that holds the record.
        record_type: That field's type.
        no_record: Its value in a model that does not use the stage.
        order: Stages run by rising order.
        joins_labels: Whether it works on all the labels together. Training fits such a stage once
            their scores are comparable. Any other belongs to one set of weights, so each variant
            of a model has its own record.
        least_gain: Training keeps the stage if it raises the held-out AP by more than so many
            times what chance could. It is higher for a stage that costs more time.
        is_last: Whether it does the work of the later stages of one label, so that a model that
            keeps it gets none of them.
        is_part_of_nms: Whether a model's overlap relies on it. Its variants then have it too.
        least_overlap: The NMS before the stage has at least this overlap. A stage that ranks boxes
            anew needs those that a worse one would have dropped, and runs NMS again itself.
        records: Those of the detector's models, by their index.
    """

    name: ClassVar[str]
    record_type: ClassVar[Any]
    no_record: ClassVar[Any] = None
    order: ClassVar[int]
    joins_labels: ClassVar[bool]
    least_gain: ClassVar[float]
    is_last: ClassVar[bool] = False
    is_part_of_nms: ClassVar[bool] = False
    least_overlap: ClassVar[float] = 0

    def __init__(self, models: Sequence["Model"], backend: "Backend") -> None:
        self.models, self.backend = models, backend
        self.records: dict[int, Record] = {
            index: getattr(model, self.name)
            for index, model in enumerate(models)
            if self.is_in(model)
        }

    @classmethod
    def is_in(cls, model: "Model") -> bool:
        record = getattr(model, cls.name)
        return not (isinstance(record, type(cls.no_record)) and record == cls.no_record)

    @classmethod
    def in_words(cls, model: "Model") -> str:
        """What `info` says of a model's record."""
        if not cls.is_in(model):
            return "no"
        record = getattr(model, cls.name)
        return ", ".join(map(str, record)) if isinstance(record, tuple) else "yes"

    @staticmethod
    def checked(record: Any) -> Record:
        """A record from a file or a caller, in its immutable form. Raises `InputError`."""
        return record

    @staticmethod
    def rescaled(record: Record, gain: float) -> Record:
        """The record for a model whose scores have so many times the height."""
        return record

    @classmethod
    @abstractmethod
    def fit(cls, held_out: Sequence["HeldOut"]) -> list[tuple[Record, "HeldOut"]]:
        """For each label its record, and the detections after records that had not seen them.

        The list is empty if there is nothing to learn.
        """

    def lowest_score(self, model: int, threshold: float) -> float:
        """The lowest score of a model that can bear on what ends over the threshold."""
        return threshold

    @abstractmethod
    def apply(self, found: Detections, pixels: Array) -> Detections:
        """The changed detections, best first. There is at least one, and one record."""

    def apply_many(self, found: Sequence[Detections], pixels: Sequence[Array]) -> list[Detections]:
        """The same for a batch of images. A stage that uses the backend does so once for all."""
        return list(map(self.apply, found, pixels))
