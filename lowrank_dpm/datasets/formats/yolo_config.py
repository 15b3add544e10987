"""What describes a YOLO data set: Ultralytics' YAML file, or darknet's obj.data."""

import logging
import re
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from lowrank_dpm.datasets.folders import exists, files_in, folders_in, is_file
from lowrank_dpm.datasets.locating import FileFinder, endings, is_image_name, portable
from lowrank_dpm.datasets.parsing import mentions, read_lines, read_yaml, some
from lowrank_dpm.datasets.records import Record
from lowrank_dpm.datasets.splits import SPLIT_WORDS, split_kind
from lowrank_dpm.support.errors import InputError

logger = logging.getLogger(__name__)

Places = dict[str, list[Path]]
"""For each split: folders of images, lists of images, and images."""

_YAML_SUFFIXES = (".yaml", ".yml")
_SETTING = rf"""(?im)(^|[{{,])\s{{0,8}}["']?(names|{"|".join(SPLIT_WORDS)})["']?\s*[:=]"""


class YoloConfig(NamedTuple):
    """A YAML or .data file.

    Attributes:
        file: Where it is.
        root: The path that the others start from, as stated.
        splits: For each split, the folders, lists and images that it states.
        names: The label of each class number, or the file that lists them.
        has_keypoints: Whether keypoints follow each box.
    """

    file: Path
    root: str
    splits: dict[str, list[str]]
    names: dict[int, str] | Path | None
    has_keypoints: bool

    def places(self) -> Places:
        """Those of the splits that exist."""
        folder, places = self.file.parent, {}
        for split, stated in self.splits.items():
            paths = {one: portable(self.root) / portable(one) for one in stated}
            finder, found = FileFinder(folder, split), dict[PurePath, Path | None]()
            for one, path in paths.items():
                if is_image_name(one):
                    found[path] = finder.find(str(path))
                else:
                    found[path] = _find(path, folder, split, len(next(endings(portable(one)), ())))
            if any(found.values()):
                places[split] = [place or folder / path for path, place in found.items()]
        if places and (absent := self.absent(places)):
            logger.warning("%s: leaving out the splits that do not exist: %s", self.file, absent)
        return places

    def absent(self, places: Places) -> str:
        names = [split for split in self.splits if split not in places]
        return some([f"{split} ({some(self.splits[split])})" for split in names])


def configs_at(path: Path) -> list[YoloConfig]:
    """The file `path`, or a folder's YAML files or else its .data files, that describe data."""
    for suffixes in (_YAML_SUFFIXES, (".data",)):
        given = [path] if is_file(path) and path.suffix.lower() in suffixes else []
        files = given or [file for file in files_in(path, suffixes) if mentions(file, _SETTING)]
        if configs := list(filter(None, map(_config, files))):
            return configs
    return []


def _config(file: Path) -> YoloConfig | None:
    if file.suffix.lower() in _YAML_SUFFIXES:
        document = read_yaml(file)
        pairs = list(document.items()) if isinstance(document, dict) else []
    else:
        lines = (line.partition("=") for _, line in read_lines(file))
        pairs = [(key.strip(), value.strip()) for key, _, value in lines]
    settings = {key.lower(): value for key, value in pairs if value not in ("", "null", "~")}
    # A training run's settings have the same keys, with a switch or more settings under them.
    splits = {
        key: Record(settings, file).texts(key)
        for key, value in settings.items()
        if key in SPLIT_WORDS and not isinstance(value, dict) and value not in ("true", "false")
    }
    if not splits and "names" not in settings:
        return None
    root, names = Record(settings, file).text("path"), _names(settings.get("names", []), file)
    return YoloConfig(file, root, splits, names, "kpt_shape" in settings)


def _names(names: str | list[Any] | dict[str, Any], file: Path) -> dict[int, str] | Path | None:
    if isinstance(names, str):
        if not (listing := _find(portable(names), file.parent)) and file.suffix != ".data":
            raise InputError(f"{file}: names is {names!r}, not a list such as [car, bus]")
        return listing
    numbered = Record(
        names if isinstance(names, dict) else dict(enumerate(names)), f"{file}, names"
    )
    if odd := [key for key in numbered.values if not re.fullmatch(r"\d{1,9}", str(key))]:
        raise numbered.error(f"the key {odd[0]!r} is not a class number")
    return {int(key): numbered.text(key) or str(key) for key in numbered.values} or None


def _find(stated: PurePath, folder: Path, split: str = "", least: int = 1) -> Path | None:
    """The folder or file that a config in `folder` means by a path, perhaps another machine's.

    Ever shorter ends of the path are tried, as long as they keep the split's name. Those of at
    least `least` parts are also tried from folders further down and from Ultralytics' `datasets`.
    """
    if exists(folder / stated):
        return (folder / stated).resolve() if ".." in stated.parts else folder / stated
    below = folders_in(folder)
    further = [*below, *(at for one in below for at in folders_in(one))]
    beside = [*folders_in(folder.parent, "datasets"), folder.parent]
    kind = split_kind(split)
    keeps_name = kind and kind in map(split_kind, stated.parts)
    for dropped, parts in enumerate(endings(stated)):
        if keeps_name and kind not in map(split_kind, parts):
            break
        tiers = [folder], further if len(parts) >= least else [], [] if dropped else beside
        for bases in tiers:
            found = [place for base in bases if exists(place := base.joinpath(*parts))]
            if len(found) > 1 and bases is further:
                raise InputError(f"{folder}: {stated} could be any of {some(found, 3)}; correct it")
            if found:
                return found[0]
    return None
