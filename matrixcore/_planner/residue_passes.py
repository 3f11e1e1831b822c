"""Pricing f64 through int8."""

from matrixcore._gemm.machine import machine_of
from matrixcore._gemm.problem import Problem
from matrixcore._gemm.residue_product import as_residues
from matrixcore._gemm.residues import MODULI
from matrixcore._planner.constants import FITTED
from matrixcore._table.devices import Device

_PASSES = 4


def seconds_via_int8(device: Device, problem: Problem, gemm_seconds: float) -> float:
    """Where the guard rejects nothing. The passes are taken to move bytes as a repack does."""
    if problem.is_empty:
        return 0
    product, moved = as_residues(problem), 0
    for _, share, (has_new_rows, has_new_columns), _ in product.rounds():
        values = (share.m * has_new_rows + share.n * has_new_columns) * share.k
        results = share.m * share.n
        moved += share.count * (values * (2 * 8 + len(MODULI)) + results * (4 * len(MODULI) + 8))
    each_round = gemm_seconds + _PASSES * FITTED.further_launch_microseconds / 1e6
    rate = machine_of(device).bytes_per_second * FITTED.repack_efficiency
    return product.round_count * each_round + moved / rate
