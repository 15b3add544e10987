"""Several models that share a file."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike

from lowrank_dpm.model.npz import write_npz
from lowrank_dpm.model.structure import Model
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.frozen import Frozen
from lowrank_dpm.support.words import plain_words


@dataclass(frozen=True, eq=False, repr=False)
class ModelSet(Frozen):
    """A model for each of several labels. Iterate over it, or index it by label or by number.

    Attributes:
        models: At least one, each with a label of its own.
    """

    models: tuple[Model, ...]

    def __post_init__(self) -> None:
        self._set("models", tuple(self.models))
        if not self.models or not all(isinstance(model, Model) for model in self.models):
            raise InputError("a ModelSet takes a list of one Model or more")
        label, count = Counter(map(plain_words, self.labels)).most_common(1)[0]
        if count > 1:
            raise InputError(f"{count} models are labelled {label!r}; give each its own label")

    @property
    def labels(self) -> tuple[str, ...]:
        """The label of each model."""
        return tuple(model.label for model in self.models)

    def __len__(self) -> int:
        return len(self.models)

    def __iter__(self) -> Iterator[Model]:
        return iter(self.models)

    def __getitem__(self, key: str | int) -> Model:
        return with_labels(self.models, [key])[0] if isinstance(key, str) else self.models[key]

    def save(self, path: str | PathLike[str]) -> None:
        """Write all the models to one `.npz` file. A set of one is written as that model is."""
        write_npz(self if len(self) > 1 else self.models[0], path)

    def __repr__(self) -> str:
        return f"<ModelSet of {', '.join(self.labels)}>"


def with_labels(models: Iterable[Model], labels: Iterable[str]) -> list[Model]:
    """The models that have any of these labels, in their own order."""
    models, wanted = list(models), list(map(plain_words, labels))
    known = [plain_words(model.label) for model in models]
    for label in wanted:
        if label not in known:
            raise InputError(
                f"no model is labelled {label!r}; choose from: {', '.join(dict.fromkeys(known))}"
            )
    return [model for model, label in zip(models, known, strict=True) if label in wanted]
