"""Importing the MATLAB models of voc-release 4 and 5.

Those programs store a grammar: symbols, each with alternative rules. A mixture of stars is the
grammar whose start symbol has one structural rule per component, listing a root and its parts.
Stored indices are 1-based, and x comes before y.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.channels import CHANNELS, Features
from lowrank_dpm.model.mat_file import read_variable
from lowrank_dpm.model.npz import MAX_BYTES
from lowrank_dpm.model.structure import Component, Model
from lowrank_dpm.support.errors import InputError

_RIGID = 1000
"""The quadratic cost with which both programs pin a root in place."""
_RELEASE_5_DISPLACEMENT = 4


class _Leaf(NamedTuple):
    """A filter, its number in the file, and its (axis, term) deformation if it has one."""

    number: int
    weights: np.ndarray
    deformation: np.ndarray | None


def read_voc_release(content: bytes, name: str) -> Model:
    """The model in the bytes of the MAT file called `name`."""
    struct = _model_struct(content)
    try:
        grammar = _Grammar(struct)
        settings, components = grammar.settings(name), grammar.components()
    except InputError:
        raise
    # Any field may be missing, or of another type or shape.
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"'model' is not a voc-release 4 or 5 model ({error})") from error
    return Model(components=tuple(Component(**fields) for fields in components), **settings)


def _model_struct(content: bytes) -> Any:
    variable = read_variable(content, "model")
    if np.shape(variable) != (1, 1) or not isinstance(variable, np.ndarray):
        raise InputError(f"'model' has shape {np.shape(variable)}, expected one struct")
    struct = variable.item()
    if hasattr(struct, "rootfilters"):
        raise InputError(
            "this model is from voc-release3 or earlier, or was converted for the star-cascade; "
            "use a voc-release 4 or 5 *_final.mat"
        )
    return struct


def _unsupported(reason: str) -> InputError:
    return InputError(
        f"this is a grammar model ({reason}); only mixtures of stars, such as person_final.mat, "
        "can be run"
    )


def _number(value: Any) -> float:
    """Text, a cell or a struct raises a TypeError, whatever it holds."""
    return np.asarray(value).astype(float, casting="same_kind").item()


def _at(array: np.ndarray, number: Any) -> Any:
    """The element with a 1-based number."""
    index = int(_number(number)) - 1
    if not 0 <= index < array.size:
        raise IndexError(f"it refers to item {index + 1} of {array.size}")
    return array.flat[index]


class _Grammar:
    """Reads a `model` struct, in which every value is an array of at least two dimensions."""

    def __init__(self, struct: Any) -> None:
        self.struct = struct
        self.release = 5 if hasattr(struct, "blocks") else 4
        self.features = struct.features.item() if self.release == 5 else None
        self._unspent_weights = MAX_BYTES // np.dtype(float).itemsize

    def settings(self, name: str) -> dict[str, Any]:
        """The fields of the `Model`, other than its components."""
        struct = self.struct
        if self.release == 5 and struct.type.item() != "M":
            raise _unsupported(f"its type is {struct.type.item()}")
        return {
            "label": "".join(getattr(struct, "class", ())) or name.removesuffix(".mat"),
            "padding": tuple(map(math.ceil, struct.maxsize.ravel())),
            "cell_size": _number(struct.sbin),
            "levels_per_octave": _number(struct.interval),
            "extra_octave": self.features is not None and int(_number(self.features.extra_octave)),
            "max_displacement": _RELEASE_5_DISPLACEMENT if self.release == 5 else None,
            "provenance": {"format": f"voc-release{self.release}", "file": name},
        }

    def components(self) -> list[dict[str, Any]]:
        """The fields of each `Component`."""
        rules = _at(self.struct.rules, self.struct.start).ravel()
        return [self._component(rule, index) for index, rule in enumerate(rules)]

    def _component(self, rule: Any, index: int) -> dict[str, Any]:
        if rule.type.item() != "S":
            raise _unsupported("a component is not a structural rule")
        root, *parts = (self._leaf(symbol) for symbol in rule.rhs.ravel())
        anchors = np.array([anchor.ravel() for anchor in rule.anchor.ravel()], dtype=float)
        if anchors[0].any() or (
            root.deformation is not None and (root.deformation[:, 0] < _RIGID).any()
        ):
            raise _unsupported("a root can move")
        if (anchors[1:, 2] != 1).any() or any(part.deformation is None for part in parts):
            raise _unsupported("a part is fixed, or not one octave below its root")
        shifted = np.any(getattr(rule, "shiftwindow", 0))
        if shifted or tuple(rule.detwindow.ravel()) != root.weights.shape[:2]:
            raise _unsupported("a detection window differs from its root")
        if len(shapes := {part.weights.shape[:2] for part in parts}) > 1:
            raise InputError(f"parts must all have one size, but have {sorted(shapes)} cells")
        bias, scale_prior = self._constants(rule)
        return {
            "root": root.weights,
            "parts": [part.weights for part in parts] or np.zeros((0, 1, 1, CHANNELS)),
            "anchors": anchors[1:, [1, 0]],
            "deformations": np.array([part.deformation for part in parts]).reshape(-1, 2, 2),
            "bias": float(bias),
            "scale_prior": scale_prior[1:],
            "box_predictor": self._box_predictor(index, [leaf.number for leaf in (root, *parts)]),
        }

    def _leaf(self, symbol: float) -> _Leaf:
        """Follow a symbol to its filter, through at most one deformation rule."""
        deformation = None
        if self._is_inner(symbol):
            rules = _at(self.struct.rules, symbol).ravel()
            if len(rules) != 1 or rules[0].type.item() != "D" or self._is_inner(rules[0].rhs):
                raise _unsupported("its rules are nested or have alternatives")
            bias, scale_prior = self._constants(rules[0])
            if bias or scale_prior.any():
                raise _unsupported("a part has a bias of its own")
            symbol, deformation = rules[0].rhs, self._deformation(getattr(rules[0], "def").item())
        number = int(_number(_at(self.struct.symbols, symbol).filter))
        return _Leaf(number, self._filter(_at(self.struct.filters, number)), deformation)

    def _is_inner(self, symbol: Any) -> bool:
        return _at(self.struct.symbols, symbol).type.item() != "T"

    def _weights(self, holder: Any) -> np.ndarray:
        """Release 4 keeps weights in place; release 5 in blocks that mirror pairs share."""
        if self.release == 4:
            return holder.w.astype(float)
        block = _at(self.struct.blocks, holder.blocklabel)
        return block.w.astype(float).reshape(block.shape.ravel().astype(int), order="F")

    def _needs_mirroring(self, holder: Any) -> bool:
        return self.release == 5 and _number(holder.flip) != 0

    def _filter(self, holder: Any) -> np.ndarray:
        weights = self._weights(holder)
        # A small file can name one filter any number of times.
        self._unspent_weights -= weights.size
        if self._unspent_weights < 0:
            raise InputError(f"its filters take more than the limit of {MAX_BYTES >> 20} MiB")
        if weights.shape[2:] != (CHANNELS,):
            raise InputError(f"a filter has shape {weights.shape}; HOG has {CHANNELS} channels")
        return Features.HOG.mirrored(weights) if self._needs_mirroring(holder) else weights

    def _deformation(self, holder: Any) -> np.ndarray:
        xx, x, yy, y = self._weights(holder).ravel()
        return np.array([[yy, y], [xx, -x if self._needs_mirroring(holder) else x]])

    def _constants(self, rule: Any) -> tuple[float, np.ndarray]:
        """What a rule adds everywhere, and in the first, the second and the later octaves."""
        offset = self._weights(rule.offset.item()).item()
        if self.features is None:
            return offset, np.zeros(3)
        return offset * self.features.bias.item(), self._weights(rule.loc.item()).ravel()

    def _box_predictor(self, index: int, filters: list[int]) -> np.ndarray | None:
        predictors = getattr(self.struct, "bboxpred", np.empty(0)).ravel()
        if index >= len(predictors) or predictors[index].size == 0:
            return None
        stored = predictors[index].item()
        rows = np.array([getattr(stored, side).ravel() for side in ("x1", "y1", "x2", "y2")], float)
        if rows.shape[1] != 2 * len(filters) + 1:
            raise InputError(f"bboxpred has {rows.shape[1]} weights for {len(filters)} filters")
        # The stored pairs of weights follow the filters' numbers; ours follow the rule.
        ranks = np.argsort(np.argsort(filters))
        return rows[:, [*np.column_stack([2 * ranks, 2 * ranks + 1]).ravel(), -1]]
