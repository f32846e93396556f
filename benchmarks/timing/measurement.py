"""Wall time and peak memory of one call. Memory is read from Linux's /proc."""

import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# A call is repeated until it reaches either limit.
_MAX_CALLS = 200
_TARGET_TOTAL_SECONDS = 1.5


@dataclass
class Measurement:
    """Time, memory and prediction error of one step.

    `peak_mb` is the peak resident memory of the process, and `added_mb` is its increase during the
    call. An `unfinished` call was terminated, so its measurements are lower bounds.
    """

    step: str
    seconds: float
    peak_mb: float = float("nan")
    added_mb: float = float("nan")
    error: float = float("nan")
    unfinished: bool = False


def read_memory_mb(field: str, pid: int | str = "self") -> float:
    """Return `field` of /proc/`pid`/status in MB, or zero if the process has exited."""
    match = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / 1024 if match else 0.0


def measure_call(step: str, call: Callable, compute_error: Callable | None = None) -> Measurement:
    """Measure the median time of `call`. `compute_error` maps its result to an error."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM, the peak resident memory.
    initial_mb = read_memory_mb("VmRSS")
    durations = []
    while len(durations) < _MAX_CALLS and sum(durations) < _TARGET_TOTAL_SECONDS:
        start = time.perf_counter()
        result = call()
        durations.append(time.perf_counter() - start)
        if len(durations) == 1:
            peak_mb = read_memory_mb("VmHWM")
    measurement = Measurement(step, statistics.median(durations), peak_mb, peak_mb - initial_mb)
    if compute_error:
        measurement.error = compute_error(result)
    return measurement
