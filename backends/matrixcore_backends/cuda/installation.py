"""Which CUDA the installed packages are for, and so which extra fits. None of them is imported."""

import contextlib
import importlib.util
import re
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from matrixcore_backends.cuda import driver

MAJORS = (12, 13)  # of CUDA, each with an extra
OLDEST_CUPY = 14
_OLDEST_CHIP = {12: 50, 13: 75}  # the compute capability that each CUDA starts at


class _CuPy(NamedTuple):
    package: str
    version: str
    cuda: int | None  # a build from conda or from source does not say


@cache
def _cupy() -> _CuPy | None:
    for cuda in (*MAJORS, 11, None):
        package = f"cupy-cuda{cuda}x" if cuda else "cupy"
        with contextlib.suppress(metadata.PackageNotFoundError):
            return _CuPy(package, metadata.version(package), cuda)
    return None


def cupy_version() -> str | None:
    return f"{found.package} {found.version}" if (found := _cupy()) else None


def in_wheels(*patterns: str) -> list[str]:
    """The files of NVIDIA's wheels that match."""
    wheels = importlib.util.find_spec("nvidia")
    roots = map(Path, (wheels and wheels.submodule_search_locations) or ())
    return [str(path) for root in roots for each in patterns for path in sorted(root.glob(each))]


def _cuda_of_pytorch() -> int | None:
    with contextlib.suppress(OSError, ValueError):
        if (package := importlib.util.find_spec("torch")) and package.origin:
            text = Path(package.origin).with_name("version.py").read_text(encoding="utf-8")
            if found := re.search(r"^cuda\b.*= ['\"](\d+)\.", text, re.MULTILINE):
                return int(found[1])
    return None


def _has_dropped(cuda: int, arch: str) -> bool:
    return int(arch.removeprefix("sm_")) < _OLDEST_CHIP[cuda]


def advice(arch: str) -> str:
    """The extra to install for a GPU of this architecture, and why, as a phrase."""
    cupy, of_driver = _cupy(), driver.cuda_major()
    if _has_dropped(12, arch):
        return f"no extra serves {arch}, which CUDA 12 has dropped"
    if of_driver and of_driver < min(MAJORS):
        return f"the driver is for CUDA {of_driver}: upgrade it to one for CUDA 12 or later"
    # A newer driver runs an older CUDA, so the packages decide where the machine allows both.
    choices = (
        (_has_dropped(13, arch) and 12, f"CUDA 13 has dropped {arch}"),
        (of_driver == 12 and 12, "the driver is for CUDA 12"),
        (cupy and cupy.cuda, "CuPy is built for that CUDA"),
        (_cuda_of_pytorch(), "PyTorch is built for that CUDA"),
        (of_driver and min(of_driver, max(MAJORS)), "the driver runs that CUDA"),
    )
    for major, reason in choices:
        if major in MAJORS:
            # Every CuPy package fills the same folder.
            first = f"uninstall {cupy.package} and " if cupy and cupy.cuda != major else ""
            return f"{first}install matrixcore's cuda{major} extra, since {reason}"
    return "install matrixcore's cuda12 or cuda13 extra"


def missing_cupy(arch: str) -> str | None:
    """Why CuPy cannot serve a GPU of this architecture, and the remedy."""
    if importlib.util.find_spec("cupy") is None:
        return f"CuPy is not installed; {advice(arch)}"
    if (cupy := _cupy()) is None:
        return None
    if int(cupy.version.partition(".")[0]) < OLDEST_CUPY:
        return f"CuPy {cupy.version} is older than {OLDEST_CUPY}.0; {advice(arch)}"
    if cupy.cuda and cupy.cuda > (driver.cuda_major() or cupy.cuda):
        return f"{cupy.package} needs a newer driver; {advice(arch)}"
    return None
