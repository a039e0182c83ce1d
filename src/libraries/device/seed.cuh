// A run's seed, unless one is given. The counter is on the device, so each replay of a CUDA graph moves it on too.

extern "C" __global__ void df_next_seed(char *result, u64 *counter, u64 given) {
  EACH_ITEM(i, 1) store_bits(result, i, 8, given ? given : atomicAdd(counter, 0x9e3779b97f4a7c15ull));
}
