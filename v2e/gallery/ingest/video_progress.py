"""Reports the progress of video scans: as a bar on a terminal, and otherwise as periodic log lines."""

import logging
import sys
from collections.abc import Sequence
from time import monotonic

from tqdm import tqdm

from v2e.gallery.storage.video_record import VideoRecord
from v2e.utils.timestamps import format_video_offset

logger = logging.getLogger(__name__)
LOG_INTERVAL_SECONDS = 20


class VideoProgress:
    """Reads the progress from `records`, which the scans update in place."""

    def __init__(self, records: Sequence[VideoRecord], is_enabled: bool) -> None:
        self._records = records
        self._is_enabled = is_enabled
        self._bar = tqdm(total=1, bar_format="|{bar:20}| {desc}", leave=False, disable=None if is_enabled else True)
        self._started_at = monotonic()
        self._initial_seconds_read = self._sum_seconds_read()
        self._elapsed_at_last_log = -LOG_INTERVAL_SECONDS

    def update(self) -> None:
        seconds_read = self._sum_seconds_read()
        total_seconds = self._sum_durations()
        elapsed = monotonic() - self._started_at
        text = f"Read {format_video_offset(seconds_read)} of video"
        if total_seconds > seconds_read > self._initial_seconds_read:
            remaining = (total_seconds - seconds_read) * elapsed / (seconds_read - self._initial_seconds_read)
            text = (
                f"Read {format_video_offset(seconds_read)} of {format_video_offset(total_seconds)} "
                f"({seconds_read / total_seconds:.0%}), ETA {format_video_offset(remaining)}"
            )
        self._bar.n = seconds_read / max(total_seconds, 1e-9)
        self._bar.set_description_str(text)
        is_log_due = elapsed - self._elapsed_at_last_log >= LOG_INTERVAL_SECONDS
        if self._is_enabled and not sys.stderr.isatty() and is_log_due and total_seconds > seconds_read:
            logger.info(text)
            self._elapsed_at_last_log = int(elapsed)

    def close(self) -> None:
        self._bar.close()

    def _sum_seconds_read(self) -> float:
        return sum(record.seconds_read for record in self._records)

    def _sum_durations(self) -> float:
        """A video's declared duration may be wrong, so the time that was read overrides it."""
        return sum(
            record.seconds_read if record.is_finished else max(record.duration, record.seconds_read)
            for record in self._records
        )
