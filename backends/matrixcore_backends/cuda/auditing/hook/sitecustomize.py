"""Starts recording in each Python of an audited command, which has this folder on its path."""

from __future__ import annotations

import atexit
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

_HERE = Path(__file__).parent


def _run(spec: importlib.machinery.ModuleSpec | None) -> ModuleType | None:
    if spec is None or spec.loader is None:
        return None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _stop_at_exit(stop: Callable[[], None], folder: Path) -> None:
    first_process = os.getpid()

    def finish() -> None:
        # A fork has a log only if it started CUDA itself. Any other lacks CUPTI's thread.
        if os.getpid() == first_process or (folder / f"{os.getpid()}.log").exists():
            stop()

    def finish_worker_too() -> None:
        # multiprocessing's forks leave through os._exit, after its own finalizers alone.
        if util := sys.modules.get("multiprocessing.util"):
            util.register_after_fork(finish, lambda _: util.Finalize(None, finish, exitpriority=0))

    atexit.register(finish)
    os.register_at_fork(after_in_child=finish_worker_too)


def _record(folder: Path) -> None:
    path = _HERE.parent / "cupti.py"
    cupti = _run(importlib.util.spec_from_file_location("_matrixcore_cupti", path))
    assert cupti
    try:
        cupti.recorder().start(folder, is_before_cuda=True)
    except cupti.CuptiError as error:
        print(f"matrixcore cannot audit this process: {error}.", file=sys.stderr)
        (folder / f"{os.getpid()}.log").write_text(f"{json.dumps({'refused': str(error)})}\n")
    else:
        _stop_at_exit(cupti.recorder().stop, folder)


if __name__ == "sitecustomize":
    if _folder := os.environ.get("MATRIXCORE_AUDIT_FOLDER"):
        _record(Path(_folder))
    # This file hides any other of its name, which must still run.
    _run(
        importlib.machinery.PathFinder.find_spec(
            __name__, [p for p in sys.path if Path(p) != _HERE]
        )
    )
