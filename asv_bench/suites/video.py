"""A file of 24 frames of H.264, which pans over the sample image."""

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import lowrank_dpm as dpm
from lowrank_dpm.video import Video, write_video

from .workloads import BACKENDS, image, usable_backend

_FRAMES, _SIZES = 24, ["VGA", "1080p"]


class _Clip:
    def write_clip(self, size: str) -> None:
        if not find_spec("av"):
            raise NotImplementedError("needs the video extra")
        self.folder = TemporaryDirectory()  # It is removed with the benchmark.
        self.path, first = Path(self.folder.name, "clip.mp4"), image(size)
        with write_video(self.path, _FRAMES) as add:
            for number in range(_FRAMES):
                add(np.roll(first, 3 * number, axis=1), number / _FRAMES)


class Detecting(_Clip):
    """Faces at the operating point, decoding included."""

    params = (BACKENDS, _SIZES)
    param_names = ("backend", "size")

    def setup(self, backend: str, size: str) -> None:
        self.detector = dpm.Detector("face", usable_backend(backend), threads=1)
        self.write_clip(size)
        self.detector.detect(image(size))

    def time_frames(self, backend: str, size: str) -> None:
        with Video(self.path) as video:
            for _ in self.detector.detect_frames(video):
                pass


class Files(_Clip):
    params = (_SIZES,)
    param_names = ("size",)

    def setup(self, size: str) -> None:
        self.detector = dpm.Detector("face", threads=1).for_hiding()
        self.write_clip(size)
        self.detector.detect(image(size))

    def time_decode(self, size: str) -> None:
        with Video(self.path) as video:
            for _ in video:
                pass

    def time_blur(self, size: str) -> None:
        dpm.blur_video(self.path, self.path.with_stem("blurred"), self.detector)
