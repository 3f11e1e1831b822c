// The mainloop that decodes wgmma's A in registers. A step is two runs of 16 for each of a
// consumer's two blocks, and is decoded while the step before it multiplies.
#include "decoders.cuh"
#include "sm90_pipeline.cuh"

// A stage has the tokens in boxes of 64 of K; 64 bytes of each row's codes, with the 64-byte
// swizzle; and then the scales and zero points of the tile's halves, group by group.
constexpr int kCodeRowBytes = 64, kStageRuns = kCodeRowBytes * 8 / kCodeBits / kRunColumns;
constexpr int kStageColumns = kStageRuns * kRunColumns, kTokenBoxes = kStageColumns / kStageK;
// The assembler gives each step of a loop its own fragments, and the widest tiles have room for two.
constexpr int kUnrolledSteps = kTileN > 80 ? 2 : kStageRuns / 2;

// Where a thread's first row of a block lies in a stage. Its other is 8 rows further.
struct BlockPlaces {
  u32 codes, scale, zero;

  DEVICE BlockPlaces(const Params& params, int consumer, int block, u32 thread) {
    const StageParams& stage = params.stage;
    const u32 half = params.cta.tile_m / 2, g = thread % kLanes / 4;
    const u32 first = params.is_gated ? block * half + 64 * consumer : 128 * consumer + 64 * block;
    const u32 line = first + thread / kLanes % 4 * 16 + g, is_later = first >= half;
    const u32 in_half = line - is_later * half;
    codes = params.cta.a_bytes + line * kCodeRowBytes + g / 2 * 16 + (kCodeBits == 8) * thread % 4 * 4;
    scale = stage.scales.at + is_later * stage.scales.box_room + in_half * stage.scales.size;
    zero = stage.zeros.at + is_later * stage.zeros.box_room + in_half * kZeroBytes;
  }
};

struct DecodingMainloop {
  using Fragments = u32[2][2][4];  // by run, block and word
  const Params& params;
  Pipeline& pipeline;
  int stages;
  BlockPlaces places[2];
  u32 selector;  // of this lane's two bytes among a 4-bit run's eight
  u32 checked_scales;

  DEVICE DecodingMainloop(const Params& given, Pipeline& ring, int count, int consumer, u32 thread)
      : params(given), pipeline(ring), stages(count),
        places{{params, consumer, 0, thread}, {params, consumer, 1, thread}},
        selector(0x2200 + thread % 2 * 0x1111 + thread / 2 % 2 * 0x4444),
        checked_scales(BlockPlaces(params, consumer, thread / 16 % 2, 0).scale +
                       (kCode == kU4 ? thread % 16 * 8
                                     : thread / 4 % 4 * kScaleBoxRows + thread % 4 * 16)) {}

  // This lane's codes of one row, for both runs of a step.
  using Codes = Vector<u32, 2>;
  DEVICE Codes codes(const char* stage, int block, int half, int step) const {
    auto chunk = [&](int i) { return stage + (places[block].codes ^ 16 * i) + half * 8 * kCodeRowBytes; };
    if constexpr (kCodeBits == 8) return {load<u32>(chunk(2 * step)), load<u32>(chunk(2 * step + 1))};
    const Chunk all = load<Chunk>(chunk(step));
    return {picked_bytes(all.at[0], all.at[1], selector), picked_bytes(all.at[2], all.at[3], selector)};
  }

  template <int kScaleBytes>
  DEVICE StoredScale stored_scale(const char* stage, int block, int half, u32 group) const {
    const u32 size = kScaleBytes ? kScaleBytes : params.stage.scales.size;
    const u32 line = group * kScaleBoxRows + 8 * half;
    const char* scale = stage + places[block].scale + line * size;
    const char* zero = stage + places[block].zero + line * kZeroBytes;
    const u32 zero_point =
        kIsInteger && params.weights.zeros ? load<Unsigned<kZeroBytes>>(zero) : kUsualZero;
    if constexpr (kScaleBytes) return {load<Unsigned<kScaleBytes>>(scale), zero_point};
    const u32 byte = thread_index() / 4 * size % 4;  // rows 8 apart have the same
    return {load<u32>(scale - byte) << (4 - size - byte) * 8, zero_point};
  }

  template <class Decoder> struct Row {
    Codes codes;
    Decoder decoders[2];
  };

  template <class Decoder, int kScaleRuns>
  DEVICE void fetch(Row<Decoder> (&rows)[4], u32 (&raised)[2], const char* stage, int skipped,
                    int step) const {
    UNROLL for (int row = 0; row < 4; ++row) {
      const int block = row / 2, half = row % 2;
      rows[row].codes = codes(stage, block, half, skipped + step);
      UNROLL for (int i = 0; i < 2; ++i) {
        const int run = 2 * step + i, in_stage = 2 * skipped + run;
        Decoder& decoder = rows[row].decoders[i];
        if constexpr (kSame<Decoder, RaisedE4m3Scale>) {
          // Four lanes have the same rows, so each converts the scales of one run in four.
          if (half) continue;
          auto own = [&](int of) {
            return stored_scale<1>(stage, block, of, in_stage + thread_index() % 4).bits;
          };
          if (run % 4 == 0) raised[block] = Decoder::raised(own(0) + (own(1) << 16));
          const u32 both = __shfl_sync(0xffffffff, raised[block], run % 4, 4);
          decoder.take(both, 0), rows[row + 1].decoders[i].take(both, 1);
        } else if (run % kScaleRuns) {
          decoder = rows[row].decoders[1 - i];
        } else {
          // Only the formats of e2m1 fix their groups.
          const u32 group =
              kCode == kE2M1 ? in_stage / kScaleRuns : in_stage >> params.stage.group_runs_log2;
          decoder.set(stored_scale<Decoder::kScaleBytes>(stage, block, half, group),
                      params.weights.scale);
        }
      }
    }
  }

  // Among all of a consumer's scales, so that its warps find the same. Each half of a warp looks at
  // a block's: four groups of e8m0, or one of bf16.
  template <class Decoder> DEVICE bool has_misfit(const char* stage) const {
    u32 misfits = 0;
    if constexpr (kHasMisfits<Decoder>) {
      const auto words = load<Vector<u32, 4 / Decoder::kScaleBytes>>(stage + checked_scales);
      UNROLL for (u32 word : words.at) misfits |= Decoder::misfits(word);
    }
    return kHasMisfits<Decoder> && !__all_sync(0xffffffff, !misfits);
  }

  template <class Decoder> static DEVICE void decode(Fragments& a, const Row<Decoder> (&rows)[4]) {
    UNROLL for (int row = 0; row < 4; ++row)
      UNROLL for (int i = 0; i < 4; ++i)
        a[i / 2][row / 2][i % 2 * 2 + row % 2] =
            rows[row].decoders[i / 2].pair(rows[row].codes.at[i / 2], i % 2);
  }

  DEVICE void issue(Rows (&acc)[2], Fragments& a, u32 tokens, int skipped, int step,
                    bool accumulates) const {
    UNROLL for (int i = 0; i < 4; ++i) fence_operand<4>(a[i / 2][i % 2]);
    wgmma_fence();
    UNROLL for (int i = 0; i < 2; ++i) {
      const int k = (2 * step + i) * kRunColumns;
      const u32 box = tokens + (skipped / 2 + k / kStageK) * (params.stage.token_box_room / 16);
      const u64 b = StagedB::descriptor(box, 0, k % kStageK);
      UNROLL for (int block = 0; block < 2; ++block) wgmma(acc[block], a[i][block], b, accumulates || i);
    }
    wgmma_commit();
  }

  // A scale serves at least `kScaleRuns` runs. It leaves `done` at the first stage that the decoder
  // cannot take.
  template <class Decoder, int kScaleRuns> DEVICE void run(Rows (&acc)[2], int& done) const {
    Fragments a[2];
    Row<Decoder> rows[4];
    const u32 first = ((pipeline.base & 0x3ffff) + params.cta.stages_at) / 16;
    u32 raised[2], in_use = 0;
    __builtin_assume(done < stages);
    NO_UNROLL for (; done < stages; ++done, pipeline.advance()) {
      mbarrier_wait(pipeline.full(), pipeline.phase);
      const char* const stage = static_cast<char*>(__cvta_shared_to_generic(pipeline.a()));
      if (has_misfit<Decoder>(stage)) break;
      NO_UNROLL for (int skipped = 0; skipped < kStageRuns / 2; skipped += kUnrolledSteps) {
        fetch<Decoder, kScaleRuns>(rows, raised, stage, skipped, 0);
        UNROLL for (int i = 0; i < kUnrolledSteps; ++i) {
          decode(a[i % 2], rows);
          // No load moves up past a wait for wgmma.
          if (i + 1 < kUnrolledSteps) fetch<Decoder, kScaleRuns>(rows, raised, stage, skipped, i + 1);
          issue(acc, a[i % 2], first + pipeline.offset, skipped, i, done || skipped || i);
          wgmma_wait<1>();
          // Each lane says that it has read the stage, as racecheck asks.
          if (!i && !skipped && in_use) mbarrier_arrive(in_use);
        }
      }
      in_use = pipeline.empty();
    }
    wgmma_wait<0>();
    if (in_use) mbarrier_arrive(in_use);
  }
};
