"""Auditing any code on NVIDIA GPUs: CUPTI says what ran, and the machine code says on what."""

import json
import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from matrixcore import AuditedKernel, DeviceUnavailable
from matrixcore.backend import Auditor, Recording
from matrixcore_backends.cuda.audit import cupti
from matrixcore_backends.cuda.audit.kernel_code import Code, code_of, readings_of
from matrixcore_backends.cuda.audit.symbols import demangled
from matrixcore_backends.cuda.audit.verdicts import verdict

_HOOK = Path(__file__).with_name("hook")
_starting = threading.Lock()


class _Process:
    """What one process logged."""

    def __init__(self, log: Path) -> None:
        self.launches: Counter[str] = Counter()
        self.nanoseconds: Counter[str] = Counter()
        self.gaps: list[str] = []
        self.refusal: str | None = None
        is_finished, untimed = False, 0
        # A process that was killed may have left half a line.
        for event in map(json.loads, log.read_text(encoding="utf-8").split("\n")[:-1]):
            for symbol, (launches, nanoseconds) in event.get("kernels", {}).items():
                self.launches[symbol] += launches
                self.nanoseconds[symbol] += nanoseconds
            untimed += event.get("untimed", 0)
            is_finished |= "finished" in event
            self.refusal = event.get("refused", self.refusal)
            if "lost" in event:
                self.gaps.append(f"Some records could not be saved: {event['lost']}.")
        cubins = sorted(log.parent.glob(f"{log.stem}-*.cubin"))
        self.code = code_of(cubins, self.launches)
        if untimed:
            self.gaps.append(f"CUPTI dropped or could not time {untimed} launches.")
        if self.refusal:
            self.gaps.append(f"A process was not audited: {self.refusal}.")
        elif not is_finished:
            self.gaps.append(
                "A process was killed, left through os._exit or is still running, so its last "
                "kernels are missing."
            )


def read_recording(folder: Path) -> Recording:
    # An empty log is of a process that loaded no kernel and is only now ending, as
    # multiprocessing's resource tracker does just after the command.
    processes = [_Process(log) for log in sorted(folder.glob("*.log")) if log.stat().st_size]
    if not processes:
        return Recording(
            (), ("Nothing was recorded: only a Python that reads PYTHONPATH can be audited.",)
        )
    if all(process.refusal for process in processes):
        raise DeviceUnavailable(f"Cannot audit: {processes[0].refusal}.")
    launches: Counter[tuple[str, frozenset[Code]]] = Counter()
    nanoseconds = launches.copy()
    for process in processes:
        for symbol, count in process.launches.items():
            kernel = symbol, frozenset(process.code.get(symbol, ()))
            launches[kernel] += count
            nanoseconds[kernel] += process.nanoseconds[symbol]
    readings = readings_of({code for _, candidates in launches for code in candidates})
    kernels = (
        AuditedKernel(
            demangled(symbol),
            count,
            nanoseconds[symbol, candidates] / 1e9,
            *verdict([readings[code] for code in sorted(candidates)]),
        )
        for (symbol, candidates), count in launches.items()
    )
    gaps = dict.fromkeys(gap for process in processes for gap in process.gaps)
    return Recording(tuple(kernels), tuple(gaps))


class CudaAuditor(Auditor):
    @contextmanager
    def recording(self, folder: Path) -> Iterator[None]:
        try:
            with _starting:
                recorder = cupti.recorder()
                recorder.start(folder)
        except cupti.CuptiError as error:
            raise DeviceUnavailable(f"Cannot audit: {error}.") from None
        try:
            yield
        finally:
            recorder.stop()

    def environment(self, folder: Path) -> Mapping[str, str]:
        try:
            cupti.open_driver()  # CUPTI itself may be only in the command's own Python
        except cupti.CuptiError as error:
            raise DeviceUnavailable(f"Cannot audit: {error}.") from None
        path = os.pathsep.join(filter(None, (str(_HOOK), os.environ.get("PYTHONPATH"))))
        return {"PYTHONPATH": path, "MATRIXCORE_AUDIT_FOLDER": str(folder)}

    def read(self, folder: Path) -> Recording:
        return read_recording(folder)
