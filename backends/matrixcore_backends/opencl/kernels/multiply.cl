// The product of packed operands. A warp sums DOWN × ACROSS fragments over all of K, in order.
// Packing has left each lane's share in one piece, so it goes from the cache straight to
// registers, with no local memory and no barrier. On ordinary cores a warp is one work-item.
#include "matrices.cl"

#define BAND_ROWS 16  // tiles that run at once form a patch, and so share their operands
#define FOR_EACH_FRAGMENT(i, j) \
  UNROLL for (int i = 0; i < DOWN; ++i) UNROLL for (int j = 0; j < ACROSS; ++j)

typedef struct {
  FragmentA a[DOWN];
  FragmentB b[ACROSS];
} Fragments;

// Fragments past a narrow panel's width, or past the end of K, are whatever follows in the
// workspace. No sum that is stored depends on them.
INLINE void load(Fragments* to, global const FragmentA* a, global const FragmentB* b) {
  UNROLL for (int i = 0; i < DOWN; ++i) to->a[i] = a[i * LANES];
  UNROLL for (int j = 0; j < ACROSS; ++j) to->b[j] = b[j * LANES];
}

INLINE void store(Sums sums, global char* at, const Matrices* to, int rows_left, int columns_left,
                  int lane) {
  union { Sums whole; Sum at[SUM_SLOTS]; } held;
  held.whole = sums;
  UNROLL for (int slot = 0; slot < SUM_SLOTS; ++slot) {
    const int row = SUM_ROW(lane, slot), column = SUM_COLUMN(lane, slot);
    if (row < rows_left && column < columns_left)
      *(global Sum*)(at + step_to(to, row, column)) = held.at[slot];
  }
}

WARP_SIZE_RULE
KERNEL(global const char* restrict packed, global char* restrict results, const Arguments args) {
  const int tile_rows = (args.a.count + WARPS_M - 1) / WARPS_M;
  const int tile_columns = (args.b.count + WARPS_N - 1) / WARPS_N;
  ulong index = get_group_id(0);
  const uint tile = take_remainder(&index, tile_rows * tile_columns);
  const int band_start = tile / (BAND_ROWS * tile_columns) * BAND_ROWS;
  const int band_rows = min(BAND_ROWS, tile_rows - band_start);
  const int in_band = tile - band_start * tile_columns;
  const int lane = LANE_INDEX, warp = WARP_INDEX;
  const int a_panel = (band_start + in_band % band_rows) * WARPS_M + warp % WARPS_M;
  const int b_panel = in_band / band_rows * WARPS_N + warp / WARPS_M;
  if (a_panel >= args.a.count || b_panel >= args.b.count) return;

  // A slab is a panel's fragments for one step of one piece.
  const int a_slab = args.a.width * LANES, b_slab = args.b.width * LANES;
  global const FragmentA* a =
      (global const FragmentA*)(packed + MATRIX_START(args.a.matrices, index)) +
      (long)a_panel * args.stages * SLABS * a_slab + lane;
  global const FragmentB* b =
      (global const FragmentB*)(packed + MATRIX_START(args.b.matrices, index)) +
      (long)b_panel * args.stages * SLABS * b_slab + lane;

  Sums sums[DOWN][ACROSS], fresh[DOWN][ACROSS];
  FOR_EACH_FRAGMENT(i, j) sums[i][j] = 0;
  Fragments next;
  if (PREFETCHES) load(&next, a + TERM_A(0) * a_slab, b + TERM_B(0) * b_slab);

  NO_UNROLL for (int stage = 0; stage < args.stages; ++stage) {
    FOR_EACH_FRAGMENT(i, j) fresh[i][j] = PROMOTES ? (Sums)(0) : sums[i][j];
    UNROLL_TERMS for (int term = 0; term < TERMS; ++term) {
      Fragments now;
      if (PREFETCHES) {
        FOR_EACH_FRAGMENT(i, j) now.a[i] = next.a[i], now.b[j] = next.b[j];
        load(&next, a + TERM_A(term + 1) * a_slab, b + TERM_B(term + 1) * b_slab);
      } else {
        load(&now, a + TERM_A(term) * a_slab, b + TERM_B(term) * b_slab);
      }
      FOR_EACH_FRAGMENT(i, j) fresh[i][j] = multiply(now.a[i], now.b[j], fresh[i][j]);
    }
    FOR_EACH_FRAGMENT(i, j) sums[i][j] = PROMOTES ? sums[i][j] + fresh[i][j] : fresh[i][j];
    a += SLABS * a_slab;
    b += SLABS * b_slab;
  }

  const int row = a_panel * (DOWN * STEP_M), column = b_panel * (ACROSS * STEP_N);
  results += MATRIX_START(args.sums, index) + step_to(&args.sums, row, column);
  FOR_EACH_FRAGMENT(i, j)
    store(sums[i][j], results + step_to(&args.sums, i * STEP_M, j * STEP_N), &args.sums,
          args.m - row - i * STEP_M, args.n - column - j * STEP_N, lane);
}
