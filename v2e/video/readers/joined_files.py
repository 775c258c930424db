"""Finds where files were concatenated, in formats whose demuxer stops at the end of the first."""

import re
from collections.abc import Callable

HEADER_BYTES = 24
CHUNK_BYTES = 2**23
FLV_HEADER_PATTERN = re.compile(rb"FLV\x01[\x00-\x07]\x00\x00\x00\x09\x00\x00\x00\x00")
EBML_HEADER_ID = b"\x1a\x45\xdf\xa3"
ASF_HEADER_ID = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
MAX_ELEMENT_COUNT = 4096  # bounds the cost of opening a fragmented MP4


def find_file_starts(path: str, format_name: str, max_bytes: int) -> list[int]:
    """Return the byte offsets at which another file starts. An FLV is searched only in about its first `max_bytes`."""
    if format_name == "flv":
        return _find_flv_headers(path, max_bytes)
    parse_element = ELEMENT_PARSERS.get(format_name)
    if parse_element is None:
        return []
    start_offsets = []
    offset = 0
    with open(path, "rb", buffering=0) as file:
        file_size = file.seek(0, 2)
        for _ in range(MAX_ELEMENT_COUNT):
            file.seek(offset)
            element_bytes, starts_file = parse_element(file.read(HEADER_BYTES).ljust(HEADER_BYTES, b"\0"))
            if starts_file and offset:
                start_offsets.append(offset)
            offset += element_bytes
            if element_bytes < 8 or offset >= file_size:
                break
    return start_offsets


def _find_flv_headers(path: str, max_bytes: int) -> list[int]:
    start_offsets: set[int] = set()
    with open(path, "rb") as file:
        for chunk_offset in range(1, max_bytes, CHUNK_BYTES):
            file.seek(chunk_offset)
            matches = FLV_HEADER_PATTERN.finditer(file.read(CHUNK_BYTES + HEADER_BYTES))
            start_offsets.update(chunk_offset + match.start() for match in matches)
    return sorted(start_offsets)


def _parse_mp4_box(header: bytes) -> tuple[int, bool]:
    size = int.from_bytes(header[:4])
    return int.from_bytes(header[8:16]) if size == 1 else size, header[4:8] == b"ftyp"


def _parse_riff_chunk(header: bytes) -> tuple[int, bool]:
    size = int.from_bytes(header[4:8], "little")
    is_riff = header.startswith(b"RIFF")
    return 8 + size + size % 2 if is_riff else 0, is_riff and header[8:12] == b"AVI "


def _parse_ebml_element(header: bytes) -> tuple[int, bool]:
    size_bytes = 9 - header[4].bit_length()
    size = int.from_bytes(header[4 : 4 + size_bytes]) % 2 ** (7 * size_bytes)
    return 4 + size_bytes + size, header.startswith(EBML_HEADER_ID)


def _parse_asf_object(header: bytes) -> tuple[int, bool]:
    return int.from_bytes(header[16:24], "little"), header.startswith(ASF_HEADER_ID)


# Each returns the size of a top-level element, and whether it is the first of a file.
ELEMENT_PARSERS: dict[str, Callable[[bytes], tuple[int, bool]]] = {
    "mov": _parse_mp4_box,
    "avi": _parse_riff_chunk,
    "matroska": _parse_ebml_element,
    "asf": _parse_asf_object,
}
