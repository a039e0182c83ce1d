/* Device memory: host memory whose bounds are known to the byte, and whose traffic is counted. */
#include "internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The gap keeps an overrun from landing in the next allocation. */
enum { ALIGNMENT = 256, GAP_BYTES = 1024 };

typedef struct allocation {
  uintptr_t base;       /* as cuMemAlloc gave it */
  uintptr_t start, end; /* what may be touched */
  size_t bytes;
  emulator_traffic traffic;
} allocation;

static allocation *allocations; /* by address */
static int count, capacity;
static size_t used_bytes;

/* How many allocations begin at or before the address. */
static int count_up_to(uintptr_t address) {
  int low = 0, high = count;
  while (low < high) {
    int middle = (low + high) / 2;
    if (allocations[middle].base <= address)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

/* The allocation that holds an address, or that it has just missed. */
static allocation *find_near(uintptr_t address) {
  int i = count_up_to(address + GAP_BYTES) - 1;
  return i >= 0 && address < allocations[i].base + allocations[i].bytes + GAP_BYTES ? &allocations[i] : NULL;
}

emulator_traffic *emulator_access(const void *address, size_t bytes, char why[WHY_BYTES]) {
  static emulator_traffic host_traffic;
  static bool allows_host_memory;
  uintptr_t at = (uintptr_t)address;
  allocation *near = find_near(at);
  if (near && at >= near->start && at <= near->end && bytes <= near->end - at) return &near->traffic;
  if (!near && (allows_host_memory || (allows_host_memory = getenv("EMULATED_HOST_MEMORY")))) return &host_traffic;
  if (near)
    snprintf(why, WHY_BYTES, "%zu bytes at offset %td of an allocation of %zu", bytes, (ptrdiff_t)(at - near->start),
             (size_t)(near->end - near->start));
  else
    snprintf(why, WHY_BYTES, "%zu bytes at %p, which is in no allocation", bytes, address);
  return NULL;
}

void emulator_confine(const void *start, size_t bytes) {
  LOCK();
  allocation *near = find_near((uintptr_t)start);
  if (!near) abort();
  near->start = (uintptr_t)start;
  near->end = near->start + bytes;
}

emulator_traffic emulator_traffic_at(const void *address) {
  LOCK();
  const allocation *near = find_near((uintptr_t)address);
  return near ? near->traffic : (emulator_traffic){0};
}

static int allocate(df_cu_address *address, size_t bytes) {
  if (!bytes) return emulator_complain(INVALID_VALUE, "cuMemAlloc is asked for 0 bytes");
  if (bytes > MEMORY_BYTES - used_bytes) return OUT_OF_MEMORY;
  if (count == capacity) allocations = reallocarray(allocations, (size_t)(capacity += 64), sizeof *allocations);
  void *memory;
  if (!allocations || posix_memalign(&memory, ALIGNMENT, bytes + 2 * GAP_BYTES) != 0) return OUT_OF_MEMORY;
  uintptr_t base = (uintptr_t)memset(memory, POISON, bytes + 2 * GAP_BYTES) + GAP_BYTES;
  int i = count_up_to(base);
  memmove(&allocations[i + 1], &allocations[i], (size_t)(count++ - i) * sizeof *allocations);
  allocations[i] = (allocation){.base = base, .start = base, .end = base + bytes, .bytes = bytes};
  used_bytes += bytes;
  emulator_live++;
  *address = base;
  return 0;
}

static int release(df_cu_address address) {
  if (!address) return 0;
  int i = count_up_to(address) - 1;
  if (i < 0 || allocations[i].base != address) return emulator_complain(INVALID_VALUE, "cuMemFree of no allocation");
  used_bytes -= allocations[i].bytes;
  memmove(&allocations[i], &allocations[i + 1], (size_t)(--count - i) * sizeof *allocations);
  emulator_object_free((char *)address - GAP_BYTES);
  return 0;
}

int cuMemAlloc_v2(df_cu_address *address, size_t bytes) {
  ENTER(OUT_OF_MEMORY);
  NEED_CONTEXT();
  return emulator_breaks_capture(__func__, false) ? CAPTURE_UNSUPPORTED : allocate(address, bytes);
}

int cuMemFree_v2(df_cu_address address) {
  ENTER_TO_FREE();
  NEED_CONTEXT();
  return emulator_breaks_capture(__func__, false) ? CAPTURE_UNSUPPORTED : release(address);
}

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
  ENTER(OUT_OF_MEMORY);
  NEED_CONTEXT();
  if (!(flags & DF_CU_MEMHOSTALLOC_DEVICEMAP))
    return emulator_complain(INVALID_VALUE, "only mapped memory is emulated");
  df_cu_address address = 0;
  int status = emulator_breaks_capture(__func__, false) ? CAPTURE_UNSUPPORTED : allocate(&address, bytes);
  *memory = (void *)address;
  return status;
}

int cuMemFreeHost(void *memory) {
  ENTER_TO_FREE();
  NEED_CONTEXT();
  return emulator_breaks_capture(__func__, false) ? CAPTURE_UNSUPPORTED : release((uintptr_t)memory);
}

static int run_release(void *work) { return release(*(df_cu_address *)work); }

/* In a graph, such memory serves for one launch. */
int cuMemAllocAsync(df_cu_address *address, size_t bytes, df_cu_stream stream) {
  (void)stream;
  ENTER(OUT_OF_MEMORY);
  NEED_CONTEXT();
  return allocate(address, bytes);
}

int cuMemFreeAsync(df_cu_address address, df_cu_stream stream) {
  ENTER_TO_FREE();
  return emulator_submit(stream, run_release, &address, sizeof address);
}

/* A copy, or without `from` a fill. */
typedef struct transfer {
  void *to;
  const void *from, *on_device;
  size_t bytes;
  int value;
} transfer;

static int run_transfer(void *work) {
  const transfer *self = work;
  char why[WHY_BYTES];
  if (!self->bytes) return 0;
  if (!emulator_access(self->on_device, self->bytes, why)) return emulator_complain(INVALID_VALUE, "a copy of %s", why);
  if (self->from)
    memcpy(self->to, self->from, self->bytes);
  else
    memset(self->to, self->value, self->bytes);
  return 0;
}

int cuMemcpyHtoDAsync_v2(df_cu_address to, const void *from, size_t bytes, df_cu_stream stream) {
  ENTER(UNKNOWN_ERROR);
  return emulator_submit(stream, run_transfer, &(transfer){(void *)to, from, (void *)to, bytes, 0}, sizeof(transfer));
}

int cuMemcpyDtoHAsync_v2(void *to, df_cu_address from, size_t bytes, df_cu_stream stream) {
  ENTER(UNKNOWN_ERROR);
  return emulator_submit(stream, run_transfer, &(transfer){to, (void *)from, (void *)from, bytes, 0}, sizeof(transfer));
}

int cuMemcpyDtoDAsync_v2(df_cu_address to, df_cu_address from, size_t bytes, df_cu_stream stream) {
  ENTER(UNKNOWN_ERROR);
  char why[WHY_BYTES];
  if (!emulator_access((void *)from, bytes, why)) return emulator_complain(INVALID_VALUE, "a copy of %s", why);
  return emulator_submit(stream, run_transfer, &(transfer){(void *)to, (void *)from, (void *)to, bytes, 0},
                         sizeof(transfer));
}

int cuMemsetD8Async(df_cu_address to, unsigned char value, size_t bytes, df_cu_stream stream) {
  ENTER(UNKNOWN_ERROR);
  return emulator_submit(stream, run_transfer, &(transfer){(void *)to, NULL, (void *)to, bytes, value},
                         sizeof(transfer));
}
