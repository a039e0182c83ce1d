// Read before each generated source, to make it host C++. It stands in for the CUDA language and for ptx.cuh.
// It includes no standard header and leaves the work to the emulator, since compiling is what the tests wait for.
#define DF_PTX_CUH

#include "machine.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define DEV inline

// Shared variables are all that lies in the module's .bss, which the emulator swaps as it moves between blocks.
#define __shared__ static
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];
static const emulated_machine *emulator __attribute__((section(".data")));

#define threadIdx (emulator->thread)
#define blockIdx (emulator->block)
#define blockDim (emulator->block_size)
#define gridDim (emulator->grid_size)
#define __syncthreads() emulator->barrier(__LINE__)

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

// ---- CUDA's intrinsics and mathematics

#define memcpy __builtin_memcpy
#define __float_as_uint(x) __builtin_bit_cast(u32, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (u32)(x))
#define __double_as_longlong(x) __builtin_bit_cast(i64, (double)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (i64)(x))

DEV u64 atomicAdd(u64 *word, u64 step) { return __atomic_fetch_add(word, step, __ATOMIC_RELAXED); }
DEV u32 __umulhi(u32 a, u32 b) { return (u64)a * b >> 32; }
DEV u64 __umul64hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }

#include "math.cuh"

// ---- ptx.cuh

#define NOTE(space, on, address, bytes)                                                                                \
  (emulator->is_counting ? emulator->count(space, on ? address : 0, bytes) : void())

enum { PLAIN, LAST_USE, READ_ONLY };

template <int BYTES, int USE = PLAIN> DEV void load_if(u32 on, const void *from, u32 *to) {
  if (USE == READ_ONLY && on) emulator->note_read_only(from, BYTES);
  NOTE(EMULATED_LOAD, on, from, BYTES);
  static_assert(BYTES == 1 || BYTES == 2 || BYTES == 4 || BYTES == 8 || BYTES == 16);
  if (on) emulator->load(BYTES, from, to);
}

template <int BYTES> DEV void load_coherent(const void *from, u32 *to) { load_if<BYTES>(true, from, to); }

template <int BYTES, bool = false> DEV void store_if(u32 on, void *to, const u32 *from) {
  NOTE(EMULATED_STORE, on, to, BYTES);
  static_assert(BYTES == 1 || BYTES == 2 || BYTES == 4 || BYTES == 8 || BYTES == 16);
  if (on) emulator->store(BYTES, to, from);
}

// Only dynamic shared memory is reached by its address.
DEV u32 shared_address(const void *pointer) { return (const char *)pointer - emulator->dynamic_shared; }
DEV u32 opaque(u32 word) { return word; }

template <int BYTES> DEV void copy_async_if(u32 on, u32 to, const void *from) {
  static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
  NOTE(EMULATED_LOAD, on, from, BYTES);
  if (on) emulator->copy_async(BYTES, emulator->dynamic_shared + to, from);
}

template <int BYTES> DEV void load_shared_if(u32 on, u32 from, u32 *to) {
  if (BYTES < 16) NOTE(EMULATED_SHARED, on, emulator->dynamic_shared + from, BYTES);
  if (on) memcpy(&(to[0] = 0), emulator->check_shared(emulator->dynamic_shared + from, BYTES), BYTES);
}

template <int BYTES> DEV void store_shared_if(u32 on, u32 to, const u32 *from) {
  NOTE(EMULATED_SHARED, on, emulator->dynamic_shared + to, BYTES);
  if (on) memcpy(emulator->check_shared(emulator->dynamic_shared + to, BYTES), from, BYTES);
}
#undef NOTE

DEV char *dynamic_shared() { return emulator->dynamic_shared; }
DEV void await_copies() { emulator->await_copies(); }
DEV void close_batch() { emulator->close_batch(); }
template <int LEFT> DEV void await_batches() { emulator->await_batches(LEFT); }
DEV void grid_barrier() { emulator->grid_barrier(); }
DEV u32 any_word() { return 0xfff5a5a5; } // a NaN, as a float and as the high one of two halves
DEV u32 in_register(u32 word) { return word; }
DEV void start_loads_now() {}
DEV void prefetch_if(u32, const void *) {}
DEV void let_next_kernel_start() {}
DEV void await_earlier_kernels() { emulator->await_earlier_kernels(); }
DEV void trap() { emulator->trap(); }

DEV u32 shuffle_from(u32 word, int lane, int line = __builtin_LINE()) { return emulator->shuffle(word, lane, line); }
DEV u32 shuffle_xor(u32 word, int mask, int line = __builtin_LINE()) {
  return emulator->shuffle(word, threadIdx.x ^ mask, line);
}

DEV void cluster_arrive() { emulator->cluster_arrive(); }
DEV void cluster_wait() { emulator->cluster_wait(); }
DEV void mailbox_open(u64 *box) { emulator->mailbox_open(box); }
DEV void mailbox_expect(u64 *box, u32 bytes) { emulator->mailbox_expect(box, bytes); }
template <int WORDS> DEV void mailbox_send(u64 *box, u32 peer, u32 *to, const u32 *from) {
  if (u64(to) % (4 * WORDS)) trap();
  for (int k = 0; k < WORDS; k++) emulator->mailbox_send(box, peer, to + k, from[k]);
}
DEV void mailbox_wait(u64 *box, u32 parity) { emulator->mailbox_wait(box, parity); }

DEV u32 funnel_shift(u32 low, u32 high, u32 bits) { return (u64(high) << 32 | low) >> bits % 32; }

DEV float widen_f16(u16 bits) { return emulator->widen_f16(bits); }
DEV u32 narrow_f16(float low, float high) { return emulator->narrow_f16(low, high); }

DEV u32 emulated_bf16(float x) {
  u32 bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
DEV u32 narrow_bf16(float low, float high) { return emulated_bf16(low) | emulated_bf16(high) << 16; }

#include "matrix.cuh"

// ---- The emulator ends a source with EMULATE(name, launch bounds) for each of its kernels.

template <class T> struct emulated_argument {
  char bytes[sizeof(T)]; // at any alignment, as the driver allows
};

template <auto KERNEL> struct emulated_call;
template <class... T, void (*KERNEL)(T...)> struct emulated_call<KERNEL> {
  static constexpr int bytes[] = {sizeof(T)..., 0};
  template <int... I> static void unpack(void **arguments) {
    KERNEL(__builtin_bit_cast(T, *(const emulated_argument<T> *)arguments[I])...);
  }
  static void run(void **arguments) { unpack<__integer_pack(sizeof...(T))...>(arguments); }
};

constexpr int emulated_most_threads(int threads = 1024, int = 1) { return threads; }

#define EMULATE(name, bounds)                                                                                          \
  extern "C" __attribute__((visibility("default")))                                                                    \
  const emulated_kernel emulated_##name = {#name,                                                                      \
                                           emulated_call<name>::run,                                                   \
                                           emulated_call<name>::bytes,                                                 \
                                           emulated_most_threads bounds,                                               \
                                           &emulator,                                                                  \
                                           __bss_start,                                                                \
                                           _end};
