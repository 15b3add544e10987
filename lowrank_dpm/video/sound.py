"""Carrying a video's sound over to a copy."""

from collections import deque
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

_AAC_RATE = 48_000


class Sound:
    """The sound tracks of a `Video`, which fill with packets as its frames are read."""

    def __init__(self, streams: Iterable[Any], start: float) -> None:
        self.streams = [
            each for each in streams if each.codec_context and each.codec_context.channels
        ]
        self.start, self.packets = start, deque[Any]()


class SoundEncoder:
    """Encodes every track as AAC, which any player of MP4 has."""

    def __init__(self, av: Any, container: Any, sound: Sound) -> None:
        self._av, self._container, self._sound = av, container, sound
        self._tracks = {
            source.index: container.add_stream(
                "aac", _AAC_RATE, layout="mono" if source.codec_context.channels == 1 else "stereo"
            )
            for source in sound.streams
        }
        self._resamplers: dict[tuple[object, ...], Any] = {}
        self._ends = dict.fromkeys(self._tracks, 0)

    def catch_up(self) -> None:
        """Encode what has been read since the last call."""
        while self._sound.packets:
            packet = self._sound.packets.popleft()
            try:
                frames = packet.decode()
            except self._av.InvalidDataError:
                continue  # As in a player, a broken packet is a moment of silence.
            for frame in frames:
                self._encode(packet.stream.index, frame)

    def finish(self) -> None:
        self.catch_up()
        for track in self._tracks.values():
            self._container.mux(track.encode(None))

    def _encode(self, index: int, frame: Any) -> None:
        track, kind = self._tracks[index], (index, frame.rate, frame.layout.name, frame.format.name)
        if kind not in self._resamplers:
            self._resamplers[kind] = self._av.AudioResampler(
                track.codec_context.format, track.codec_context.layout, _AAC_RATE
            )
        # A track keeps its delay and its gaps, but where its clock starts again, it goes on.
        stated = round(((frame.time or 0) - self._sound.start) * _AAC_RATE)
        if stated > self._ends[index] + _AAC_RATE // 50:
            self._ends[index] = stated
        frame.pts = None
        for piece in self._resamplers[kind].resample(frame):
            piece.pts, piece.time_base = self._ends[index], Fraction(1, _AAC_RATE)
            self._ends[index] += piece.samples
            self._container.mux(track.encode(piece))
