// The machine: every line of inline PTX, and every access to global memory, is in this file or in matrix_ptx.cuh.
#ifndef DF_PTX_CUH
#define DF_PTX_CUH

#define DEV __device__ __forceinline__

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

// Whatever a register holds, which takes no instruction.
DEV u32 any_word() {
  u32 word;
  asm volatile("" : "=r"(word));
  return word;
}

// A constant that the compiler cannot make an immediate, of which an instruction has only one. Blocks extend along x.
DEV u32 in_register(u32 word) {
  asm("{ .reg .u32 y; mov.u32 y, %%tid.y; add.u32 %0, %0, y; }" : "+r"(word));
  return word;
}

// ---- Global memory. BYTES is 1, 2, 4, 8 or 16, and the address is a multiple of it; fewer than 4 lie in the low bits
// of one word. Accesses are predicated, so that no branch separates them. A load that is off leaves `to` as it was.

// LAST_USE asks the caches to drop a whole vector before other data. READ_ONLY lets the compiler move a load above
// stores, and above await_earlier_kernels: so it is for memory that nothing writes while any part of the kernel runs.
enum { PLAIN, LAST_USE, READ_ONLY };

template <int BYTES, int USE = PLAIN> DEV void load_if(u32 on, const void *from, u32 *to) {
#define DF_LOAD(rest) "{ .reg .pred p; setp.ne.u32 p, " rest "; }"
#define DF_LOAD_BY(how)                                                                                                \
  if constexpr (BYTES == 16)                                                                                           \
    asm volatile(DF_LOAD("%4, 0; @p ld." how ".v4.u32 {%0, %1, %2, %3}, [%5]")                                         \
                 : "+r"(to[0]), "+r"(to[1]), "+r"(to[2]), "+r"(to[3])                                                  \
                 : "r"(on), "l"(from));                                                                                \
  else if constexpr (BYTES == 8)                                                                                       \
    asm volatile(DF_LOAD("%2, 0; @p ld." how ".v2.u32 {%0, %1}, [%3]")                                                 \
                 : "+r"(to[0]), "+r"(to[1])                                                                            \
                 : "r"(on), "l"(from));                                                                                \
  else if constexpr (BYTES == 4)                                                                                       \
    asm volatile(DF_LOAD("%1, 0; @p ld." how ".u32 %0, [%2]") : "+r"(to[0]) : "r"(on), "l"(from));                     \
  else if constexpr (BYTES == 2)                                                                                       \
    asm volatile(DF_LOAD("%1, 0; @p ld." how ".u16 %0, [%2]") : "+r"(to[0]) : "r"(on), "l"(from));                     \
  else                                                                                                                 \
    asm volatile(DF_LOAD("%1, 0; @p ld." how ".u8 %0, [%2]") : "+r"(to[0]) : "r"(on), "l"(from));
  if constexpr (USE == READ_ONLY) {
    DF_LOAD_BY("global.nc")
  } else if constexpr (USE == LAST_USE && BYTES == 16) {
    DF_LOAD_BY("global.cs")
  } else {
    DF_LOAD_BY("global")
  }
}

// ptxas may put off a load whose value is not needed yet, but not past a barrier. All of a warp must call this.
DEV void start_loads_now() { __syncwarp(); }

DEV void prefetch_if(u32 on, const void *from) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p prefetch.global.L2 [%1]; }" ::"r"(on), "l"(from));
}

// For what other blocks of this kernel stored, before a grid_barrier. BYTES is 4, 8 or 16.
template <int BYTES> DEV void load_coherent(const void *from, u32 *to) {
  if constexpr (BYTES == 16)
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from)
                 : "memory");
  else if constexpr (BYTES == 8)
    asm volatile("ld.global.cg.v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from) : "memory");
  else
    asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(to[0]) : "l"(from) : "memory");
}

template <int BYTES, bool LAST_USE = false> DEV void store_if(u32 on, void *to, const u32 *from) {
#define DF_STORE(rest) "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st." rest "; }"
  if constexpr (BYTES == 16 && LAST_USE)
    asm volatile(DF_STORE("global.cs.v4.u32 [%1], {%2, %3, %4, %5}")::"r"(on), "l"(to), "r"(from[0]), "r"(from[1]),
                 "r"(from[2]), "r"(from[3]));
  else if constexpr (BYTES == 16)
    asm volatile(DF_STORE("global.v4.u32 [%1], {%2, %3, %4, %5}")::"r"(on), "l"(to), "r"(from[0]), "r"(from[1]),
                 "r"(from[2]), "r"(from[3]));
  else if constexpr (BYTES == 8)
    asm volatile(DF_STORE("global.v2.u32 [%1], {%2, %3}")::"r"(on), "l"(to), "r"(from[0]), "r"(from[1]));
  else if constexpr (BYTES == 4)
    asm volatile(DF_STORE("global.u32 [%1], %2")::"r"(on), "l"(to), "r"(from[0]));
  else if constexpr (BYTES == 2)
    asm volatile(DF_STORE("global.u16 [%1], %2")::"r"(on), "l"(to), "r"(from[0]));
  else
    asm volatile(DF_STORE("global.u8 [%1], %2")::"r"(on), "l"(to), "r"(from[0]));
}

// Stops the kernel, and leaves an error on its stream.
DEV void trap() { asm volatile("trap;"); }

// ---- Dependent launch, from sm_90: a kernel may start while earlier ones run. Both do nothing in any other launch.

DEV void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Every thread calls this before it touches global memory, constants apart, or ends.
DEV void await_earlier_kernels() {
  let_next_kernel_start();
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// ---- Shared memory

// The block's dynamic shared memory, aligned to 128 bytes.
DEV char *dynamic_shared() {
  extern __shared__ __align__(128) char df_dynamic[];
  return df_dynamic;
}

DEV u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// The same value, which the compiler then keeps in a register and does not look into.
DEV u32 opaque(u32 word) {
  asm volatile("" : "+r"(word));
  return word;
}

// As load_if and store_if, at a shared_address.
template <int BYTES> DEV void load_shared_if(u32 on, u32 from, u32 *to) {
  if constexpr (BYTES == 16)
    asm volatile(DF_LOAD("%4, 0; @p ld.shared.v4.u32 {%0, %1, %2, %3}, [%5]")
                 : "+r"(to[0]), "+r"(to[1]), "+r"(to[2]), "+r"(to[3])
                 : "r"(on), "r"(from));
  else if constexpr (BYTES == 8)
    asm volatile(DF_LOAD("%2, 0; @p ld.shared.v2.u32 {%0, %1}, [%3]") : "+r"(to[0]), "+r"(to[1]) : "r"(on), "r"(from));
  else if constexpr (BYTES == 4)
    asm volatile(DF_LOAD("%1, 0; @p ld.shared.u32 %0, [%2]") : "+r"(to[0]) : "r"(on), "r"(from));
  else if constexpr (BYTES == 2)
    asm volatile(DF_LOAD("%1, 0; @p ld.shared.u16 %0, [%2]") : "+r"(to[0]) : "r"(on), "r"(from));
  else
    asm volatile(DF_LOAD("%1, 0; @p ld.shared.u8 %0, [%2]") : "+r"(to[0]) : "r"(on), "r"(from));
}

template <int BYTES> DEV void store_shared_if(u32 on, u32 to, const u32 *from) {
  if constexpr (BYTES == 8)
    asm volatile(DF_STORE("shared.v2.u32 [%1], {%2, %3}")::"r"(on), "r"(to), "r"(from[0]), "r"(from[1]));
  else if constexpr (BYTES == 4)
    asm volatile(DF_STORE("shared.u32 [%1], %2")::"r"(on), "r"(to), "r"(from[0]));
  else if constexpr (BYTES == 2)
    asm volatile(DF_STORE("shared.u16 [%1], %2")::"r"(on), "r"(to), "r"(from[0]));
  else
    asm volatile(DF_STORE("shared.u8 [%1], %2")::"r"(on), "r"(to), "r"(from[0]));
}

// Starts to copy 4, 8 or 16 bytes from global to shared memory. They are there, for this thread, after await_copies.
template <int BYTES> DEV void copy_async_if(u32 on, u32 to, const void *from) {
#if __CUDA_ARCH__ >= 800
#define DF_COPY(cache) "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p cp.async." cache ".shared.global [%1], [%2], %3; }"
  if constexpr (BYTES == 16)
    asm volatile(DF_COPY("cg")::"r"(on), "r"(to), "l"(from), "n"(BYTES) : "memory");
  else
    asm volatile(DF_COPY("ca")::"r"(on), "r"(to), "l"(from), "n"(BYTES) : "memory");
#else
  u32 words[BYTES / 4] = {};
  load_if<BYTES>(on, from, words);
  for (int i = 0; on && i < BYTES / 4; i++) ((u32 *)__cvta_shared_to_generic(to))[i] = words[i];
#endif
}

DEV void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// The copies since the last batch become one, even if there are none. The second waits for all but the LEFT latest.
DEV void close_batch() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int LEFT> DEV void await_batches() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
#endif
}

// ---- The grid of a cooperative launch

// The driver gives such a launch a word, whose address is in two registers. The blocks' arrivals add up to 2^31, so the
// last one flips its top bit and leaves the others as they were. CUDA's own grid barrier shares that word, and that
// rule.
DEV void grid_barrier() {
  __syncthreads();
  if (threadIdx.x == 0) {
    u32 high, low, before, now, arrival = blockIdx.x ? 1 : 0x80000001 - gridDim.x;
    asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
    u64 word = (u64(high) << 32 | low) + 4;
    asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;" : "=r"(before) : "l"(word), "r"(arrival) : "memory");
    do asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(word) : "memory");
    while (i32(before ^ now) >= 0);
  }
  __syncthreads();
}

// ---- Warps. Every lane of the warp takes part.

DEV u32 shuffle_xor(u32 word, int mask) { return __shfl_xor_sync(~0u, word, mask); }
DEV u32 shuffle_from(u32 word, int lane) { return __shfl_sync(~0u, word, lane); }

// ---- Clusters, from sm_90. A mailbox is an mbarrier in shared memory that counts the bytes which peers send.

#if __CUDA_ARCH__ >= 900
DEV void mailbox_open(u64 *box) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(box)) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// A barrier in two halves, for all the cluster's threads. Nothing is sent before it has been passed.
DEV void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEV void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// One thread says how many bytes complete the mailbox's current round. They may have come already.
DEV void mailbox_expect(u64 *box, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(box)), "r"(bytes)
               : "memory");
}

DEV u32 peer_address(const void *pointer, u32 peer) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(peer));
  return address;
}

// Writes 1, 2 or 4 words to the peer's copy of `to`, which is aligned to them, and counts them in its copy of `box`.
template <int WORDS> DEV void mailbox_send(u64 *box, u32 peer, u32 *to, const u32 *from) {
#define DF_SEND(rest) "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes." rest ", [%1];"
  u32 address = peer_address(to, peer), counter = peer_address(box, peer);
  if constexpr (WORDS == 4)
    asm volatile(DF_SEND("v4.u32 [%0], {%2, %3, %4, %5}")::"r"(address), "r"(counter), "r"(from[0]), "r"(from[1]),
                 "r"(from[2]), "r"(from[3])
                 : "memory");
  else if constexpr (WORDS == 2)
    asm volatile(DF_SEND("v2.u32 [%0], {%2, %3}")::"r"(address), "r"(counter), "r"(from[0]), "r"(from[1]) : "memory");
  else
    asm volatile(DF_SEND("u32 [%0], %2")::"r"(address), "r"(counter), "r"(from[0]) : "memory");
}

// Waits until the round of that parity is complete. The first round is even.
DEV void mailbox_wait(u64 *box, u32 parity) {
  for (u32 done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(shared_address(box)), "r"(parity)
                 : "memory");
}
#else // declared for the templates that name them; no variant for such a device uses clusters
__device__ void mailbox_open(u64 *box), cluster_arrive(), cluster_wait(), mailbox_expect(u64 *box, u32 bytes),
    mailbox_wait(u64 *box, u32 parity);
template <int WORDS> __device__ void mailbox_send(u64 *box, u32 peer, u32 *to, const u32 *from);
#endif

// ---- Arithmetic

// The word that starts `bits` modulo 32 into `low`, and goes on into `high`.
DEV u32 funnel_shift(u32 low, u32 high, u32 bits) { return __funnelshift_r(low, high, bits); }

// Within 2 units in the last place. Both flush subnormals to zero.
DEV float exp2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEV float reciprocal_approx(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// NaN if either is. 0 is larger than -0.
DEV float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fmaxf(a, b);
#endif
}

DEV float min_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fminf(a, b);
#endif
}

DEV float widen_f16(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// Two floats, rounded to nearest even, in the halves of a word.
DEV u32 narrow_f16(float low, float high) {
  u32 word;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
#else
  asm("{ .reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
      : "=r"(word)
      : "f"(low), "f"(high));
#endif
  return word;
}

DEV u32 narrow_bf16(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  return word;
#else
  u32 a = __float_as_uint(low), b = __float_as_uint(high);
  return (low != low ? 0x7fff : (a + 0x7fff + (a >> 16 & 1)) >> 16) |
         (high != high ? 0x7fff : (b + 0x7fff + (b >> 16 & 1)) >> 16) << 16;
#endif
}

#endif
