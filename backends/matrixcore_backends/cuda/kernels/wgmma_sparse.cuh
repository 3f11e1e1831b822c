// A 2:4 A in a stage: its blocks, as they are stored, with no swizzle.
#include "hopper_ptx.cuh"
#include "sparse_blocks.cuh"

struct StagedA {
  static constexpr int kBlocks = kTileM / kBlockRows, bytes = kBlocks * kBlockBytes;

  static DEVICE const Arguments& source(const Arguments& args) { return args; }

  static DEVICE void load(u32 to, const Arguments& args, Box corner, u32 barrier, bool, u32) {
    const char* const matrix = matrix_at(args.blocks, corner.outer, corner.inner) +
                               i64(corner.column / (2 * Instruction::k)) * kBlockBytes;
    UNROLL for (int i = 0; i < kBlocks; ++i) {
      const char* const block =
          band_of_blocks(matrix, args.blocks, corner.row + i * kBlockRows, args.epilogue.m);
      load_bytes(to + i * kBlockBytes, block, kBlockBytes, corner.cache_policy, barrier);
    }
  }

  // `tile` is the operand's address over 16, and `line` a multiple of 64.
  static DEVICE u64 descriptor(u32 tile, int line, int k) {
    const u32 offset = line / kBlockRows * kBlockBytes + k / Instruction::k * 2 * kPieceBytesAlongK;
    return u64(kPieceBytesDown / 16) << 32 | (tile + offset / 16 + (kPieceBytesAlongK / 16 << 16));
  }

  // This lane's positions for one instruction on the 64 rows from `line`.
  static DEVICE u32 positions(u32 tile, int line, int term) {
    const int warp_row = u32(thread_index()) / kLanes % 4 * 16, lane = u32(thread_index()) % kLanes;
    return load_shared<u32, 1>(tile + line / kBlockRows * kBlockBytes +
                               positions_offset(warp_row, term, lane)).at[0];
  }
};
