"""The manual's example plugin, built as a wheel and found through its entry point."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.documented import DOCS, code_blocks

EXAMPLE = DOCS / "examples" / "plugin"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    pytest.importorskip("setuptools", "70.1", reason="building the example needs setuptools")
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(EXAMPLE, folder / "source")
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def python(site, *arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *sys.path])}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=site, env=environment, capture_output=True, text=True)


def run_suite(site, *options):
    shutil.copy(EXAMPLE / "test_abacus.py", site)
    return python(site, "-m", "pytest", "-q", "--tb=line", "test_abacus.py", *options)


def test_it_passes_the_conformance_suite(installed):
    done = run_suite(installed)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 100


@pytest.mark.parametrize(
    ("right", "wrong", "case"),
    [
        ("range(problem.k)", "range(problem.k // 4 * 4)", "f16-f32-ragged"),
        ("range(problem.k)", "range(problem.k)[:: 1 if problem.m > 1 else -1]", "reproducible"),
        ("sums, inputs)", "sums, inputs._replace(beta=1))", "i8-i32-c-bias"),
    ],
    ids=["drops the tail of K", "order depends on M", "ignores beta"],
)
def test_the_suite_catches_a_fault(installed, tmp_path, right, wrong, case):
    site = shutil.copytree(installed, tmp_path / "site", ignore=shutil.ignore_patterns("*.pyc"))
    module = site / "matrixcore_abacus.py"
    assert right in module.read_text()
    module.write_text(module.read_text().replace(right, wrong))
    done = run_suite(site, "-x", "-k", case)
    assert done.returncode == pytest.ExitCode.TESTS_FAILED, done.stdout + done.stderr
    assert re.search("elements (are wrong|differ)", done.stdout)


def test_the_manual_matches_it(installed):
    usage, suite = code_blocks("plugins.md", "python")
    done = python(installed, "-c", usage)
    assert done.returncode == 0, done.stderr
    assert suite == (EXAMPLE / "test_abacus.py").read_text()
    assert code_blocks("plugins.md", "toml")[0] in (EXAMPLE / "pyproject.toml").read_text()
