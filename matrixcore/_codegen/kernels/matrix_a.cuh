// The source policy for an A that is a dense matrix.
#include "operand_tile.cuh"
#include "strided.cuh"
#include "tiling.cuh"

using TileA = OperandTile<true>;

DEVICE Copy<TileA> copy_of_a(const Arguments& args, const Work& work, int k, int k_end) {
  return Copy<TileA>({matrix_at(args.a, work.outer, work.inner), args.a, work.row * kTileM,
                      args.epilogue.m, k, k_end});
}
