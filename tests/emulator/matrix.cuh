// Stands in for matrix_ptx.cuh.
#define DF_MATRIX_PTX_CUH
#define __grid_constant__
#define __ffs __builtin_ffs
#define __clz(word) ((word) ? __builtin_clz(word) : 32)
#define LINE int line = __builtin_LINE()

struct f16;
struct bf16;
template <class T> constexpr emulated_real EMULATED_REAL = EMULATED_TF32;
template <> constexpr emulated_real EMULATED_REAL<f16> = EMULATED_F16;
template <> constexpr emulated_real EMULATED_REAL<bf16> = EMULATED_BF16;

DEV u32 vote(bool bit, LINE) { return emulator->matrix->vote(bit, line); }

DEV void copy_or_clear(bool on, u32 to, const void *from) {
  copy_async_if<16>(on, to, from);
  if (!on) __builtin_memset(emulator->check_shared(emulator->dynamic_shared + to, 16), 0, 16);
}

template <bool TRANSPOSED> DEV void load_matrices(u32 *to, u32 from, LINE) {
  emulator->matrix->load_matrices(TRANSPOSED, to, from, line);
}

template <class T> DEV void multiply(float *d, const u32 *a, const u32 *b, LINE) {
  emulator->matrix->multiply(EMULATED_REAL<T>, d, a, b, line);
}

DEV u32 round_to_tf32(u32 bits) { return (bits & 0x7f800000) == 0x7f800000 ? bits : (bits + 0x1000) & ~0x1fffu; }

struct TensorMap {
  u64 opaque[16];
};

DEV void barrier_open(u32 at, u32 count) { emulator->matrix->barrier_open(at, count); }
DEV void barriers_publish() {}
DEV void barrier_arrive(u32 at) { emulator->matrix->barrier_arrive(at, 0); }
DEV void barrier_expect(u32 at, u32 bytes) { emulator->matrix->barrier_arrive(at, bytes); }
DEV void barrier_wait(u32 at, u32 parity, LINE) { emulator->matrix->barrier_wait(at, parity, line); }

DEV void copy_box(u32 to, const TensorMap *map, u32 x, u32 y, u32 z, u32 barrier) {
  const u32 corner[] = {x, y, z};
  emulator->matrix->copy_box(to, map, corner, barrier);
}

template <int COUNT> DEV void give_up_registers() { static_assert(COUNT % 8 == 0 && COUNT >= 24); }
template <int COUNT> DEV void take_registers() { static_assert(COUNT % 8 == 0 && COUNT <= 256); }
template <class T, int N> DEV void pin(T (&)[N]) {}

DEV void open_products(LINE) { emulator->matrix->open_products(line); }
DEV void close_products(LINE) { emulator->matrix->close_products(line); }
template <int LEFT> DEV void await_products(LINE) { emulator->matrix->await_products(LEFT, line); }

template <class T, int N, bool ADDS> DEV void multiply_tiles(float *d, u64 a, u64 b, LINE) {
  const emulated_product product = {EMULATED_REAL<T>, N, ADDS, d, nullptr, a, b};
  emulator->matrix->issue_product(&product, line);
}

template <class T, int N> DEV void multiply_by_tile(float *d, const u32 *a, u64 b, LINE) {
  const emulated_product product = {EMULATED_REAL<T>, N, true, d, a, 0, b};
  emulator->matrix->issue_product(&product, line);
}
#undef LINE
