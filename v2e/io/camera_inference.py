"""Infers an image's or a video's camera from its directories, its file name or a CSV header."""

import os
import re
from collections.abc import Iterable
from pathlib import PurePath

from v2e.io.path_times import FRIGATE_PATH_PATTERN, find_time_in_stem, get_stem, parse_path_time

FILE_NAME_CAMERA_PATTERN = re.compile(r"(?:^|[_-])c(?:am)?(\d+)(?=[_.s-])", re.I | re.A)
AGREID_CAMERA_PATTERN = re.compile(r"P\d+T\d+A\d+C(\d+)F\d+\.", re.A)
CAMERA_DIRECTORY_PATTERN = re.compile(r"c(?:am(?:era)?)?[ _-]?(\d+|[a-z])", re.I | re.A)
CAMERA_COLUMN_PATTERN = re.compile(r"cam(era)?_?(id|name|no|nr|num|number|index|idx|label)?")
SEPARATORS = " _-.,@~"
# A file name that a device numbers, by the label of that kind of device.
DEVICE_NAME_PATTERNS = {
    "DJI_T": re.compile(r"DJI_\d{4}.*_T", re.I),  # the thermal sensor records at the same time as the others
    "DJI": re.compile(r"DJI_\d{4}.*", re.I),
    "GoPro": re.compile(r"G(?:OPR|[HXLSP]\d\d)\d{4}(?!\d).*", re.I),
    "IMG": re.compile(r"IMG_E?\d{4}"),
    "Sony": re.compile(r"C\d{4}"),
}
# These name a kind of file, a device or a recorder's channel. Cameras in other directories have the same names.
GENERIC_NAME_PATTERN = re.compile(
    r"video|clip|movie|rec|record|recording|output|segment|seg|chunk|capture|file|vdo|event|img1", re.I
)
RELATIVE_NAME_PATTERN = re.compile(
    r"VID|IMG|MVI|MOV|PXL|DSC[FN]?|hiv|Rec[MS]\w\w|N?[FRI]|(?:[NDX]VR_)?(?:ch(?:annel)?[ _-]?|[AD])?\d+", re.I
)
REOLINK_PREFIX_PATTERN = re.compile(r"Rec[MS]\w\w")
SEQUENCE_SUFFIX_PATTERN = re.compile(
    r"(?:(?:^|[ _.-])(?:part|seg|segment|chunk|clip)[ _-]?\d+|(?<!\d)(?:0\d{2,}|\d{4,}))$", re.I
)
UNDATED_TIME_PATTERN = re.compile(r"(?:^|[ _-])(?:[0-5]\d(?:[-.:][0-5]\d){1,2}(?:\.\d{3})?|[0-2]\dh(?:[0-5]\d)?)$")
NUMBERED_CAMERA_PATTERN = re.compile(r"(?<![a-z])(?:c|cam|camera|ch|channel|view)[ _-]?\d+$", re.I)
COPY_SUFFIX_PATTERN = re.compile(r"(?: ?\(\d+\)| - Copy| copy(?: \d+)?)+$")
# Differs between one camera's files: Dahua's flags, Frigate's event ID, WhatsApp's counter, and the stream's quality.
RECORDER_FIELD_PATTERN = re.compile(r"\[[^\]]*\]|^-[a-z\d]{6}$|-WA\d+|_(?:main|sub|extra\d?)(?=_|$)")
AXIS_SUFFIX_PATTERN = re.compile(r"_[\dA-F]{4}_([\dA-F]{12})")  # a recording's ID, and the camera's serial number
VARIABLE_TOKEN_PATTERN = re.compile(r"(?=.*\d)[\dA-F]{4,}|[\da-f]{7,}|[\dT:]+Z?|[ap]m|to|TS|(?:part|seg)\d*")
# A directory that a recorder creates below a camera's, or that groups a camera's files by time.
STRUCTURAL_DIRECTORY_PATTERN = re.compile(
    r"(?:20\d\d|\d\d?[-_.]\d\d?[-_.]20\d\d)[\d_. T-]*|day[ _-]?\d+|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|DCIM|[1-9]\d\d(?:MEDIA|GOPRO|APPLE|ANDRO|CANON|MSDCF|_PANA)|DJI_\d{3}|PRIVATE|AVCHD|BDMV|STREAM|M4ROOT|dav"
    r"|videos?|clips?|rec|records?|recordings?|Mp4Record|exports?|archive|footage",
    re.I,
)
# Three digits below a date, as in Dahua's layout. ZoneMinder's event number is repeated in the file name.
CHANNEL_DIRECTORY_PATTERN = re.compile(r"/20\d\d[-_./]?\d\d[-_./]?\d\d/(\d{3})/(?!\1-)")
NUMBER_BELOW_DATE_PATTERN = re.compile(r"/20\d\d[-_./]?\d\d[-_./]?\d\d/(\d\d?)/[^/]+$")
USER_DIRECTORY_NAMES = ("Desktop", "Documents", "Downloads", "Movies", "Videos")  # their parent is a user's name


def is_camera_directory(directory_name: str) -> bool:
    """Return whether `directory_name` is a camera's, such as c3, cam_a or "Camera 3"."""
    return CAMERA_DIRECTORY_PATTERN.fullmatch(directory_name) is not None


def infer_camera_from_names(directory_names: Iterable[str], file_name: str) -> str | None:
    """Return a gallery's camera name: the first camera directory, such as "cam3", or else "c3" for 0001_c3_1.jpg."""
    if directory_name := next(filter(is_camera_directory, directory_names), None):
        return directory_name
    match = FILE_NAME_CAMERA_PATTERN.search(file_name) or AGREID_CAMERA_PATTERN.match(file_name)
    return f"c{int(match[1])}" if match else None


def infer_camera_from_path(path: str) -> str | None:
    """Apply `infer_camera_from_names` to the parent directory and the file name of `path`."""
    directory, file_name = os.path.split(path)
    return infer_camera_from_names([os.path.basename(directory)], file_name)


def infer_video_camera(path: str) -> str:
    """Return the camera of the video, or the directory of frames, at the absolute `path`.

    That is its name without the parts that differ between one camera's files: gate for gate_20260531_143000.mp4. If
    the remainder does not identify a camera, the directory does: north for north/0001.mp4, and north-ch01 for
    north/ch01_20260531143000.mp4.
    """
    path = os.fsencode(path).decode(errors="replace")
    posix_path = PurePath(path).as_posix()
    if match := FRIGATE_PATH_PATTERN.search(posix_path):
        return match["camera"]
    directory_name = _find_camera_directory(path)
    stem = get_stem(path)
    device = next((name for name, pattern in DEVICE_NAME_PATTERNS.items() if pattern.fullmatch(stem)), None)
    if is_camera_directory(os.path.basename(os.path.dirname(path))):
        return directory_name
    label = device or _remove_variable_fields(path)
    camera = None if device else infer_camera_from_names([], os.path.basename(path))
    if camera and (label == stem or not re.search(r"[^\W\d_]{2}", FILE_NAME_CAMERA_PATTERN.sub("", f"{label}."))):
        return camera
    if GENERIC_NAME_PATTERN.fullmatch(label):
        label = ""
    label = label or _find_channel_directory(posix_path)
    if device or not label or (label != stem and RELATIVE_NAME_PATTERN.fullmatch(label)):
        if is_camera_directory(directory_name):
            return directory_name
        return "-".join(filter(None, (directory_name, label))) or os.path.basename(os.path.dirname(path)) or stem
    return label


def _remove_variable_fields(path: str) -> str:
    """Return the stem of `path` without its times, sequence number and recorder's flags."""
    stem = get_stem(path)
    match = find_time_in_stem(path)
    if match is None or match.start == match.end:
        label = UNDATED_TIME_PATTERN.sub("", COPY_SUFFIX_PATTERN.sub("", stem))
        if not NUMBERED_CAMERA_PATTERN.search(label):
            label = SEQUENCE_SUFFIX_PATTERN.sub("", label)
        if generic_match := re.fullmatch(r"\d+[_-](\w+)", label):  # ZoneMinder's 123-video.mp4
            label = "" if GENERIC_NAME_PATTERN.fullmatch(generic_match[1]) else label
        return label if label == stem else label.strip(SEPARATORS)
    prefix = RECORDER_FIELD_PATTERN.sub("", stem[: match.start]).strip(SEPARATORS)
    prefix = re.sub(r"^\d\dM\d\dS$", "", prefix)  # Xiaomi's minute and second
    suffix = RECORDER_FIELD_PATTERN.sub("", COPY_SUFFIX_PATTERN.sub("", stem[match.end :]))
    suffix = re.sub(r"(?<=\d{3})([FRI])$", r"_\1", suffix)  # a dashcam's counter and lens
    if REOLINK_PREFIX_PATTERN.fullmatch(prefix):  # the end time, flags and size follow, in hexadecimal
        return prefix
    if axis_match := AXIS_SUFFIX_PATTERN.fullmatch(suffix):
        return axis_match[1]
    if channel_match := re.fullmatch(r"[_-](\d\d?)", suffix):
        return prefix or channel_match[1]
    # A number is part of the name only after a word, as in door_2.
    tokens: list[str] = []
    follows_word = False
    for separator, token in re.findall(r"([ _.,@~-]?)([^ _.,@~-]+)", suffix):
        is_word = not VARIABLE_TOKEN_PATTERN.fullmatch(token)
        if is_word or (follows_word and len(token) <= 3 and token.isdecimal()):
            tokens.append(separator + token)
        follows_word = is_word
    return "".join([prefix, *tokens]).strip(SEPARATORS)


def _find_channel_directory(posix_path: str) -> str:
    """Return the numbered directory below the date if it is a channel, or "" if it is absent or may be the hour."""
    if match := CHANNEL_DIRECTORY_PATTERN.search(posix_path):
        return match[1]
    match = NUMBER_BELOW_DATE_PATTERN.search(posix_path)
    path_time = parse_path_time(posix_path)
    if match and path_time and path_time.time.tzinfo is None and path_time.time.hour != int(match[1]):
        return match[1]
    return ""


def _find_camera_directory(path: str) -> str:
    """Return the name of the nearest directory above `path` that is not a date or part of a recorder's layout."""
    names = PurePath(path).parent.parts[1:]
    is_below_date = False
    camera_name = ""
    for name in names:
        is_structural = STRUCTURAL_DIRECTORY_PATTERN.fullmatch(name) is not None
        if name in USER_DIRECTORY_NAMES:
            camera_name = ""
        elif not is_structural and not (is_below_date and name.isdecimal()):
            camera_name = name
        is_below_date = is_below_date or (is_structural and name[0].isdecimal())
    return camera_name


def infer_camera_label(directory_names: Iterable[str], file_name: str) -> str | None:
    """Return a dataset's camera label: "3" for 0001_c3_1.jpg, or else for the directory cam03.

    Unlike in `infer_camera_from_names`, the file name takes precedence, and both give one label for one camera.
    """
    if match := FILE_NAME_CAMERA_PATTERN.search(file_name):
        return str(int(match[1]))
    for directory_name in directory_names:
        if match := CAMERA_DIRECTORY_PATTERN.fullmatch(directory_name):
            return match[1].lower().lstrip("0") or "0"
    return None


def find_camera_column(columns: Iterable[str]) -> str | None:
    """Return "camera" if it is in `columns`, or else the alphabetically first variant, such as "cam_id"."""
    candidates = filter(CAMERA_COLUMN_PATTERN.fullmatch, columns)
    return min(candidates, key=lambda name: (name != "camera", name), default=None)
