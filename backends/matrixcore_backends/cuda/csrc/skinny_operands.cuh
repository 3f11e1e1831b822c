// What a warp of the skinny kernel reads. A step of K is 64 bytes of each row's codes, of which a
// lane takes 16. An MMA may sum any 16 columns, so the lane takes the same columns of its tokens.
#include "decoders.cuh"

constexpr int kLaneColumns = 128 / kCodeBits, kLaneRuns = kLaneColumns / kRunColumns;
constexpr int kStepColumns = 4 * kLaneColumns, kTokenBlocks = kTileN / 8;

struct Role {
  int lane, team, member;
  int block;  // of 16 rows
  int first_token, tokens;
  u32 turns;  // whose steps lie wholly within K

  DEVICE Role(const Params& params, u32 thread) : lane(thread % kLanes) {
    u32 warp = __shfl_sync(0xffffffff, thread / kLanes, 0), tile = block_index();
    member = take_remainder(warp, params.team_warps), team = warp;
    first_token = take_remainder(tile, params.token_tiles) * kTileN;
    tokens = smaller(kTileN, params.epilogue.m - first_token);
    block = tile * params.team_warps.value + member;
    turns = params.whole_turns + (team < params.teams_with_more);
  }

  DEVICE u32 column(const Params& params, u32 turn) const {
    return (turn * params.teams + team) * kStepColumns + lane % 4 * kLaneColumns;
  }

  // Lanes whose tokens lie 128 bytes apart would meet in L1's banks, so one starts with its second run.
  DEVICE bool swaps_runs() const { return kLaneRuns == 2 && lane & 2; }
};

DEVICE void prefetch_to_l2(const char* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// L1 is kept for the tokens. The rest of the 256 bytes is for the next teams.
DEVICE Chunk load_once(const char* address) {
  Chunk x;
  asm volatile("ld.global.L1::no_allocate.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.at[0]), "=r"(x.at[1]), "=r"(x.at[2]), "=r"(x.at[3]) : "l"(address));
  return x;
}

// A lane's share of a step, as it was loaded. It has one scale for each row, or for each run.
template <int kScaleBytes, int kScales, bool kMayHaveZeros> struct StepWeights {
  // A load gives the scales of both rows. Where their size is not fixed, each comes in a word.
  static constexpr int kWords = kScaleBytes % 4 ? 1 : 2;
  Chunk codes[2] = {};
  Vector<u32, kWords> scales[kScales] = {};
  u32 zeros = kUsualZero * (kZeroBytes == 1 ? 0x101 : kBoth);

  DEVICE StoredScale scale(const WeightParams& format, int run, int row, u32 first_index) const {
    u32 bits = scales[run % kScales].at[row % kWords];
    if constexpr (kWords == 1) bits = Unsigned<kScaleBytes>(bits >> 8 * kScaleBytes * row);
    if constexpr (!kScaleBytes) bits <<= (0 - (first_index + row + 1) * format.scale.size) % 4 * 8;
    return {bits, kMayHaveZeros ? Unsigned<kZeroBytes>(zeros >> 8 * kZeroBytes * row) : kUsualZero};
  }
};

// A lane's two rows are neighbours, and so are their scales. With a gate, half of a warp's rows
// come from each half of the matrix.
struct WeightRows {
  const Params& params;
  u32 first;
  u32 codes[2], scale;  // in turn 0: their offsets in the matrix, and the first scale's index
  bool swaps_runs;

  DEVICE WeightRows(const Params& given, const Role& role)
      : params(given), swaps_runs(role.swaps_runs()) {
    const WeightParams& format = params.weights;
    const u32 rows = params.epilogue.n, pair = role.lane / 4 * 2, column = role.column(params, 0);
    const u32 wanted = params.is_gated ? 8 * role.block + pair % 8 + pair / 8 * (rows / 2)
                                       : 16 * role.block + pair;
    first = smaller(wanted, rows - 1) & ~1;
    UNROLL for (int i = 0; i < 2; ++i)
      codes[i] = kept(smaller(first + i, rows - 1) * format.row_bytes + column / 8 * kCodeBits);
    scale = kept(quotient(column, format.group) * format.scale_pitch + first);
  }

  DEVICE const char* codes_in(u32 turn, int row) const {
    return params.matrix + turn * params.strides.codes + codes[row];
  }

  template <int kScaleBytes, int kScales, bool kMayHaveZeros>
  DEVICE void fetch(StepWeights<kScaleBytes, kScales, kMayHaveZeros>& to, u32 turn) const {
    const WeightParams& format = params.weights;
    UNROLL for (int i = 0; i < 2; ++i) to.codes[i] = load_once(codes_in(turn, i));
    const char* const scales = params.matrix + format.scales;
    const u32 index = scale + turn * params.strides.scales;
    UNROLL for (int run = 0; run < kScales; ++run) {
      const u32 at = index + (kScales > 1 && run != swaps_runs) * format.scale_pitch;
      if constexpr (kScaleBytes == 4) {
        to.scales[run] = load<Vector<u32, 2>>(scales + u64(at) * 4);
      } else if constexpr (kScaleBytes) {
        to.scales[run] = {load<Unsigned<2 * kScaleBytes>>(scales + u64(at) * kScaleBytes)};
      } else {
        const char* const word = scales + at * format.scale.size / 4 * 4;
        to.scales[run] = {load<u32>(word), load<u32>(word + (format.scale.size & 4))};
      }
    }
    if (kMayHaveZeros && format.zeros)
      to.zeros = load<Unsigned<2 * kZeroBytes>>(params.matrix + format.zeros + u64(index) * kZeroBytes);
  }
};

// A lane reads one token in each 8, through L1. Past the last token, it repeats that one.
struct TokenRows {
  const Params& params;
  u32 offsets[kTokenBlocks];  // of the run that it starts with

  DEVICE TokenRows(const Params& given, const Role& role) : params(given) {
    const u32 column = role.column(params, 0) + role.swaps_runs() * kRunColumns;
    UNROLL for (int i = 0; i < kTokenBlocks; ++i) {
      const u32 token = role.first_token + smaller(8 * i + role.lane / 4, role.tokens - 1);
      offsets[i] = kept(token * params.token_bytes + 2 * column);
    }
  }

  DEVICE Vector<u32, 8> run(u32 turn, int block, int run, bool swaps_runs) const {
    const u32 offset = offsets[block] + run * (swaps_runs ? -2 : 2) * kRunColumns;
    return load<Vector<u32, 8>>(params.tokens + turn * params.strides.tokens + offset);
  }
};
