// One operand of the direct GEMM, read where it lies: K-major or MN-major, at any alignment.
//
// A stage holds rows as global memory has them. Each is copied in aligned chunks, from the one in
// which it starts. Unless a chunk is one element, it then lies skewed by a few bytes, which the
// fragment loads add back. Rows that are kChunkElements apart have the same skew, so a thread works
// its own out once.
#include "tensor_ref.cuh"

constexpr int kThreads = kWarpsM * kWarpsN * kLanes;
constexpr int kElementBytes = sizeof(Stored);
constexpr int kStageK = kStageBytes / kElementBytes, kChunkElements = kChunkBytes / kElementBytes;

DEVICE bool is_k_major(const TensorRef& lines) { return lines.column == kElementBytes; }

template <bool kIsA> struct DirectOperand {
  using Map = Either<kIsA, Instruction::A, Instruction::B>;
  static constexpr int lines = kIsA ? kTileM : kTileN;
  static constexpr int warp_lines = lines / (kIsA ? kWarpsM : kWarpsN);
  static constexpr int fragment_lines = kIsA ? Instruction::m : Instruction::n;
  static constexpr int fragments = warp_lines / fragment_lines;
  static constexpr int words = kIsA ? Instruction::a_words : Instruction::b_words;
  static constexpr int chunks = lines * kStageBytes / kChunkBytes / kThreads;
  static constexpr int kRowChunksK = kStageBytes / kChunkBytes, kRowChunksMN = lines / kChunkElements;
  static constexpr int kRowStepK = kThreads / kRowChunksK, kRowStepMN = kThreads / kRowChunksMN;
  static constexpr int kPitchK = kStageBytes + kPaddingK;
  static constexpr int kPitchMN = lines * kElementBytes + kPaddingMN;
  static constexpr int bytes = larger(lines * kPitchK, kStageK * kPitchMN);
  static_assert(chunks > 0 && lines <= kThreads && kStageK <= kThreads, "uneven copy");
  static_assert(kRowStepMN % kChunkElements == 0, "skews differ");

  struct Cursor {
    const char* source;
    int to, rows_left, columns_left;  // as they are at the first stage
  };

  bool k_major, has_tail;
  i64 chunk_stride, stage_stride;
  int whole_until;  // up to this K, stages are far enough from the end to copy whole chunks
  int chunks_left;  // from the body's first down to the end of the matrix
  Cursor body;  // a column of chunks, some rows apart
  Cursor tail;  // the chunk that a skew pushes one row into
  int offsets[Map::slots];

  DEVICE int pitch() const { return k_major ? kPitchK : kPitchMN; }
  DEVICE int row_chunks() const { return k_major ? kRowChunksK : kRowChunksMN; }
  DEVICE int row_step() const { return k_major ? kRowStepK : kRowStepMN; }

  // `matrix` is MN × K. The tile starts at `line` and `k`, and the warp's share `warp_line` later.
  DEVICE DirectOperand(const char* matrix, const TensorRef& strides, int line, int line_end, int k,
                       int k_end, int warp_line, int lane)
      : k_major(is_k_major(strides)) {
    const i64 line_stride = strides.row, k_stride = strides.column;
    const i64 row_stride = k_major ? line_stride : k_stride;
    const char* const corner = matrix + line * line_stride + k * k_stride;
    const int rows = k_major ? line_end - line : k_end - k;
    const int columns = k_major ? k_end - k : line_end - line;
    const auto skew = [&](int row) {
      const u32 start = u32(reinterpret_cast<u64>(corner)) + row * u32(row_stride);
      return kChunkElements > 1 ? int(start % kChunkBytes) : 0;
    };
    const auto cursor = [&](int row, int chunk) {
      const int byte = kChunkBytes * chunk - skew(row);
      return Cursor{corner + row * row_stride + byte, row * pitch() + kChunkBytes * chunk,
                    rows - row, columns - byte / kElementBytes};
    };
    const u32 thread = thread_index();
    const int row = k_major ? thread / kRowChunksK : thread / kRowChunksMN;
    body = cursor(row, thread - row * row_chunks());
    tail = cursor(thread, row_chunks());
    has_tail = thread < (k_major ? lines : kStageK) && skew(thread) &&
               (k_major ? tail.rows_left : tail.columns_left) > 0;
    chunk_stride = row_step() * row_stride, stage_stride = kStageK * k_stride;
    whole_until = k_stride > 0 ? k_end - k - kStageK - kChunkElements : -1;
    const u32 rows_up = body.rows_left + row_step() - 1;
    chunks_left = body.columns_left <= 0 ? 0 : k_major ? rows_up / kRowStepK : rows_up / kRowStepMN;
    body.to = kept(body.to);
    if constexpr (kChunkElements > 1) tail.to = kept(tail.to);

    UNROLL for (int slot = 0; slot < Map::slots; ++slot) {
      const int own = warp_line + (kIsA ? Map::row(lane, slot) : Map::column(lane, slot));
      const int depth = kIsA ? Map::column(lane, slot) : Map::row(lane, slot);
      const int down = k_major ? own : depth, along = k_major ? depth : own;
      offsets[slot] = down * pitch() + skew(down) + along * kElementBytes;
    }
  }

  // Calls `visit(i, to, from)` on the body's chunks. Each address takes one addition.
  template <class Visit> DEVICE void for_each_chunk(char* tile, Visit visit) const {
    const int to_step = k_major ? kRowStepK * kPitchK : kRowStepMN * kPitchMN;
    char* to = tile + body.to;
    const char* from = body.source;
    UNROLL for (int i = 0; i < chunks; ++i, to += to_step, from = further(from, chunk_stride))
      visit(i, to, from);
  }

  // Copies those elements of a cursor's chunk, `lower` rows down, that lie inside the matrix.
  DEVICE void copy_inside(char* to, const char* from, const Cursor& cursor, int lower, int k) const {
    const int columns = cursor.columns_left - (k_major ? k : 0);
    const int rows = cursor.rows_left - (k_major ? 0 : k) - lower;
    const int count = rows > 0 ? larger(smaller(columns, kChunkElements), 0) : 0;
    copy_elements<Stored>(to, from, count, rows <= kChunkElements);
  }

  // Starts the copy of the next stage, which lies `k` after the first. Past the end of K it brings
  // zeros. What it leaves past the end of M or N reaches only results that are dropped.
  DEVICE void copy(char* tile, int k) {
    if constexpr (kChunkElements == 1) {
      const int along_k = body.columns_left > k ? chunks_left : 0;
      const int inside = k_major ? along_k : chunks_left - int(u32(k) / kRowStepMN);
      for_each_chunk(tile, [&](int i, char* to, const char* from) {
        copy_element<Stored>(to, from, i < inside);
      });
    } else if (k <= whole_until) {
      for_each_chunk(tile, [&](int i, char* to, const char* from) {
        if (i < chunks_left) copy_chunk(to, from);
      });
      if (has_tail) copy_chunk(tile + tail.to, tail.source);
    } else {
      for_each_chunk(tile, [&](int i, char* to, const char* from) {
        copy_inside(to, from, body, i * row_step(), k);
      });
      if (has_tail) copy_inside(tile + tail.to, tail.source, tail, 0, k);
    }
    body.source += stage_stride, tail.source += stage_stride;
  }

  DEVICE void load_fragments(Instruction::Input (&to)[fragments][words], const char* tile, int k,
                             bool is_k_major) const {
    using Fed = Either<kSame<Instruction::Input, double>, double, Stored>;
    const int line_step = is_k_major ? kPitchK : kElementBytes;
    const int k_step = is_k_major ? kElementBytes : kPitchMN;
    UNROLL for (int i = 0; i < fragments; ++i) {
      Fed values[Map::slots];
      UNROLL for (int slot = 0; slot < Map::slots; ++slot)
        values[slot] =
            load<Stored>(tile + offsets[slot] + (i * fragment_lines * line_step + k * k_step));
      copy_bytes(to[i], values, sizeof(values));
    }
  }
};
