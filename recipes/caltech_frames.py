"""Copy the frames of the Caltech benchmark out of its `.seq` videos, into the folder `images`.

python -m recipes.caltech_frames data-USA
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from lowrank_dpm.datasets.formats.caltech import FRAME_STEP, frame_name

_HEADER_BYTES, _SIZE_BYTES = 1024, 4
_JPEG_START = b"\xff\xd8\xff\xe0"


def frames_of(video: bytes) -> Iterator[bytes]:
    """Each frame is its size, a JPEG file, and a time stamp whose length differs between files."""
    at = _HEADER_BYTES
    while (start := video.find(_JPEG_START, at)) >= 0:
        size = int.from_bytes(video[start - _SIZE_BYTES : start], "little") - _SIZE_BYTES
        at = start + max(size, 1)
        yield video[start:at]


def extract(root: Path) -> None:
    (root / "images").mkdir(exist_ok=True)
    for video in sorted(root.glob("**/set??/*.seq")):
        for number, frame in enumerate(frames_of(video.read_bytes())):
            if (number + 1) % FRAME_STEP == 0:
                (root / "images" / frame_name(video, number)).write_bytes(frame)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the folder with the videos and `annotations`")
    extract(parser.parse_args().root)
