// The source policy for a convolution: each chunk of A comes straight from a channels-last image.
#include "operand_tile.cuh"
#include "taps.cuh"
#include "tiling.cuh"

using TileA = OperandTile<true>;

struct PixelWalk : ChunkPlaces<TileA> {
  const Arguments& args;
  const char* windows[chunks];
  int rows[chunks], columns[chunks];  // of their corners
  int k, k_end;
  Tap tap;

  DEVICE PixelWalk(const Arguments& given, const Work& work, int first_k, int end)
      : args(given), k(first_k + byte / kElementBytes), k_end(end), tap(Tap::of(given.taps, k)) {
    const int m = args.epilogue.m;
    UNROLL for (int i = 0; i < chunks; ++i) {
      const int line = smaller(work.row * kTileM + int(row) + i * kRowStep, m - 1);
      const Corner corner = Corner::of(args.taps, work.inner * m + line);
      rows[i] = corner.row, columns[i] = corner.column;
      windows[i] = args.a.data + corner.image * args.strides[0] + corner.row * args.strides[1] +
                   corner.column * args.strides[2];
    }
  }

  DEVICE bool exists(int chunk) const {
    return (k < k_end) & (u32(rows[chunk] + tap.down) < u32(args.size[0])) &  // && would branch
           (u32(columns[chunk] + tap.across) < u32(args.size[1]));
  }
  DEVICE const char* from(int chunk) const {
    return windows[chunk] +
           (tap.down * args.strides[1] + tap.across * args.strides[2] + tap.channel * kElementBytes);
  }
  DEVICE void advance() { tap = Tap::of(args.taps, k += kStageK); }
};

DEVICE Copy<TileA, PixelWalk> copy_of_a(const Arguments& args, const Work& work, int k, int k_end) {
  return Copy<TileA, PixelWalk>(PixelWalk(args, work, k, k_end));
}
