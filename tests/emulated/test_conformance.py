import re

import pytest

from matrixcore import testing

# Layouts, batches and epilogues take one path on every emulated device, so two run them all.
IN_FULL = ("T4", "H100")
IN_BRIEF = ("V100", "GTX 1660", "RTX 4090", "MI100", "MI210", "MI300X", "gfx1100", "gfx1201")
WITH_NO_MODEL = ("gfx950", "pvc")
DEPENDS_ON_THE_UNIT = re.compile(r"(f16|f32)-f32-reproducible|.*-(agrees|random)|\D+|f32-[ik].*")


def parameters():
    for name in (*IN_FULL, *IN_BRIEF, *WITH_NO_MODEL):
        expected_warning = pytest.mark.filterwarnings("ignore::matrixcore.InexactEmulation")
        for case in testing.cases(f"emulated:{name}"):
            if name in IN_FULL or DEPENDS_ON_THE_UNIT.fullmatch(case.name):
                has_no_model = name in WITH_NO_MODEL or re.fullmatch("sparse-(?!i8).*", case.name)
                marks = [expected_warning] * bool(has_no_model)
                yield pytest.param(case, id=f"{name}-{case}", marks=marks)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", list(parameters()))
def test_conformance(case):
    case.run()
