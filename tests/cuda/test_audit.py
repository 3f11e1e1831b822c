"""Audits on a GPU. test_audit_records.py has what needs none."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import matrixcore as mc
from tests.cuda.audit_cases import CASES
from tests.processes import environment

MISLEADING = r"""
extern "C" __global__ void hmma_tensorop_gemm(float* d) { d[threadIdx.x] += 1; }
extern "C" __global__ void plain_copy(float* d) {
  const unsigned x = threadIdx.x;
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %4}, {%4}, {%0, %1, %2, %3};"
               : "+f"(d[4 * x]), "+f"(d[4 * x + 1]), "+f"(d[4 * x + 2]), "+f"(d[4 * x + 3])
               : "r"(x));
}
"""
JOB = """
import multiprocessing, sys
def work():
    import cupy
    cupy.arange(9) + 1
if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
"""


@pytest.fixture
def launchers(cupy):
    """A kernel without matrix instructions and one with, whose names say the opposite."""
    module, d = cupy.RawModule(code=MISLEADING), cupy.zeros(128, np.float32)
    kernels = map(module.get_function, ("hmma_tensorop_gemm", "plain_copy"))
    return [lambda kernel=kernel: kernel((1,), (32,), (d,)) for kernel in kernels]


def seen(report):
    return {each.name: (each.unit, each.launches) for each in report.kernels}


def test_the_code_decides_and_not_the_name(launchers):
    ordinary, matrix = launchers
    with mc.audit() as report:
        ordinary(), ordinary(), matrix()
    assert seen(report) == {"hmma_tensorop_gemm": ("ordinary", 2), "plain_copy": ("matrix", 1)}
    assert not report.gaps


def test_only_the_block_counts_however_often_a_kernel_ran_before(launchers):
    for count in (1, 2, 3):
        launchers[1]()
        with mc.audit() as report:
            for _ in range(count):
                launchers[1]()
        assert seen(report) == {"plain_copy": ("matrix", count)}


def test_every_thread_is_recorded_over_many_buffers(launchers):
    with mc.audit() as report, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: [launchers[1]() for _ in range(3000)], range(4)))
    assert seen(report) == {"plain_copy": ("matrix", 12000)}


def test_a_graphs_replays_count_and_its_capture_does_not(cupy, launchers):
    with mc.audit() as report, cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        launchers[1]()
        graph = stream.end_capture()
        graph.launch(), graph.launch()
    assert seen(report) == {"plain_copy": ("matrix", 2)}


@pytest.mark.xfail(reason="CUPTI does not hand over every module of such a graph")
def test_every_kernel_of_a_graph_from_before_the_block_is_read(hopper):
    torch = pytest.importorskip("torch")
    a, graph = torch.ones(512, 512, dtype=torch.bfloat16, device="cuda"), torch.cuda.CUDAGraph()
    (a @ a).relu()
    with torch.cuda.graph(graph):
        (a @ a).relu()
    graph.replay()
    with mc.audit() as report:
        graph.replay()
    assert {each.unit for each in report.kernels} == {"matrix", "ordinary"}


def test_a_second_audit_is_refused_and_the_first_goes_on(launchers):
    with mc.audit() as report:
        with pytest.raises(mc.DeviceUnavailable, match="one tool at a time"), mc.audit():
            pass
        launchers[1]()
    assert report.share == 1


def test_our_own_product_passes(cupy):
    a = cupy.ones((512, 512), np.float16)
    with mc.audit() as report:
        mc.mma(a, a)
    report.require_matrix_unit(0.9)
    assert report.kernels[0].types == ("f16",)


@pytest.mark.parametrize(
    ("case", "types", "hint"),
    [
        ("f32", (), "tf32 is off"),
        ("tf32", ("tf32",), None),
        ("bf16", ("bf16",), None),
        ("convolution", ("f16",), None),
        ("cupy-int8", (), "integer product"),
        ("unaligned", ("f16",), "unaligned"),
    ],
)
def test_libraries_are_told_apart_after_they_have_warmed_up(hopper, case, types, hint):
    pytest.importorskip("cupy" if case.startswith("cupy") else "torch")
    run = CASES[case]()
    run()
    with mc.audit() as report:
        run()
    longest = report.kernels[0]
    assert (longest.unit, longest.types) == ("matrix" if types else "ordinary", types)
    assert hint in longest.hint if hint else longest.hint is None
    assert report.unknown_share == 0


def audited_job(folder, start_method):
    """The command's exit code and its report."""
    (folder / "job.py").write_text(JOB)
    words = ["audit", "--json", "--min-share", "0.5", "--", sys.executable, "job.py", start_method]
    done = subprocess.run(
        [sys.executable, "-m", "matrixcore", *words],
        cwd=folder,
        env=environment(),
        capture_output=True,
        text=True,
        timeout=40,
    )
    return done.returncode, json.loads(done.stdout)


def test_the_command_fails_a_job_whose_worker_stays_off_the_unit(cupy, tmp_path):
    code, report = audited_job(tmp_path, "spawn")
    assert (code, report["exit_code"], report["gaps"]) == (1, 0, [])
    assert {each["unit"] for each in report["kernels"]} == {"ordinary"}


def test_a_forked_worker_finishes_and_is_reported_as_a_gap(cupy, tmp_path):
    code, report = audited_job(tmp_path, "fork")
    assert (code, report["exit_code"], report["kernels"]) == (1, 0, [])
    (gap,) = report["gaps"]
    assert "'spawn'" in gap
