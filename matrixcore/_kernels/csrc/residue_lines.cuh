// What the kernels of f64 through int8 tell each other.
#include "tensor_ref.cuh"

// Of one row of A or column of B, after scaling. The counts are of its values.
struct alignas(8) LineFacts {
  static constexpr u16 kHopeless = 0xffff;  // as `missed`, where its norm is not finite
  short exponent;  // of the power of two that it was multiplied by
  u16 missed;  // rounded by more than the tolerance
  u16 large;
  u16 bound;  // the first bits of an f64 that no magnitude exceeds
};

DEVICE double wide_power_of_two(int exponent) {
  return bit_cast<double>(u64(exponent + 1023) << 52);
}
