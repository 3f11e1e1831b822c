// cp.async, which loads straight into shared memory and fills in zeros.
#include "numbers.cuh"

DEVICE void copy_chunk(char* to, const char* from) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;"
               ::"r"(shared_address(to)), "l"(from) : "memory");
}

// Or zero, if it does not exist.
template <class T> DEVICE void copy_element(char* to, const char* from, bool exists) {
  if constexpr (sizeof(T) < 4) store(to, exists ? load<T>(from) : T(0));
  else asm volatile("{ .reg .pred absent; setp.eq.b32 absent, %3, 0;"
                    "cp.async.ca.shared.global [%0], [%1], %2, absent; }"
                    ::"r"(shared_address(to)), "l"(from), "n"(sizeof(T)), "r"(int(exists)) : "memory");
}

// The compiler would make each address of a series afresh, by a 64-bit product.
DEVICE const char* further(const char* address, i64 bytes) {
  address += bytes;
  asm volatile("" : "+l"(address));
  return address;
}

// The first `count` elements of an aligned 16-byte chunk, and zeros for the rest. To
// compute-sanitizer a part of a chunk is all of it, so an array's last goes element by element.
template <class T> DEVICE void copy_elements(char* to, const char* from, int count, bool may_be_last) {
  constexpr int kSize = sizeof(T), kCount = 16 / kSize;
  if (may_be_last && count % kCount) {
    NO_UNROLL for (int i = 0; i < kCount; ++i) copy_element<T>(to + i * kSize, from + i * kSize, i < count);
    return;
  }
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               ::"r"(shared_address(to)), "l"(from), "r"(count * kSize) : "memory");
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPending> DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}
