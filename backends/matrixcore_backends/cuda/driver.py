"""The CUDA driver's library, its errors, and whether a fork has made it unusable."""

import ctypes
import os
from functools import cache

from matrixcore import DeviceError, OutOfMemory
from matrixcore_backends.cuda import query

OUT_OF_MEMORY = 2  # CUresult
_FORK_ADVICE = "start workers with 'spawn', or fork before the first GPU call"
_had_started = _is_forked = False


@cache
def driver() -> ctypes.CDLL:
    """The driver's library. It raises OSError if there is none."""
    return query.open_driver()


def cuda_release() -> tuple[int, int] | None:
    """The newest CUDA that the driver runs, if there is a driver. Asking does not start it."""
    version = ctypes.c_int()
    try:
        driver().cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return divmod(version.value // 10, 100) if version.value else None


def cuda_major() -> int | None:
    return release[0] if (release := cuda_release()) else None


def _before_fork() -> None:
    """Any library may have started CUDA, so ask the driver, if one has loaded it."""
    global _had_started
    try:
        loaded = query.open_driver(os.RTLD_NOLOAD)
    except OSError:
        return
    _had_started = loaded.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0


def _in_child() -> None:
    global _is_forked
    _is_forked |= _had_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def lost_to_fork() -> str | None:
    """Why CUDA cannot work in this process, if a fork is the reason."""
    return f"this process was forked after CUDA had started; {_FORK_ADVICE}" if _is_forked else None


def check(code: int, doing: str) -> None:
    """Raises our error for a `CUresult` other than success."""
    if code == 0:
        return
    failure = f"CUDA failed while {doing}: {query.error_text(driver(), code)}."
    if code == OUT_OF_MEMORY:
        raise OutOfMemory(f"{failure} Free some of the GPU's memory, or choose another GPU.")
    if code == query.NOT_INITIALIZED or _is_forked:
        failure += f" If this process was forked after CUDA had started, {_FORK_ADVICE}."
    raise DeviceError(failure)
