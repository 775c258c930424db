"""Runs each variant of a benchmark in a new process, and measures its time and its peak memory (Linux only)."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

# The timed call. If it returns a string, that is printed as a note.
Workload = Callable[[], object]
# Takes a temporary directory that all cases share, does the untimed setup, and returns the workload.
Setup = Callable[[Path], Workload]


class Case(NamedTuple):
    name: str
    variants: dict[str, Setup]  # by label; the times of the others are reported relative to the first
    repeat_count: int = 3
    warm_up: bool = True
    is_slow: bool = False  # a slow case runs only if it is selected by name
    scaling_pair: tuple[Setup, Setup] | None = None  # v2e's variant at one size, and at ten times that size


class Measurement(NamedTuple):
    seconds: float  # the median of the repeats
    extra_mib: float  # the peak resident memory, minus that after the setup
    note: str


def measure_variant(setup: Setup, case: Case, work_directory: Path) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_measure_in_process, setup, case.repeat_count, case.warm_up, work_directory).result()


def read_memory_mib(field: str = "VmRSS") -> float:
    """Return a `field` of /proc/self/status: VmRSS is the current resident memory, and VmHWM its peak."""
    match = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert match is not None
    return int(match[1]) / 1024


def _measure_in_process(setup: Setup, repeat_count: int, warm_up: bool, work_directory: Path) -> Measurement:
    workload = setup(work_directory)
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM, to exclude the setup's peak
    initial_mib = read_memory_mib()
    durations = []
    for _ in range(warm_up + repeat_count):
        start = time.perf_counter()
        result = workload()
        durations.append(time.perf_counter() - start)
        note = result if isinstance(result, str) else ""
        del result  # so that it does not count toward the next repeat's peak
    return Measurement(median(durations[warm_up:]), read_memory_mib("VmHWM") - initial_mib, note)
