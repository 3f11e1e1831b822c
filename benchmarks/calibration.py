"""What the scripts that calibrate the cost model share: timing recipes, and fitting constants."""

from dataclasses import asdict, astuple
from statistics import median

import numpy as np

from matrixcore._tools.bench.sweeps import key_of
from matrixcore.backend import Addresses

RESTRAINT = 0.05  # keeps a constant that the times barely constrain near where it started


def predicted(option):
    return option.priced[0].estimate.seconds


def microseconds(each, options, device, turns, graph_seconds, with_peer=False):
    """The median time of each of a product's decisions, by its recipe's key."""
    import torch

    from matrixcore._tools.bench.graphs import in_turns
    from matrixcore._tools.bench.torch_rig import TorchRig

    size = max(option.schedule.workspace_bytes for option in options)
    workspace = torch.empty(size, dtype=torch.uint8, device=device.spec)

    def caller(program):
        return lambda x: program(
            Addresses(x.a.data_ptr(), x.b.data_ptr(), 0, x.out.data_ptr()),
            *(workspace.data_ptr(), 1, 0, torch.cuda.current_stream().cuda_stream),
        )

    rig = TorchRig(device, each)
    calls = {"cuBLAS": rig.theirs} if with_peer else {}
    calls |= {key_of(option.recipe): caller(option.load()) for option in options}
    expected = min(map(predicted, options))
    times = in_turns(list(calls.values()), rig.sets, turns, expected, graph_seconds=graph_seconds)
    return {key: round(median(x) * 1e6, 2) for key, x in zip(calls, times, strict=True)}


def print_fit(fitted, residuals, outlier, restraint=RESTRAINT):
    """Prints the constants like `fitted` that make `residuals(constants)` least. Residuals beyond
    `outlier` count for less. It needs SciPy."""
    from scipy.optimize import least_squares

    start, names = np.log(astuple(fitted)), list(asdict(fitted))
    # Left free, a fit trades a faster memory than there is against the orders of the norms.
    least = [np.log(1.5) if name.endswith("overlap") else -np.inf for name in names]
    most = [np.log(0.96) if name.endswith("efficiency") else np.inf for name in names]

    def loss(logs):
        constants = type(fitted)(*np.exp(logs).tolist())
        return np.concatenate([residuals(constants), restraint * (logs - start)])

    found = least_squares(
        loss, start, bounds=(least, most), loss="soft_l1", f_scale=outlier, max_nfev=15
    )
    for name, value in zip(names, np.exp(found.x), strict=True):
        print(f"{name} = {float(f'{value:.3g}'):g}")
