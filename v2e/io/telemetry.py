"""Reads the clock in a drone's subtitles, which DJI writes to a .SRT sidecar or to a subtitle track."""

import os
import re
from contextlib import suppress
from datetime import datetime, timedelta

SIDECAR_EXTENSIONS = (".SRT", ".srt", ".Srt")
MAX_SIDECAR_CHARACTERS = 2**16  # the first cues suffice, and a sidecar has one for each frame
CUE_OR_CLOCK_PATTERN = re.compile(
    r"(?P<cue>\d+:\d\d:\d\d[,.]\d+) *-->"
    r"|(?<!\d)(?P<clock>20\d\d[-./]\d\d?[-./]\d\d?[ T]+\d\d?:\d\d?:\d\d?)(?:[,.:](?P<milliseconds>\d{3}))?",
    re.A,
)


def read_sidecar(video_path: str) -> str:
    """Return the first cues of the .SRT file beside `video_path`, or "" if there is no readable one."""
    stem = os.path.splitext(video_path)[0]
    for path in filter(os.path.isfile, (stem + extension for extension in SIDECAR_EXTENSIONS)):
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_SIDECAR_CHARACTERS)
    return ""


def parse_telemetry_start(text: str, cue_offset_seconds: float = 0) -> datetime | None:
    """Return the naive local time of the video's first frame: the first clock in `text`, minus its cue's offset.

    `cue_offset_seconds` applies if `text` has no cue timings, like a packet of a subtitle track.
    """
    for match in CUE_OR_CLOCK_PATTERN.finditer(text):
        with suppress(ValueError, OverflowError):  # a corrupt cue
            if match["cue"]:
                hours, minutes, seconds = map(float, match["cue"].replace(",", ".").split(":"))
                cue_offset_seconds = hours * 3600 + minutes * 60 + seconds
                continue
            year, month, day, hour, minute, second = map(int, re.findall(r"\d+", match["clock"]))
            clock = datetime(year, month, day, hour, minute, second, 1000 * int(match["milliseconds"] or 0))
            return clock - timedelta(seconds=cue_offset_seconds)
    return None
