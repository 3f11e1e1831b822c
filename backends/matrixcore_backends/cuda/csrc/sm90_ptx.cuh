// PTX for Hopper's mbarriers, TMA and wgmma, one function each.
#include "generated.cuh"
#include "numbers.cuh"

DEVICE void mbarrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void mbarrier_wait(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred done;\n"
               "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
               "@!done bra again; }" ::"r"(barrier), "r"(parity) : "memory");
}

DEVICE void mbarrier_expect_tx(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

DEVICE void mbarrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives at the mbarrier of the cluster's CTA `rank`, if there is one.
DEVICE void mbarrier_arrive_remote(u32 barrier, u32 rank, u32 cluster_size) {
  asm volatile("{ .reg .pred exists; .reg .b32 remote; setp.lt.u32 exists, %1, %2;\n"
               "mapa.shared::cluster.u32 remote, %0, %1;\n"
               "@exists mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
               ::"r"(barrier), "r"(rank), "r"(cluster_size) : "memory");
}

DEVICE void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
DEVICE void cluster_sync() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;"
               ::: "memory");
}

DEVICE void named_barrier_sync(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}
DEVICE void named_barrier_arrive(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// True in one lane of the warp, and always the same one.
DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

struct Box {
  int column, row, inner, outer;
  i64 cache_policy;
};

DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define BOX_OPERANDS \
  "l"(&map), "r"(box.column), "r"(box.row), "r"(box.inner), "r"(box.outer), "l"(box.cache_policy)

DEVICE void tma_load(u32 to, const TensorMap& map, Box box, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
               ".L2::cache_hint [%6], [%0, {%1, %2, %3, %4}], [%7], %5;"
               ::BOX_OPERANDS, "r"(to), "r"(barrier) : "memory");
}

// Loads the box into the cluster's CTAs in `mask`, and counts its bytes at each one's mbarrier.
DEVICE void tma_load_multicast(u32 to, const TensorMap& map, Box box, u32 barrier, u16 mask) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
               ".multicast::cluster.L2::cache_hint [%6], [%0, {%1, %2, %3, %4}], [%7], %8, %5;"
               ::BOX_OPERANDS, "r"(to), "r"(barrier), "h"(mask) : "memory");
}

DEVICE void tma_prefetch(const TensorMap& map, Box box) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::BOX_OPERANDS : "memory");
}

// One tap's channels of successive pixels. `box` has a channel, and the first window's corner.
DEVICE void tma_load_im2col(u32 to, const TensorMap& map, Box box, u16 across, u16 down,
                            u32 barrier) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               ".L2::cache_hint [%6], [%0, {%1, %2, %3, %4}], [%7], {%8, %9}, %5;"
               ::BOX_OPERANDS, "r"(to), "r"(barrier), "h"(across), "h"(down) : "memory");
}

DEVICE void bulk_load(u32 to, const char* from, u32 size, i64 cache_policy, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
               " [%0], [%1], %2, [%4], %3;"
               ::"r"(to), "l"(from), "r"(size), "l"(cache_policy), "r"(barrier) : "memory");
}

template <int kCount> DEVICE void store_shared(u32 address, const Vector<float, kCount>& x) {
  if constexpr (kCount == 1)
    asm volatile("st.shared.f32 [%0], %1;" ::"r"(address), "f"(x.at[0]) : "memory");
  else if constexpr (kCount == 2)
    asm volatile("st.shared.v2.f32 [%0], {%1, %2};"
                 ::"r"(address), "f"(x.at[0]), "f"(x.at[1]) : "memory");
  else
    asm volatile("st.shared.v4.f32 [%0], {%1, %2, %3, %4};"
                 ::"r"(address), "f"(x.at[0]), "f"(x.at[1]), "f"(x.at[2]), "f"(x.at[3]) : "memory");
}

template <class Value, int kCount> DEVICE Vector<Value, kCount> load_shared(u32 address) {
  u32 x[kCount];
  if constexpr (kCount == 1)
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(x[0]) : "r"(address) : "memory");
  else if constexpr (kCount == 2)
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                 : "=r"(x[0]), "=r"(x[1]) : "r"(address) : "memory");
  else
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(address) : "memory");
  return bit_cast<Vector<Value, kCount>>(x);
}

DEVICE void prefetch(const char* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

DEVICE void tma_store(const TensorMap& map, Box box, u32 from) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group.L2::cache_hint"
               " [%0, {%1, %2, %3, %4}], [%6], %5;"
               ::BOX_OPERANDS, "r"(from) : "memory");
}
DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's last `kPending` TMA stores have read their shared memory.
template <int kPending> DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Lets the TMA see this thread's writes to shared memory.
DEVICE void fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

template <bool kTransposes> DEVICE void stmatrix_x4(u32 address, const u32* x) {
  if constexpr (kTransposes)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(address), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]) : "memory");
  else
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(address), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]) : "memory");
}

DEVICE void store_release(u64* address, u64 value) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}
DEVICE u64 load_acquire(const u64* address) {
  u64 value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
  return value;
}
DEVICE Chunk load_from_l2(const char* address) {
  Chunk x;
  asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.at[0]), "=r"(x.at[1]), "=r"(x.at[2]), "=r"(x.at[3]) : "l"(address));
  return x;
}

template <Type kType> DEVICE u32 pack_pair(float low, float high) {
  u32 pair;
  if constexpr (kType == kF16)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

template <int kCount> DEVICE void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount> DEVICE void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending> DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler does not know that waiting changes the sums. This keeps their uses in order.
template <int kCount> DEVICE void fence_operand(float* words) {
  UNROLL for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(words[i])::"memory");
}
template <int kCount, class Word> DEVICE void fence_operand(Word* words) {
  UNROLL for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(words[i])::"memory");
}

// The same, as a copy. If the epilogue read wgmma's own array, the compiler might keep that as
// integers, and the moves in the mainloop would serialise wgmma.
DEVICE void take_operand(float& to, float from) {
  asm volatile("mov.b32 %0, %1;" : "=f"(to) : "f"(from) : "memory");
}
template <class Word> DEVICE void take_operand(Word& to, Word from) {
  asm volatile("mov.b32 %0, %1;" : "=r"(to) : "r"(from) : "memory");
}
