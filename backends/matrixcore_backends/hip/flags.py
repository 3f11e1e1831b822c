"""The options that both compilers get."""

# Version 5 of the code object loads on every supported ROCm. Kernels read memory as other types
# than wrote it, and the source alone decides where rounding happens.
FLAGS = (
    "-std=c++17",
    "-O3",
    "-mcode-object-version=5",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
)
# Hoisting the constants of every number format, or of the epilogue, out of these kernels' loops
# would spill scalar registers.
_OWN_FLAGS = dict.fromkeys(("mc_convert", "mc_patch"), ("-mllvm", "-disable-machine-licm"))


def flags_for(kernel_name: str) -> tuple[str, ...]:
    return FLAGS + _OWN_FLAGS.get(kernel_name, ())
