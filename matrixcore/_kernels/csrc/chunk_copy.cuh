// The direct GEMM's copy for chips that cannot load straight into shared memory.
#include "numbers.cuh"

template <int kBytes> DEVICE void copy_chunk(char* to, const char* from) {
  store(to, load<Words<kBytes>>(from));
}

// The first `count` elements of an aligned chunk, and zeros for the rest.
template <class T, int kCount> DEVICE void copy_elements(char* to, const char* from, int count, bool) {
  Vector<T, kCount> chunk = {};
  UNROLL for (int i = 0; i < kCount; ++i)
    if (i < count) chunk.at[i] = load<T>(from + i * sizeof(T));
  store_vector(to, chunk);
}

DEVICE void cp_async_commit() {}
template <int kPending> DEVICE void cp_async_wait() {}
