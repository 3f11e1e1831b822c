// The direct GEMM's copy for chips that cannot load straight into shared memory.
#include "numbers.cuh"

DEVICE void copy_chunk(char* to, const char* from) { store(to, load<Chunk>(from)); }

// The first `count` elements of an aligned 16-byte chunk, and zeros for the rest.
template <class T> DEVICE void copy_elements(char* to, const char* from, int count, bool) {
  constexpr int kCount = 16 / sizeof(T);
  Vector<T, kCount> chunk = {};
  UNROLL for (int i = 0; i < kCount; ++i)
    if (i < count) chunk.at[i] = load<T>(from + i * sizeof(T));
  store_vector(to, chunk);
}

template <class T> DEVICE void copy_element(char* to, const char* from, bool exists) {
  store(to, exists ? load<T>(from) : T(0));
}

DEVICE const char* further(const char* address, i64 bytes) { return address + bytes; }
DEVICE void cp_async_commit() {}
template <int kPending> DEVICE void cp_async_wait() {}
