"""Reads a file's video packets, and shifts their timestamps so that they continue across resets and joined files."""

import os
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, dropwhile, pairwise
from typing import Any, NamedTuple, Self

from v2e.errors import FileFormatError
from v2e.utils.optional_imports import import_optional
from v2e.video.readers.container import Part, count_video_streams, list_parts, open_container

# These have a header with the duration, and timestamps that identify a frame.
INDEXED_FORMATS = ("mov", "matroska", "avi", "asf", "mxf", "dv", "yuv4mpegpipe")
RAW_FORMATS = ("h264", "hevc", "mjpeg", "jpeg_pipe", "m4v", "mpegvideo")
MPEG_FORMATS = ("mpegts", "mpeg")  # their clock has an arbitrary origin, and wraps around
DEFAULT_FPS = 25
MAX_RAW_FPS = 240  # a higher rate in a raw stream's header is the encoder's clock rate
MAX_JITTER_SECONDS = 0.5  # a larger backward step is a clock reset
MAX_PAUSE_SECONDS = 1800  # a larger forward step in `MPEG_FORMATS` is a clock reset


@dataclass(frozen=True)
class StreamTiming:
    """How to interpret the timestamps of a video stream."""

    format_name: str
    time_base: float  # seconds per tick
    frame_ticks: float  # the nominal duration of a frame

    @classmethod
    def from_container(cls, container: Any) -> Self:
        stream = container.streams.best("video")
        format_name = container.format.name.split(",")[0]
        rate = stream.guessed_rate
        if format_name in ("h264", "hevc"):  # guessed_rate may be the field rate
            rate = stream.codec_context.framerate
            rate = rate if rate and float(rate) <= MAX_RAW_FPS else None
        time_base = float(stream.time_base)
        return cls(format_name, time_base, 1 / float(rate or DEFAULT_FPS) / time_base)

    def with_time_base(self, time_base: float) -> Self:
        return replace(self, time_base=time_base, frame_ticks=self.frame_ticks * self.time_base / time_base)

    @property
    def uses_dts(self) -> bool:
        """Whether the container stores no presentation timestamps."""
        return self.format_name in ("avi", "asf")

    def get_timestamp(self, packet_or_image: Any) -> int | None:
        """Return the presentation time in ticks."""
        timestamp: int | None = packet_or_image.dts if self.uses_dts else packet_or_image.pts
        return timestamp

    def get_duration(self, packet_or_image: Any) -> float:
        """Return the duration in ticks, or `frame_ticks` if it is missing or implausible."""
        ticks: int = packet_or_image.duration or 0
        return ticks if ticks * self.time_base * MAX_RAW_FPS >= 1 else self.frame_ticks


class KeyFrame(NamedTuple):
    timestamp: int  # shifted
    part: Part
    byte_offset: int  # in `part`
    dts: int  # as stored
    shift: int


class Timeline(NamedTuple):
    key_frames: list[KeyFrame]  # at most one per second
    end_ticks: float  # the shifted end of the last frame
    packet_count: int


class Demuxer:
    """One pass over a file. The attributes describe the packets that have been read."""

    def __init__(self, path: str, timing: StreamTiming) -> None:
        self.av = import_optional("av")
        self.path = path
        self.timing = timing
        self.boundaries: list[int] = []  # the shifted timestamps at which a new clock or part starts
        self.error_count = 0
        self.skipped_stream_count = 0
        self.shift = 0
        self.end_ticks = 0.0

    def read_parts(self, parts: list[Part]) -> Generator[tuple[Part, Any, Iterator[Any]]]:
        """Yield each part with its video stream and packets, which are valid until the next item."""
        for part in parts:
            try:
                container = open_container(self.path, part)
            except FileFormatError:
                if len(parts) == 1 and not part.start:
                    raise
                self.error_count += 1
                continue
            with container:
                self.skipped_stream_count = max(self.skipped_stream_count, count_video_streams(container) - 1)
                stream = container.streams.best("video")
                yield part, stream, self._shift_packets(stream, self._demux(container))

    def read_from_timestamp(self, timestamp: int) -> Generator[tuple[Part, Any, Iterator[Any]]]:
        """Like `read_parts`, from the key frame that the container's index gives for `timestamp`."""
        with open_container(self.path) as container:
            stream = container.streams.best("video")
            self.skipped_stream_count = count_video_streams(container) - 1
            try:
                container.seek(timestamp, stream=stream)
            except (self.av.FFmpegError, OverflowError):
                return
            yield Part(), stream, self._shift_packets(stream, self._demux(container))

    def read_from_key_frame(self, key_frame: KeyFrame) -> Generator[tuple[Part, Any, Iterator[Any]]]:
        """Like `read_parts`, from `key_frame`. Timestamps may repeat, so its byte offset identifies it."""
        for should_seek in (True, False):
            with open_container(self.path, key_frame.part) as container:
                stream = container.streams.best("video")
                if should_seek:
                    with suppress(self.av.FFmpegError, OverflowError):
                        seconds = key_frame.dts * self.timing.time_base - 1
                        container.seek(round(seconds / float(stream.time_base)), stream=stream)
                packets = dropwhile(lambda packet: (packet.pos or 0) < key_frame.byte_offset, self._demux(container))
                packet = next(packets, None)
                if packet is None or (packet.pos, packet.dts) != (key_frame.byte_offset, key_frame.dts):
                    continue
                self.shift = key_frame.shift
                self.skipped_stream_count = count_video_streams(container) - 1
                yield key_frame.part, stream, self._shift_packets(stream, chain([packet], packets))
            parts = list_parts(self.path, self.timing.format_name)
            yield from self.read_parts([part for part in parts if part.start > key_frame.part.start])
            return

    def _demux(self, container: Any) -> Iterator[Any]:
        stream = container.streams.best("video")
        scale = float(stream.time_base) / self.timing.time_base  # joined files may have different time bases
        try:
            for packet in container.demux(stream):
                if packet.size:
                    if scale != 1:
                        packet.pts, packet.dts, packet.duration = (
                            ticks and round(ticks * scale) for ticks in (packet.pts, packet.dts, packet.duration)
                        )
                    yield packet
        except self.av.InvalidDataError:  # the container itself ends here
            self.error_count += 1

    def _shift_packets(self, stream: Any, packets: Iterator[Any]) -> Iterator[Any]:
        """Shift the timestamps of one part's packets in place."""
        timing = self.timing
        delay_ticks = 0  # a frame gets the dts of the packet at which the decoder returns it
        if timing.uses_dts:
            delay_seconds = stream.codec_context.reorder_depth / float(stream.guessed_rate or DEFAULT_FPS)
            delay_ticks = round(delay_seconds / timing.time_base)
        starts_later_part = self.end_ticks != 0
        last_dts = None  # as stored
        for packet, next_packet in pairwise(chain(packets, [None])):
            assert packet is not None
            timestamp = timing.get_timestamp(packet)
            if timestamp is None:
                self.end_ticks += timing.get_duration(packet)
                _shift_packet(packet, self.shift)
                yield packet
                continue
            timestamp += delay_ticks
            correction = 0
            is_reset = False
            if starts_later_part:
                is_reset = self._is_reset(timestamp + self.shift - round(self.end_ticks), is_key_frame=True)
            elif packet.dts is not None and last_dts is not None:
                if self._is_outlier(packet, next_packet, last_dts):
                    correction = last_dts + round(timing.frame_ticks) - packet.dts
                else:
                    is_reset = self._is_reset(packet.dts - last_dts, packet.is_keyframe)
            if is_reset:
                self.shift = round(self.end_ticks) - timestamp
            if is_reset or starts_later_part:
                self.boundaries.append(timestamp + self.shift)
            starts_later_part = False
            if packet.dts is not None:
                last_dts = packet.dts + correction
            self.end_ticks = max(self.end_ticks, timestamp + self.shift + correction + timing.get_duration(packet))
            _shift_packet(packet, self.shift + correction)
            yield packet

    def _is_reset(self, step_ticks: int, is_key_frame: bool) -> bool:
        step_seconds = step_ticks * self.timing.time_base
        if step_seconds < 0:
            return is_key_frame or step_seconds < -MAX_JITTER_SECONDS
        return step_seconds > MAX_PAUSE_SECONDS and self.timing.format_name in MPEG_FORMATS

    def _is_outlier(self, packet: Any, next_packet: Any, last_dts: int) -> bool:
        """Return whether only this packet's timestamp is corrupt, since the next one continues the clock."""
        max_ticks = MAX_JITTER_SECONDS / self.timing.time_base + 2 * self.timing.frame_ticks
        if abs(packet.dts - last_dts) <= 2 * max_ticks or next_packet is None or next_packet.dts is None:
            return False
        return bool(0 < next_packet.dts - last_dts <= max_ticks)


def _shift_packet(packet: Any, ticks: int) -> None:
    if ticks:
        packet.pts = None if packet.pts is None else packet.pts + ticks
        packet.dts = None if packet.dts is None else packet.dts + ticks


def read_timeline(path: str, timing: StreamTiming) -> Timeline:
    """Demux the whole file without decoding it. The result is cached until the file changes."""
    status = os.stat(path)
    return _read_timeline(path, timing, status.st_size, status.st_mtime_ns)


@lru_cache(16)
def _read_timeline(path: str, timing: StreamTiming, size: int, modified_ns: int) -> Timeline:
    demuxer = Demuxer(path, timing)
    key_frames: list[KeyFrame] = []
    packet_count = 0
    for part, _, packets in demuxer.read_parts(list_parts(path, timing.format_name)):
        for packet in packets:
            packet_count += 1
            timestamp = timing.get_timestamp(packet)
            if not packet.is_keyframe or timestamp is None or packet.dts is None or packet.pos is None:
                continue
            if not key_frames or (timestamp - key_frames[-1].timestamp) * timing.time_base >= 1:
                key_frames.append(KeyFrame(timestamp, part, packet.pos, packet.dts - demuxer.shift, demuxer.shift))
    return Timeline(key_frames, demuxer.end_ticks, packet_count)
