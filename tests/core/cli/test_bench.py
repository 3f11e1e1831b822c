import json
from pathlib import Path

import pytest

from matrixcore import _cli
from matrixcore._cli import bench as bench_command
from matrixcore._errors import InvalidValue
from matrixcore._tools.bench.results import Results
from matrixcore._tools.bench.suite import SUITES, TARGETS
from matrixcore_backends.cpu import ReferenceRuntime

STORED = Path(__file__).parents[3] / "benchmarks" / "results" / "main-h200.json"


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


WRONG = [None, "1", True, -1, 0, 10**400, float("nan"), [], [None], {"a\nb": None}]


@pytest.mark.parametrize("part", [None, "measurements", "overheads"])
def test_a_wrong_field_is_shown_or_refused_in_one_line(capsys, tmp_path, part):
    stored, file = json.loads(STORED.read_bytes()), tmp_path / "run.json"
    stored |= {key: stored[key][:1] for key in ("measurements", "overheads")}
    holder, refused, messages = stored[part][0] if part else stored, [], []
    for key, right in list(holder.items()):
        for wrong in WRONG:
            holder[key] = wrong
            file.write_text(json.dumps(stored))
            try:
                bench_command._print(Results.read(file, checked=True))
            except InvalidValue as error:
                refused.append((key, wrong))
                messages.append(str(error))
        holder[key] = right
    assert all((key, [None]) in refused for key in holder)
    assert not any("\n" in each for each in messages)


def test_a_null_time_is_one_line_and_exit_code_2(capsys, tmp_path):
    stored = json.loads(STORED.read_bytes())
    stored["measurements"][3]["seconds"] = None
    (tmp_path / "run.json").write_text(json.dumps(stored))
    code, out, error = bench(capsys, "--show", tmp_path / "run.json")
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert "measurements[3].seconds is null, not a number" in error
