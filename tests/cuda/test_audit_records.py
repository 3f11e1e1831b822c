"""Recording through a CUPTI in software, and reading real cubins back. No GPU is needed."""

import ctypes
import importlib.util
import json
import shutil
import struct
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest

import matrixcore as mc
from matrixcore._table.devices import architecture_of
from matrixcore.backend import Kernel
from matrixcore_backends.cuda import audit, disassembly, nvrtc
from matrixcore_backends.cuda.audit import cupti, kernel_code
from matrixcore_backends.cuda.audit.kernel_code import Reading
from matrixcore_backends.cuda.audit.symbols import demangled
from matrixcore_backends.cuda.audit.verdicts import verdict
from tests.cuda.test_audit import MISLEADING

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="audits run on Linux")
SEPARATE = r"""
__device__ __noinline__ double square(double x) {
  double d[2] = {};
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%2}, {%0, %1};"
               : "+d"(d[0]), "+d"(d[1]) : "d"(x));
  return d[0];
}
extern "C" __global__ void caller(double* x) { x[threadIdx.x] = square(x[threadIdx.x]); }
extern "C" __global__ void bystander(double* x) { x[threadIdx.x] = 1; }
"""


def cubin_of(source, device="A100", *flags):
    arch = architecture_of(mc.device(device))
    if lacking := nvrtc.missing(arch.name):
        pytest.skip(lacking)
    return nvrtc.build(Kernel("audited", source), arch, *flags).cubin


class SoftwareCupti:
    """Calls back as CUPTI does. Its records are 160 bytes long."""

    def __init__(self):
        self.on_resource, self.launches, self.enabled = None, [], set()
        self.library = mock.Mock(
            **{f"cupti{name}.return_value": 0 for name in ("EnableCallback", "GetResultString")},
            cuptiSubscribe=self.subscribe,
            cuptiUnsubscribe=lambda _: setattr(self, "on_resource", None),
            cuptiActivityRegisterCallbacks=lambda *both: setattr(self, "on_buffer", both),
            cuptiActivityEnable=self.enabled.add,
            cuptiActivityEnableAndDump=self.enabled.add,
            cuptiActivityDisable=self.enabled.remove,
            cuptiActivityFlushAll=self.flush,
            cuptiActivityGetNextRecord=self.next_record,
        )

    def subscribe(self, subscriber, callback, user):
        if self.on_resource:
            return 39
        self.on_resource = callback
        return 0

    def load(self, module, cubin):
        code = ctypes.create_string_buffer(cubin)
        descriptor = (ctypes.c_uint64 * 3)(module, len(cubin), ctypes.addressof(code))
        resource = (ctypes.c_uint64 * 3)(0, 0, ctypes.addressof(descriptor))
        self.on_resource(None, 3, 8, ctypes.addressof(resource))

    def launch(self, name, nanoseconds, start=1000, kind=10):
        text = ctypes.create_string_buffer(name.encode())
        self.launches.append((kind, start, start + nanoseconds, text))

    def flush(self, flags):
        request, complete = self.on_buffer
        address, size = ctypes.c_void_p(), ctypes.c_size_t()
        request(address, size, ctypes.c_size_t())
        records = b"".join(
            struct.pack("I12xQQ72xP48x", *fields, ctypes.addressof(name))
            for *fields, name in self.launches
        )
        ctypes.memmove(address, records, len(records))
        complete(None, 0, address, size, len(records))

    def next_record(self, buffer, filled, reference):
        record = reference._obj
        record.value = record.value + 160 if record.value else buffer.value
        return 12 * (record.value >= buffer.value + filled.value)


@pytest.fixture
def software(monkeypatch):
    software = SoftwareCupti()
    recorder = cupti.Recorder(software.library, mock.Mock(**{"cuDeviceGetCount.return_value": 3}))
    monkeypatch.setattr(cupti, "recorder", lambda: recorder)
    return software


def test_launches_are_added_up_and_judged_by_their_code(software):
    with mc.audit() as report:
        software.load(1, cubin_of(MISLEADING))
        software.load(2, cubin_of(MISLEADING.replace("plain_copy", "newer"), "RTX 5090"))
        software.load(3, cubin_of(SEPARATE, "A100", "-rdc=true"))
        software.load(4, cubin_of(MISLEADING.replace("plain_copy", "damaged"))[:2000])
        software.load(5, b"")
        names = ["damaged", "bystander", "caller", "hmma_tensorop_gemm", "newer", "plain_copy"]
        for place, name in enumerate([*names, "plain_copy"], 1):
            software.launch(name, 1000 * place)
        software.launch("not_a_kernel", 1000, kind=26)
        software.launch("unfinished", 0, start=0)
    assert [(each.name, each.launches, each.unit, each.types) for each in report.kernels] == [
        ("plain_copy", 2, "matrix", ("f16",)),
        ("newer", 1, "matrix", ("f16",)),
        ("hmma_tensorop_gemm", 1, "ordinary", ()),
        ("caller", 1, "unknown", ()),
        ("bystander", 1, "ordinary", ()),
        ("damaged", 1, "unknown", ()),
    ]
    assert report.kernels[0].instructions == {"HMMA.1688.F32": 1}
    assert (report.seconds, report.share) == pytest.approx((28e-6, 18 / 28))
    assert report.gaps == ["CUPTI dropped or could not time 1 launches."]


def test_without_a_disassembler_nothing_is_guessed(software, monkeypatch):
    monkeypatch.setattr(disassembly, "_disassemblers", list)
    with mc.audit() as report:
        software.load(1, cubin_of(MISLEADING))
        software.launch("plain_copy", 1000)
    assert report.unknown_share == 1
    assert "nvdisasm" in report.kernels[0].hint


def test_a_second_subscriber_is_refused_and_the_first_goes_on(software):
    with mc.audit() as report:
        with pytest.raises(mc.DeviceUnavailable, match="one tool at a time"), mc.audit():
            pass
        software.launch("kernel", 1000)
    assert report.seconds == 1e-6


def test_an_error_in_the_block_frees_cupti(software):
    with pytest.raises(ZeroDivisionError), mc.audit():
        raise ZeroDivisionError
    assert (software.on_resource, software.enabled) == (None, set())


def test_a_whole_program_is_timed_only_once_cuda_starts(software, tmp_path):
    recorder = cupti.recorder()
    recorder.start(tmp_path, is_before_cuda=True)
    assert not software.enabled
    software.on_resource(None, 3, 5, None)
    software.launch("kernel", 1000)
    recorder.stop()
    (kernel,), gaps = audit.read_recording(tmp_path)
    assert (kernel.seconds, gaps) == (1e-6, ())


def test_a_failure_as_cuda_starts_is_reported(software, tmp_path):
    software.library.cuptiActivityEnable = lambda _: 15
    recorder = cupti.recorder()
    recorder.start(tmp_path, is_before_cuda=True)
    software.on_resource(None, 3, 5, None)
    recorder.stop()
    with pytest.raises(mc.DeviceUnavailable, match="CUPTI says 15"):
        audit.read_recording(tmp_path)


def test_a_killed_process_leaves_its_earlier_kernels_and_a_gap(tmp_path):
    (tmp_path / "7.log").write_text('{"kernels": {"first": [2, 500]}}\n{"kernels": {"sec')
    (tmp_path / "8.log").write_text('{"kernels": {"first": [1, 500]}}\n{"finished": true}\n')
    (kernel,), (gap,) = audit.read_recording(tmp_path)
    assert (kernel.launches, kernel.seconds) == (3, 1e-6)
    assert "killed" in gap


def test_a_process_that_has_only_opened_its_log_is_no_gap(tmp_path):
    (tmp_path / "7.log").write_text('{"kernels": {"first": [2, 500]}}\n{"finished": true}\n')
    (tmp_path / "8.log").touch()
    (kernel,), gaps = audit.read_recording(tmp_path)
    assert (kernel.launches, gaps) == (2, ())


def test_the_hook_keeps_the_programs_own_sitecustomize(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("own = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with mock.patch.object(cupti, "open_driver"):
        variables = audit.CudaAuditor().environment(tmp_path)
    program = "import sitecustomize; assert sitecustomize.own"
    subprocess.run([sys.executable, "-c", program], env=variables, check=True, capture_output=True)
    (log,) = tmp_path.glob("*.log")
    assert json.loads(log.read_text().splitlines()[-1]).keys() <= {"refused", "finished"}


def test_a_fork_that_starts_cuda_is_a_gap_and_never_waits_for_cupti(software, tmp_path):
    recorder = cupti.recorder()
    recorder.start(tmp_path, is_before_cuda=True)
    with mock.patch("os.getpid", return_value=1):
        software.on_resource(None, 3, 5, None)
        recorder.stop()
    assert software.on_resource
    assert not software.enabled
    recorder.stop()
    (gap,) = audit.read_recording(tmp_path).gaps
    assert "'spawn'" in gap


def test_code_from_before_volta_is_ordinary():
    code = kernel_code.Code(61, bytes(64))
    assert verdict([kernel_code.readings_of([code])[code]]).unit == "ordinary"


@pytest.mark.parametrize(
    ("mnemonic", "types"),
    [
        ("HMMA.884.F32.F32.STEP0", ("f16",)),
        ("HMMA.1688.F32.TF32", ("tf32",)),
        ("HGMMA.64x256x16.F32.BF16", ("bf16",)),
        ("QGMMA.64x256x32.F16.E4M3.E5M2", ("e4m3", "e5m2")),
        ("IMMA.16832.U8.S8", ("u8", "i8")),
        ("DMMA.16x8x8", ("f64",)),
        ("BMMA.168256.AND.POPC", ("b1",)),
        ("UTCHMMA", ("f16/bf16/tf32",)),
        ("HFMA2.MMA", ()),
    ],
)
def test_a_mnemonic_gives_its_types(mnemonic, types):
    found = verdict([Reading(Counter([mnemonic]))])
    assert (found.unit, found.types) == ("matrix" if types else "ordinary", types)


def test_kernels_of_one_name_must_agree():
    f16, tf32, plain = (Reading(Counter([each])) for each in ("HMMA", "HMMA.TF32", "FFMA"))
    assert verdict([f16, tf32]).types == ("f16", "tf32")
    assert verdict([f16, plain]).unit == "unknown"


@pytest.mark.parametrize(
    ("mnemonics", "hint"),
    [
        pytest.param({"FFMA": 640, "LDS": 164, "MUFU": 2, "MOV": 3522}, "tf32 is off", id="sgemm"),
        pytest.param({"FFMA": 168, "LDS": 4, "MUFU": 37, "MOV": 1199}, None, id="layer-norm"),
        pytest.param({"IMAD": 200, "LDS": 48, "MOV": 2000}, None, id="indexing"),
        pytest.param({"HMMA": 64, "LDG.E.LTC128B.U16": 256}, "unaligned", id="narrow-loads"),
        pytest.param({"HMMA": 64, "LDG.E": 2, "LDGSTS.E.LTC128B.128": 36}, None, id="wide-loads"),
        pytest.param({"HGMMA": 4, "LDG.E": 1, "UTMALDG.3D": 2}, None, id="copy-engine"),
    ],
)
def test_hints_follow_the_mix_of_instructions(mnemonics, hint):
    found = verdict([Reading(Counter(mnemonics))]).hint
    assert hint in found if hint else found is None


def test_names_are_demangled_and_shortened():
    assert demangled("_ZN2at6native6kernelILi4ENS0_3AddEEEvi") == "kernel<4, Add>(int)"
    assert demangled("_Znot_mangled") == "_Znot_mangled"


@pytest.mark.exhaustive
def test_the_layouts_and_constants_are_those_of_cuptis_headers(tmp_path):
    wheels = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations if wheels else ()
    headers = [path for root in roots for path in Path(root).glob("*/include/cupti.h")]
    if not headers or not shutil.which("nvcc"):
        pytest.skip("needs nvcc, and the headers of nvidia-cuda-cupti or nvidia-cuda-cupti-cu12")

    def last_offset(layout):
        return layout.size - 8

    facts = {
        "CUPTI_CB_DOMAIN_RESOURCE": cupti.RESOURCE_DOMAIN,
        "CUPTI_CBID_RESOURCE_CU_INIT_FINISHED": cupti.CUDA_STARTED,
        "CUPTI_CBID_RESOURCE_MODULE_LOADED": cupti.MODULE_LOADED,
        "CUPTI_CBID_RESOURCE_MODULE_PROFILED": cupti.MODULE_PROFILED,
        "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL": cupti.CONCURRENT_KERNEL,
        "CUPTI_ACTIVITY_KIND_FUNCTION": cupti.FUNCTION,
        "CUPTI_ACTIVITY_FLAG_FLUSH_FORCED": cupti.FLUSH_FORCED,
        "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED": cupti.MULTIPLE_SUBSCRIBERS,
        "offsetof(CUpti_ResourceData, resourceDescriptor)": last_offset(cupti.RESOURCE),
        "offsetof(CUpti_ModuleResourceData, pCubin)": last_offset(cupti.MODULE),
        "offsetof(Record, name)": last_offset(cupti.KERNEL_RECORD),
        "offsetof(Record, start)": cupti.KERNEL_RECORD.unpack(bytes(range(112)))[1] & 0xFF,
        "offsetof(Record, end)": cupti.KERNEL_RECORD.unpack(bytes(range(112)))[2] & 0xFF,
    }
    checks = "".join(f"static_assert({fact} == {value});\n" for fact, value in facts.items())
    for header in headers:
        is_newer = "CUpti_ActivityKernel10;" in header.with_name("cupti_activity.h").read_text()
        record = f"using Record = CUpti_ActivityKernel{10 if is_newer else 9};"
        source = tmp_path / "facts.cpp"
        source.write_text(f"#include <cupti.h>\n#include <stddef.h>\n{record}\n{checks}")
        subprocess.run(["nvcc", "-c", f"-I{header.parent}", source], cwd=tmp_path, check=True)
