"""Opens a video file's container with PyAV, and reads its header."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any, NamedTuple

from v2e.errors import FileFormatError
from v2e.io.recording_time import VideoClues
from v2e.utils.optional_imports import import_optional
from v2e.video.readers.joined_files import find_file_starts
from v2e.video.readers.transport_stream import find_stream_changes

# An allowlist, so that a playlist with a video's extension cannot make FFmpeg open other files or URLs.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,dhav,dv,h264,hevc,m4v,mjpeg,jpeg_pipe,yuv4mpegpipe"
MAX_PROBE_BYTES = 2**23
MAX_SUBTITLE_SEARCH_PACKETS = 500


class Part(NamedTuple):
    """A byte range of a file that one demuxer can read. The default is the whole file."""

    start: int = 0
    end: int = 0  # 0 is the end of the file
    format_name: str | None = None  # None is probed


WHOLE_FILE = Part()


def open_container(path: str, part: Part = WHOLE_FILE) -> Any:
    """Return a PyAV container that has a video stream in a known codec, or raise `FileFormatError`."""
    av = import_optional("av")
    options = {"protocol_whitelist": "file", "format_whitelist": CONTAINERS}
    url = f"file:{path}"
    if part != WHOLE_FILE:
        options["protocol_whitelist"] = "file,subfile"
        url = f"subfile,,start,{part.start},end,{part.end},,:{url}"
    try:
        try:
            container = av.open(url, format=part.format_name, container_options=options)
        except av.FFmpegError:
            if not path.lower().endswith((".mjpg", ".mjpeg")):
                raise
            container = av.open(url, format="mjpeg", container_options=options)  # skips multipart HTTP headers
    except av.FFmpegError as error:
        reason = str(error.strerror) if isinstance(error, OSError) else "not a video in a known format"
        if path.lower().endswith((".mp4", ".mov")) and not isinstance(error, OSError):
            reason += ", or truncated before its index was written"
        raise FileFormatError(f"Cannot read video {path}: {reason}.") from None
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        container.close()
        raise FileFormatError(f"Cannot read video {path}: it has no video stream in a known codec.")
    return container


def list_parts(path: str, format_name: str, max_bytes: int | None = None) -> list[Part]:
    """Split a file into parts. `max_bytes` limits the search in formats that must be read for it."""
    status = os.stat(path)
    return _list_parts(
        path, format_name, min(status.st_size, max_bytes or status.st_size), status.st_size, status.st_mtime_ns
    )


@lru_cache(16)
def _list_parts(path: str, format_name: str, max_bytes: int, size: int, modified_ns: int) -> list[Part]:
    if format_name == "mpegts":
        offsets = find_stream_changes(path, max_bytes)
    else:
        offsets = find_file_starts(path, format_name, max_bytes)
    if not offsets:
        return [WHOLE_FILE]
    return [Part(start, end, format_name) for start, end in pairwise([0, *offsets, 0])]


def count_video_streams(container: Any) -> int:
    """Count the video streams, without cover art and thumbnails."""
    disposition = import_optional("av").stream.Disposition
    still_flags = disposition.attached_pic | disposition.timed_thumbnails
    return sum(not stream.disposition & still_flags and stream.frames != 1 for stream in container.streams.video)


def read_header_duration(container: Any, stream: Any) -> float:
    """Return the video stream's duration according to the header, or 0. The audio may be longer."""
    if container.format.name == "avi":  # FFmpeg shortens the duration of a truncated AVI
        return float(stream.frames * stream.time_base)
    if stream.duration and container.format.name != "asf":  # ASF gives each stream the longest's duration
        return float(stream.duration * stream.time_base)
    start = float((stream.start_time or 0) * stream.time_base)
    tag = re.fullmatch(r"(\d+):(\d+):([\d.]+)", stream.metadata.get("DURATION", ""))
    if tag:
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3]) - start
    return max(0, (container.duration or 0) / 1e6 - start) if len(container.streams) == 1 else 0


def read_clues(container: Any, duration: float) -> VideoClues:
    """Collect what a container states about its recording time."""
    stream = container.streams.best("video")
    clock = None if stream.start_time is None else float(stream.start_time * stream.time_base)
    subtitle_text, subtitle_seconds = _read_first_subtitle(container)
    return VideoClues(
        container_tags=dict(container.metadata),
        stream_tags=[dict(each.metadata) for each in container.streams],
        format_name=container.format.name,
        duration=duration,
        stream_clock=clock,
        subtitle_text=subtitle_text,
        subtitle_offset=max(0, subtitle_seconds - (clock or 0)),
    )


def _read_first_subtitle(container: Any) -> tuple[str, float]:
    """Return the first non-empty subtitle near the start, and its timestamp in seconds."""
    if container.streams.subtitles:
        with suppress(import_optional("av").FFmpegError):
            for packet in islice(container.demux(), MAX_SUBTITLE_SEARCH_PACKETS):
                if packet.stream.type == "subtitle" and packet.size > 2:
                    prefix_bytes = 2 if container.format.name.startswith("mov") else 0  # the length of a mov_text
                    text = bytes(packet)[prefix_bytes:].decode(errors="replace")
                    return text, float((packet.pts or 0) * packet.time_base)
    return "", 0
