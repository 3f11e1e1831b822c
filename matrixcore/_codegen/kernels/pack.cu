// Brings lines of narrow values from a byte each to side by side, low bits first.
// A thread takes eight values, which fill whole bytes.
#include "generated.cuh"
#include "numbers.cuh"

KERNEL(kThreads, 1) {
  u32 line = block_index() * kThreads + thread_index();
  const bool exists = line < args.count;
  const u32 group = take_remainder(line, args.groups);
  await_earlier_kernels();
  if (!exists) return;

  const char* const from = args.source + u64(line) * args.columns + group * 8;
  const int count = smaller(8u, args.columns - group * 8);
  u64 bits = 0;
  UNROLL for (int i = 0; i < 8; ++i)
    if (i < count) bits |= u64(load<u8>(from + i) & ((1u << args.bits) - 1)) << i * args.bits;
  char* const to = args.target + u64(line) * args.line_bytes + group * args.bits;
  NO_UNROLL for (int i = 0; i * 8 < count * args.bits; ++i) store(to + i, u8(bits >> i * 8));
}
