"""Splits an MPEG-TS where its video PID or codec changes, since one FFmpeg demuxer cannot follow such a change."""

import re
from collections.abc import Iterator
from zlib import crc32

PACKET_BYTES = 188
CHUNK_BYTES = 2**23
MAX_SECTION_BYTES = 260
MAX_TABLE_DISTANCE = 4 * PACKET_BYTES  # from a PAT to the PMT that a muxer writes together with it
SECTION_START_PATTERN = re.compile(rb"\x00[\x00\x02]\xb0")  # the pointer field, and a PAT's or PMT's first bytes
PACKET_START_PATTERN = re.compile(rb"(?s:.*)(\x47[\x40-\x7f](?s:.)[\x10-\x1f\x30-\x3f])")  # the last in a range
VIDEO_STREAM_TYPES = frozenset((0x01, 0x02, 0x10, 0x1B, 0x24, 0x33, 0x42, 0xEA))
BIT_REVERSAL_TABLE = bytes(int(f"{value:08b}"[::-1], 2) for value in range(256))


def find_stream_changes(path: str, max_bytes: int) -> list[int]:
    """Return the byte offsets, in about the first `max_bytes`, at which the first program gets other video streams."""
    change_offsets = []
    pat_offset = 0
    program_number = None
    current_streams = None
    for offset, section in _read_sections(path, max_bytes):
        if section[0] == 0:
            pat_offset = offset
            numbers = (section[start : start + 2] for start in range(8, len(section) - 4, 4))
            program_number = min(filter(any, numbers), default=None)  # number 0 is the network table
        elif section[3:5] == program_number and (streams := _parse_video_streams(section)):
            if current_streams is not None and not current_streams <= streams:
                change_offsets.append(pat_offset if offset - pat_offset <= MAX_TABLE_DISTANCE else offset)
                current_streams = None
            current_streams = current_streams or streams
    return change_offsets


def _read_sections(path: str, max_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Yield each PAT and PMT section that has a valid checksum, with the byte offset of its packet."""
    with open(path, "rb") as file:
        for chunk_offset in range(0, max_bytes, CHUNK_BYTES):
            margin = min(chunk_offset, PACKET_BYTES)
            file.seek(chunk_offset - margin)
            chunk = file.read(margin + CHUNK_BYTES + MAX_SECTION_BYTES)
            for match in SECTION_START_PATTERN.finditer(chunk, margin, margin + CHUNK_BYTES + 2):
                start = match.start() + 1
                section = chunk[start : start + 3 + int.from_bytes(chunk[start + 2 : start + 3])]
                header = PACKET_START_PATTERN.match(chunk, max(0, start - PACKET_BYTES), start)
                # CRC-32/MPEG-2 is zlib's CRC with the bit order reversed.
                if header and len(section) >= 16 and crc32(section.translate(BIT_REVERSAL_TABLE)) == 0xFFFFFFFF:
                    yield chunk_offset - margin + header.start(1), section


def _parse_video_streams(pmt: bytes) -> set[tuple[int, int]]:
    """Return the stream type and PID of each video stream in a PMT section."""
    streams = set()
    start = 12 + (int.from_bytes(pmt[10:12]) & 0xFFF)
    while start + 5 <= len(pmt) - 4:
        if pmt[start] in VIDEO_STREAM_TYPES:
            streams.add((pmt[start], int.from_bytes(pmt[start + 1 : start + 3]) & 0x1FFF))
        start += 5 + (int.from_bytes(pmt[start + 3 : start + 5]) & 0xFFF)
    return streams
