// The portable tiled GEMM. It is written over policies, which the generated header picks: the copy
// (Copy), the shared layout (OperandTile::Layout), the fragments (load_fragments,
// stage_accumulators), the sources of A and B (TileA, copy_of_a, TileB, copy_of_b), the mainloop,
// the order of the tiles (tile_index), and the store (store_from_registers).
#include "generated.cuh"
#include "portable_epilogue.cuh"

KERNEL(kThreads, 1) {
  const int warp = warp_index(), lane = thread_index() % kLanes;
  const int row = warp % kWarpsM * TileA::warp_lines, column = warp / kWarpsM * TileB::warp_lines;
  const WorkTile work = get_work_tile(params.scheduler, tile_index(params));
  pdl_wait();
  if (kIsSplit && is_all_hopeless(params.epilogue, params.scheduler, kThreads)) return;

  Accumulators acc = {};
  mainloop(acc, params, work, row, column, lane);
  const int first_row = work.row * kTileM + row, first_column = work.column * kTileN + column;
  if (!store_from_registers(acc, params.epilogue, work, first_row, first_column, lane))
    write_tile(acc, params.epilogue, work, first_row, first_column, warp, lane);
}
