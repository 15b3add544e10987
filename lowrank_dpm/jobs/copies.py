"""The folders of drawings, blurred copies and crops."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, cached_property, partial
from pathlib import Path

from PIL import Image

from lowrank_dpm.boxes import Detections
from lowrank_dpm.drawing import draw_counts, draw_detections
from lowrank_dpm.images import Frame, ImageSource
from lowrank_dpm.images.writing import copy_suffix, save_image, write_frames
from lowrank_dpm.jobs.crops import crop_detections
from lowrank_dpm.jobs.files.checks import with_folder
from lowrank_dpm.jobs.files.folders import FRAMES, OutputFolder, Owner, Run
from lowrank_dpm.jobs.files.marks import Kind, Mark, copies_by_source, read_mark
from lowrank_dpm.jobs.hiding import AddFrame, FoundInFrame, blurring_frames
from lowrank_dpm.jobs.sources import Source
from lowrank_dpm.support.files import name_key, short_digest, shortened
from lowrank_dpm.video import Video, write_video

# What some system refuses or obeys in a name, and the names of Windows's devices.
_UNSAFE = re.compile(
    r'(?i)[\0-\x1f\x7f\ud800-\udfff/\\:*?"<>|%]|^[. ~-]|[. ]$'
    r"|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))."
)
_CROP_ENDING = re.compile(r"-\d+\.(jpg|png)$")


class ImageOutput(OutputFolder):
    """An output whose files carry a mark: by default, a changed copy of each source."""

    kind: Kind

    def add_image(self, source: Source, found: Detections) -> None:
        path = with_folder(self.folder / self.names[source])
        save_image(self._changed(source.path, found), path, self._mark(source))

    @contextmanager
    def frames(self, source: Source, video: Video | None) -> Iterator[FoundInFrame]:
        """For a video, or with None for the pages of a document. With no frame, no file is made."""
        sound = video.keep_sound() if video and self.is_published else None

        @cache
        def opened() -> Callable[..., None]:
            path, mark = with_folder(self.folder / self.names[source]), self._mark(source)
            if video is None:
                return stack.enter_context(write_frames(path, mark, source.pages))
            write = partial(write_video, threads=self.run.threads, recording=source.is_endless)
            return stack.enter_context(write(path, video.rate, comment=mark, sound=sound))

        def add(image: Image.Image, seconds: float) -> None:
            return opened()(image) if video is None else opened()(image, seconds)

        with ExitStack() as stack, self._changing(source, add) as change_and_add:
            yield change_and_add

    def subfolders(self) -> set[Path]:
        """Each folder that may get a file."""
        return {self.folder / name.parent for name in self.names.values()}

    def _changed(self, image: ImageSource, found: Detections) -> Image.Image:
        raise NotImplementedError

    def _changing(self, source: Source, add: AddFrame) -> AbstractContextManager[FoundInFrame]:
        return nullcontext(
            lambda frame, found: add(self._changed(frame.original, found), frame.time or 0.0)
        )

    def _mark(self, source: Source) -> str:
        return str(Mark(self.kind, self.digest(source), len(self.names[source].parts) - 1))

    def _suffix(self, source: Source) -> str:
        return ".mp4" if source.is_video else copy_suffix(source.path)

    def _owner(self, path: Path, source: Source) -> Owner:
        mark = read_mark(path)
        if mark is None or mark.kind != self.kind:
            return Owner.NOT_OURS
        return self._by_digest(mark.source, source)


class Drawings(ImageOutput):
    kind, plural = Kind.DRAWINGS, "drawings"

    def _changed(self, image: ImageSource, found: Detections) -> Image.Image:
        return draw_detections(image, found, parts=self.run.parts)

    def _changing(self, source: Source, add: AddFrame) -> AbstractContextManager[FoundInFrame]:
        if (tracker := self.run.trackers.get(source)) is None:
            return super()._changing(source, add)
        return super()._changing(source, lambda image, at: add(draw_counts(image, tracker), at))


class BlurredCopies(ImageOutput):
    kind, plural, is_published = Kind.BLURRED_COPIES, "blurred copies", True

    def _changed(self, image: ImageSource, found: Detections) -> Image.Image:
        return self.run.blur(image, found.boxes)

    def _changing(self, source: Source, add: AddFrame) -> AbstractContextManager[FoundInFrame]:
        return blurring_frames(add, self.run.blur)

    def _names_elsewhere(self, source: Source, name: Path) -> Iterator[Path]:
        """A mended copy must replace the one that missed a face, in whichever subfolder that is."""
        for path in self._earlier.get(self.digest(source), ()):
            if path.name == name.name:
                yield path.relative_to(self.folder)

    @cached_property
    def _earlier(self) -> dict[str, list[Path]]:
        return copies_by_source(self.folder)


class Crops(ImageOutput):
    """`LABEL/NAME-1.jpg` for an image's best detection, and `LABEL/NAME.frames/FRAME-1.jpg`.

    The number of a tracked object's crop is its identity.
    """

    kind, plural, room = Kind.CROPS, "crops", len("-1000000")

    def __init__(self, folder: Path, run: Run) -> None:
        self._folders, self._existing = dict[str, Path](), defaultdict[str, list[Path]](list)
        spellings = {name_key(path): path.name for path in folder.glob("*")}
        for label in run.labels:
            name = folder_name(label)
            # Where case does not count, "Car" and "car" would be one folder.
            if spellings.setdefault(name_key(folder / name), name) != name:
                name = folder_name(f"{label}~{short_digest(label.encode(errors='replace'))}")
            self._folders[label] = folder / name
            # How many crops will come is not known yet, so every file of such a name counts.
            for path in (folder / name).rglob("*-[0-9]*.*"):
                inner = path.relative_to(folder / name)
                still = inner.with_name(_CROP_ENDING.sub(".jpg", path.name))
                owner = inner.parent if inner.parent.suffix == FRAMES else still
                self._existing[name_key(owner)] += [path] if still != inner else []
        super().__init__(folder, run)

    def add_image(self, source: Source, found: Detections) -> None:
        self._save(source, self.names[source].with_suffix(""), source.path, found)

    @contextmanager
    def frames(self, source: Source, video: Video | None) -> Iterator[FoundInFrame]:
        def add(frame: Frame, found: Detections) -> None:
            self._save(source, self.names[source] / f"{frame.number:06}", frame.original, found)

        yield add

    def subfolders(self) -> set[Path]:
        below = {name.parent for name in self.names.values()}
        return {own / each for own in self._folders.values() for each in below}

    def _save(self, source: Source, stem: Path, image: ImageSource, found: Detections) -> None:
        crops = crop_detections(image, found) if len(found) else []
        numbers = range(1, len(found) + 1) if found.track_ids is None else found.track_ids
        for number, crop, label in zip(numbers, crops, found.labels, strict=True):
            name = f"{stem}-{number}{'.png' if crop.mode == 'RGBA' else '.jpg'}"
            save_image(crop, with_folder(self._folders[label] / name), self._mark(source))

    def _suffix(self, source: Source) -> str:
        return FRAMES if source.has_frames else ".jpg"

    def _files(self, name: Path) -> list[Path]:
        return self._existing.get(name_key(name), [])


def folder_name(label: str) -> str:
    """The label as the name of one folder, with what would mean something else written as %2F."""
    return shortened(_UNSAFE.sub(lambda unsafe: f"%{ord(unsafe[0]):02X}", label)) or "%"
