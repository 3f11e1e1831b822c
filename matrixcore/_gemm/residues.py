"""The arithmetic of f64 through int8, which is Ozaki scheme II.

Each line (a row of A, or a column of B) is scaled by a power of two and rounded to integers, so
that no sum reaches half the product of the moduli. One int8 GEMM for each modulus gives the sums'
residues, and the Chinese remainder theorem gives the sums. Only the first rounding loses much.

The guard keeps a result only if that loss is provably within f64's own bound, `K * 2**-53` of the
sum of the terms' magnitudes. A quarter of it goes to the values of each operand that were rounded
finely, a quarter to those that were missed, and the rest covers the reconstruction.
"""

import math

MODULI = (256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199, 197)
PRODUCT = math.prod(MODULI)
MOST_DEPTH = 2**14  # of K at once, so that an int32 sum times a limb leaves room in 64 bits
LIMB_BITS, LIMBS = 30, 4
MULTIPLES_PER_TOP_LIMB = 2 ** (LIMB_BITS * (LIMBS - 1)) / PRODUCT

# A scaled line's squared norm is under `2**NORM_BITS / NORM_FACTOR`. The margin covers the bits
# that are left out of the norm, the rounding, and the error in the multiple of PRODUCT to subtract.
NORM_BITS = (PRODUCT // 2).bit_length() - 1
NORM_FACTOR = 2**NORM_BITS / (PRODUCT / 2 * (1 - 2**-10))
MOST_EXPONENT = 508  # so that two lines' scales have a normal product
LEAST_BOUND = 64.0  # of a line's magnitudes, beside which their rounding is nothing

# A thread takes GROUP values of each SPAN, in pairs that lie `2 * SPAN // GROUP` apart, so that a
# warp's loads are contiguous. It stores their residues side by side, as A and B agree to.
SPAN, GROUP = 128, 16


def centred(value: int, modulus: int) -> int:
    return (value + modulus // 2) % modulus - modulus // 2


WEIGHTS = tuple(centred(PRODUCT // p * pow(PRODUCT // p, -1, p), PRODUCT) for p in MODULI)


def limbs_of(value: int) -> list[int]:
    """Lowest first. Only the last has a sign."""
    *low, top = (value >> LIMB_BITS * i for i in range(LIMBS))
    return [*(each % 2**LIMB_BITS for each in low), top]


def least_per_loss(k: int) -> float:
    """What the terms' magnitudes must add up to, for each unit that meets a missed value."""
    return 2.0**54 / max(k, 1)


def missed_below(k: int) -> float:
    """From it, a scaled value is rounded within a quarter of the bound. Its low word is zero."""
    return math.ceil(2**20 / max(k, 1)) * 2.0**34


def large_from(k: int) -> float:
    """A power of two that nine in ten of a normally distributed line's scaled values reach.

    Two lines that have more than K such values between them must have some at the same places,
    which bounds the sum of their terms' magnitudes from below.
    """
    return 2.0 ** (NORM_BITS // 2 - 4 - k.bit_length() // 2)
