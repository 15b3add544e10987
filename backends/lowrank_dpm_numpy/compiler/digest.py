"""A digest of the code that a kernel is compiled from."""

import hashlib
import marshal
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

_IMPORT = re.compile(rb"^(?:from|import) (lowrank_dpm[^(\n]*(?:\([^)]*)?)", re.MULTILINE)
_NAME = re.compile(r"[\w.]+")
# Later versions also record which objects are shared, which differs from process to process.
_MARSHAL_VERSION = 2


@cache
def source_digest(module: str) -> str:
    """Covers a module and those of ours that it imports, whose code and constants it may use."""
    found = [module]
    for name in found:
        found += sorted(_read(name)[1].difference(found))
    return hashlib.sha256(b"".join(_read(name)[0] for name in found)).hexdigest()


def source_file(module: str) -> Path | None:
    """None in a frozen application or an archive."""
    file = Path(sys.modules[module].__file__ or "")
    return file if file.suffix == ".py" and file.is_file() else None


@cache
def _read(module: str) -> tuple[bytes, set[str]]:
    """The digest of the module's source, or else of its bytecode; and the modules it imports."""
    if file := source_file(module):
        content = file.read_bytes()
        names = _NAME.findall(b" ".join(_IMPORT.findall(content)).decode())
    else:
        loader: Any = sys.modules[module].__loader__
        code = loader.get_code(module)
        content, names = marshal.dumps(code, _MARSHAL_VERSION), code.co_names
    ours = [name for name in names if name.startswith("lowrank_dpm")]
    ours += [f"{package}.{name}" for package in ours for name in names]
    # The top packages hold no code for kernels, and lead to every other module.
    imported = {name for name in ours if "." in name and name in sys.modules}
    return hashlib.sha256(content).digest(), imported
