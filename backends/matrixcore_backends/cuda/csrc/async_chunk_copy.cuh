// cp.async, which loads straight into shared memory and fills in zeros.
#include "numbers.cuh"

// The first `present` bytes of an aligned chunk, and zeros for the rest.
template <int kBytes> DEVICE void copy_chunk(char* to, const char* from, int present = kBytes) {
  if constexpr (kBytes == 16)
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 ::"r"(shared_address(to)), "l"(from), "r"(present) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 ::"r"(shared_address(to)), "l"(from), "n"(kBytes), "r"(present) : "memory");
}

// The first `count` elements of an aligned chunk, and zeros for the rest. To
// compute-sanitizer a part of a chunk is all of it, so an array's last goes element by element.
template <class T, int kCount>
DEVICE void copy_elements(char* to, const char* from, int count, bool may_be_last) {
  constexpr int kSize = sizeof(T);
  if (may_be_last && count % kCount) {
    NO_UNROLL for (int i = 0; i < kCount; ++i, to += kSize, from += kSize) {
      if constexpr (kSize < 4) store(to, i < count ? load<T>(from) : T(0));
      else copy_chunk<kSize>(to, from, i < count ? kSize : 0);
    }
    return;
  }
  copy_chunk<kCount * kSize>(to, from, count * kSize);
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPending> DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}
