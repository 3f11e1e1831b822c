import json
from pathlib import Path

import pytest

from matrixcore import _cli
from matrixcore._bench.results import Results
from matrixcore._bench.suite import SUITES, TARGETS
from matrixcore_backends.cpu import ReferenceRuntime

STORED = Path(__file__).parents[2] / "benchmarks" / "results" / "main-h100.json"


def bench(capsys, *words):
    return _cli.main(["bench", *map(str, words)]), *capsys.readouterr()


@pytest.mark.parametrize(("dtype", "peer"), [("f32", "NumPy"), ("i8", None)])
def test_own_sizes_are_timed_stored_and_shown_again(capsys, tmp_path, dtype, peer):
    words = ["33x20x50", "--dtype", dtype, "--b-layout", "col", "--batch", 2, "-d", "cpu", "--json"]
    code, out, progress = bench(capsys, *words)
    stored = json.loads(out)
    (row,) = stored["measurements"]
    assert (code, stored["format"], row["shape"], row["peer"]) == (0, 1, [33, 20, 50], peer)
    assert row["error"] < 1e-6
    assert "numpy" in stored["versions"]
    assert "[1/1]" in progress
    (tmp_path / "run.json").write_text(out)
    assert "2 of 33×20×50" in bench(capsys, "--show", tmp_path / "run.json")[1]


def test_a_wrong_result_is_never_timed(capsys, monkeypatch):
    compute = ReferenceRuntime.compute
    monkeypatch.setattr(ReferenceRuntime, "compute", lambda *given: compute(*given) * 1.001)
    code, out, error = bench(capsys, "16x16x17", "-d", "cpu")
    assert (code, out) == (2, "")
    assert "wrong result" in error


def test_format_1_opens_whole_and_fits_80_columns(capsys, monkeypatch):
    assert json.loads(json.dumps(Results.read(STORED).to_json())) == json.loads(STORED.read_bytes())
    monkeypatch.setenv("COLUMNS", "80")
    code, out, _ = bench(capsys, "--show", STORED)
    assert code == 0
    assert max(map(len, out.splitlines())) <= 80
    assert "4096×14336×4096" in out


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "Cannot read"), ("[1]", "no benchmark results"), ('{"format": 9}', "Upgrade")],
)
def test_other_files_are_refused(capsys, tmp_path, content, message):
    if content:
        (tmp_path / "run.json").write_text(content)
    code, _, error = bench(capsys, "--show", tmp_path / "run.json")
    assert code == 2
    assert message in error


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--only", "skiny"], "'skinny'"),
        (["--suite", "held"], "'held-out'"),
        (["0x4x4"], "empty"),
        (["-d", "T4"], "only described"),
        (["--only", "tiny", "--batch", 4], "--only cannot go with --batch"),
        (["8x8x8", "--suite", "held-out"], "--suite cannot go with sizes"),
        (["--show", STORED, "--only", "tiny"], "Leave out --only"),
    ],
)
def test_bad_arguments(capsys, words, message):
    code, _, error = bench(capsys, "-d", "cpu", *words)
    assert code == 2
    assert message in error


def test_the_emulators_times_do_not_pass_for_the_cards(capsys, tmp_path):
    stored = tmp_path / "run.json"
    stored.write_text(bench(capsys, "16x16x16", "--dtype", "f16", "-d", "emulated:T4", "--json")[1])
    assert "emulated on the CPU" in bench(capsys, "--show", stored)[1]
    assert _cli.main(["roofline", "--results", str(stored)]) == 2
    assert "emulator's times" in capsys.readouterr().err


def test_both_suites_cover_every_class_and_share_no_product():
    main, held_out = SUITES["main"], SUITES["held-out"]
    assert {each.group for each in main} == {each.group for each in held_out} == set(TARGETS)
    assert not {each.op.shape for each in main} & {each.op.shape for each in held_out}
