"""The CUDA sources as the compiler gets them, and their records as NumPy dtypes."""

import re
from functools import cache
from importlib.resources import files

import numpy as np

from lowrank_dpm_cupy.constants import CONSTANTS

OPTIONS = ("--std=c++17", "--fmad=false")
"""Products and sums are fused only where a kernel says so, and elsewhere round as in NumPy."""

_FOLDER = files(__package__) / "cuda"
_NUMBERS = {"int": np.int32, "long long": np.int64, "float": np.float32, "double": np.float64}


def source(name: str, part_rows: int = 1) -> str:
    """A .cu file with its constants and headers written out, so that CuPy's cache sees them all."""
    seen = set()

    def expand(file: str) -> str:
        if file in seen:
            return ""
        seen.add(file)
        text = (_FOLDER / file).read_text(encoding="utf-8")
        return re.sub(r'^#include "(.+)"$', lambda match: expand(match[1]), text, flags=re.M)

    constants = CONSTANTS | {"PART_ROWS": part_rows}
    lines = [f"constexpr {type(v).__name__} {key} = {v};\n" for key, v in constants.items()]
    return "".join(lines) + expand(f"{name}.cu")


@cache
def record_type(name: str) -> np.dtype:
    """The dtype of a struct in tables.cuh, in which a pointer is a uint64."""
    text = re.sub(r"//.*", "", (_FOLDER / "tables.cuh").read_text(encoding="utf-8"))
    (body,) = re.findall(rf"struct {name} {{(.*?)}};", text, flags=re.S)
    fields = [
        (field, np.uint64 if kind.endswith("*") else _NUMBERS[kind])
        for kind, names in re.findall(r"\s*([\w *]+?) (\w+(?:, \w+)*);", body)
        for field in names.split(", ")
    ]
    return np.dtype(fields, align=True)


def records(name: str, count: int | tuple[int, ...], **columns: object) -> np.ndarray:
    """An array of structs with these fields, and zeros in the others."""
    table = np.zeros(count, record_type(name))
    for field, values in columns.items():
        table[field] = values
    return table


def starts(sizes: np.ndarray) -> np.ndarray:
    """Where each share begins when they follow one another in row-major order."""
    return np.cumsum(sizes).reshape(sizes.shape) - sizes


def ceil_divide(count: np.ndarray | int, size: np.ndarray | int) -> np.ndarray:
    return -np.floor_divide(np.negative(count), size)
