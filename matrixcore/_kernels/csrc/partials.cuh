// One thread's run of neighbouring sums in the workspace, for the kernels that finish them.
#include "epilogue.cuh"

struct PartialRun {
  bool exists;
  int column, row, inner, outer;

  DEVICE explicit PartialRun(const Params& params) {
    u32 index = block_index() * kThreads + thread_index();
    exists = index < params.count;
    column = take_remainder(index, params.groups) * kGroup;
    row = take_remainder(index, params.rows);
    inner = take_remainder(index, params.inner), outer = index;
  }

  DEVICE const char* first_part(const Params& params) const {
    return matrix_at(params.parts, outer, inner) + row * params.parts.row +
           i64(column) * sizeof(Accumulator);
  }

  // Its place in a result of so many columns.
  DEVICE Run within(int columns) const {
    return {row, column, false, (1u << smaller(kGroup, columns - column)) - 1};
  }
};
