"""Video files, cameras and streams as upright RGB frames, through the `video` extra."""

from lowrank_dpm.images import Frame
from lowrank_dpm.video.reading import VIDEO_SUFFIXES, Video, VideoError
from lowrank_dpm.video.streams import Stream
from lowrank_dpm.video.writing import write_video

__all__ = ["VIDEO_SUFFIXES", "Frame", "Stream", "Video", "VideoError", "write_video"]
