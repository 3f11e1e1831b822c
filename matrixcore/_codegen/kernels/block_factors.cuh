// Where the scale of one line of A or B lies, for a stage of K.
#include "strided.cuh"
#include "tiling.cuh"

// Null if the operand has no scale. Lines past the edge get the last one's.
template <class Factors>
DEVICE const char* factors_of_line(const Factors& factors, const Work& work, int line, int lines) {
  if (!factors.values.data) return nullptr;
  return matrix_at(factors.values, work.outer, work.inner) +
         quotient(smaller(line, lines - 1), factors.lines) * factors.values.row;
}

template <class Factors> DEVICE i64 factor_offset(const Factors& factors, int stage) {
  return quotient(stage, factors.stages) * factors.values.column;
}
