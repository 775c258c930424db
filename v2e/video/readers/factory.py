"""Recognizes and opens video sources."""

import os

from v2e.errors import InvalidArgumentError
from v2e.video.readers.base import VideoSource
from v2e.video.readers.frame_directory import SEQUENCE_INFO_FILE, FrameDirectory
from v2e.video.readers.video_file import VideoFile

VIDEO_EXTENSIONS = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob"),
    *(".flv", ".wmv", ".asf", ".ogv", ".mxf", ".dav", ".dv", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg"),
    *(".mjpg", ".y4m"),
)


def is_video_file(path: str) -> bool:
    return path.lower().endswith(VIDEO_EXTENSIONS) and not os.path.isdir(path)


def is_mot_sequence(path: str) -> bool:
    return os.path.isfile(os.path.join(path, SEQUENCE_INFO_FILE))


def get_video_name(path: str) -> str:
    """Return the base name of `path`, without a video extension."""
    name = os.path.basename(path)
    return os.path.splitext(name)[0] if name.lower().endswith(VIDEO_EXTENSIONS) else name


def open_video(path: str, fps: float | None = None, rotation: int = 0) -> VideoSource:
    """Open a video file or a directory of frames.

    Args:
        path: a video file, a MOT sequence, or a directory of images.
        fps: the true frame rate, which overrides the one that the source states.
        rotation: the clockwise degrees by which to rotate each frame, after the file's own display matrix.

    Returns:
        The source, with its first frame decoded.

    Raises:
        FileFormatError: if the video, its first frame or its seqinfo.ini cannot be read.
        NotFoundError: if a directory has no frames.
        InvalidArgumentError: if a directory has no frame rate and `fps` is None, or `rotation` is not a multiple of 90.
    """
    if rotation % 90:
        raise InvalidArgumentError(f"`rotation` must be a multiple of 90 degrees, got {rotation}.")
    source_type = FrameDirectory if os.path.isdir(path) else VideoFile
    return source_type(path, fps, int(rotation) % 360)
