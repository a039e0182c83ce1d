// The machine's matrix instructions, and the copies and barriers that feed them. Shared memory is reached by a
// shared_address. With g = lane / 4 and t = lane % 4, accumulator i of a lane is row g + 8 * (i / 2 % 2) and column
// 8 * (i / 4) + 2 * t + i % 2 of its warp's 16 rows.
#ifndef DF_MATRIX_PTX_CUH
#define DF_MATRIX_PTX_CUH

#define DF_PTX(...) asm volatile(__VA_ARGS__ : "memory")

// A bit for each lane of the warp.
DEV u32 vote(bool bit) { return __ballot_sync(~0u, bit); }

// As copy_async_if, for 16 bytes. A copy that is off writes zeros.
DEV void copy_or_clear(bool on, u32 to, const void *from) {
#if __CUDA_ARCH__ >= 800
  DF_PTX("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(on ? 16 : 0));
#else
  u32 words[4] = {};
  load_if<16>(on, from, words);
  DF_PTX("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]),
         "r"(words[3]));
#endif
}

// ---- Warps

// Four matrices of 8 rows of 16 bytes. Lanes 8 i to 8 i + 7 point at the rows of matrix i. A lane gets word t of row g,
// or if TRANSPOSED, half g of rows 2 t and 2 t + 1.
template <bool TRANSPOSED> DEV void load_matrices(u32 *to, u32 from) {
#define DF_LOAD_MATRICES(turn)                                                                                         \
  DF_PTX("ldmatrix.sync.aligned.m8n8.x4" turn ".shared.b16 {%0, %1, %2, %3}, [%4];"                                    \
         : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                                                          \
         : "r"(from))
  if constexpr (TRANSPOSED)
    DF_LOAD_MATRICES(".trans");
  else
    DF_LOAD_MATRICES("");
}

#define DF_FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define DF_LEFT "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])

// d += a b, for 16 rows and 8 columns, over 32 bytes. Floats are taken as TF32. Before sm_80 there is only f16.
template <class T> DEV void multiply(float *d, const u32 *a, const u32 *b) {
#if __CUDA_ARCH__ >= 800
#define DF_MMA(depth, type)                                                                                            \
  asm("mma.sync.aligned.m16n8" depth ".row.col.f32." type "." type                                                     \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                           \
      : DF_FOUR(0)                                                                                                     \
      : DF_LEFT, "r"(b[0]), "r"(b[1]))
  if constexpr (SAME<T, f16>)
    DF_MMA("k16", "f16");
  else if constexpr (SAME<T, bf16>)
    DF_MMA("k16", "bf16");
  else
    DF_MMA("k8", "tf32");
#else
  FOR(half, 2)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : DF_FOUR(0)
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
#endif
}

DEV u32 round_to_tf32(u32 bits) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}

// ---- Warpgroups of 128 threads, on sm_90a alone

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
struct __align__(64) TensorMap {
  u64 opaque[16];
};

// A barrier's round ends when so many threads have arrived, and the bytes that they expect have come.
DEV void barrier_open(u32 at, u32 count) { DF_PTX("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at), "r"(count)); }
DEV void barriers_publish() { DF_PTX("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::); }
DEV void barrier_arrive(u32 at) { DF_PTX("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(at)); }
DEV void barrier_expect(u32 at, u32 bytes) {
  DF_PTX("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at), "r"(bytes));
}

// Waits for the end of a round of that parity. On a new barrier, 1 passes.
DEV void barrier_wait(u32 at, u32 parity) {
  DF_PTX("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN; }" ::"r"(at),
         "r"(parity));
}

// Copies the map's box at these coordinates, with zeros for what lies outside, and counts its bytes at the barrier.
DEV void copy_box(u32 to, const TensorMap *map, u32 x, u32 y, u32 z, u32 barrier) {
  DF_PTX(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::
          "r"(to),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(barrier));
}

template <int COUNT> DEV void give_up_registers() { DF_PTX("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEV void take_registers() { DF_PTX("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// Products are issued in batches: open, multiply, close. Until its batch is awaited, a product's registers are its own.
DEV void open_products() { DF_PTX("wgmma.fence.sync.aligned;" ::); }
DEV void close_products() { DF_PTX("wgmma.commit_group.sync.aligned;" ::); }
template <int LEFT> DEV void await_products() { DF_PTX("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT)); }

// The compiler moves no use of these registers across this point.
template <int N> DEV void pin(float (&registers)[N]) {
  FOR(i, N) DF_PTX("" : "+f"(registers[i]) :);
}
template <int N> DEV void pin(u32 (&registers)[N]) {
  FOR(i, N) DF_PTX("" : "+r"(registers[i]) :);
}

// clang-format off
#define DF_SUMS16 DF_FOUR(0), DF_FOUR(4)
#define DF_SUMS32 DF_SUMS16, DF_FOUR(8), DF_FOUR(12)
#define DF_SUMS64 DF_SUMS32, DF_FOUR(16), DF_FOUR(20), DF_FOUR(24), DF_FOUR(28)
#define DF_SUMS80 DF_SUMS64, DF_FOUR(32), DF_FOUR(36)
#define DF_SUMS128 DF_SUMS80, DF_FOUR(40), DF_FOUR(44), DF_FOUR(48), DF_FOUR(52), DF_FOUR(56), DF_FOUR(60)
#define DF_NAMES16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define DF_NAMES32 DF_NAMES16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define DF_NAMES64 DF_NAMES32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define DF_NAMES80 DF_NAMES64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define DF_NAMES128 DF_NAMES80 ", %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, " \
                               "%56, %57, %58, %59, %60, %61, %62, %63"
#define DF_WGMMA_OF(type, n, rest, ...) \
  DF_PTX("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" DF_NAMES##n "}, " rest ";" \
         : DF_SUMS##n : __VA_ARGS__)
#define DF_WGMMA(n, ...) \
  if constexpr (N == n && SAME<T, f16>) DF_WGMMA_OF("f16", n, __VA_ARGS__); \
  if constexpr (N == n && SAME<T, bf16>) DF_WGMMA_OF("bf16", n, __VA_ARGS__)
// clang-format on

// d = a b', or if it ADDS d += a b', for 64 rows and N columns, over 16 elements. The operands are descriptors.
template <class T, int N, bool ADDS> DEV void multiply_tiles(float *d, u64 a, u64 b) {
  static_assert(N == 64 || N == 80 || N == 128);
  DF_WGMMA(64, "%32, %33, %34, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int(ADDS)));
  DF_WGMMA(80, "%40, %41, %42, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int(ADDS)));
  DF_WGMMA(128, "%64, %65, %66, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int(ADDS)));
}

// d += a b, where each warp has its rows of `a` in registers, as for `multiply`.
template <class T, int N> DEV void multiply_by_tile(float *d, const u32 *a, u64 b) {
  static_assert(N == 16 || N == 32 || N == 64 || N == 128);
  DF_WGMMA(16, "{%8, %9, %10, %11}, %12, 1, 1, 1, 1", DF_LEFT, "l"(b));
  DF_WGMMA(32, "{%16, %17, %18, %19}, %20, 1, 1, 1, 1", DF_LEFT, "l"(b));
  DF_WGMMA(64, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", DF_LEFT, "l"(b));
  DF_WGMMA(128, "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", DF_LEFT, "l"(b));
}
#endif

#endif
