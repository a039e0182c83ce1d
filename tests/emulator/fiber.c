#include "fiber.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10, MOST_STACKS = 16 * 1024, CACHE_LINE = 64, COLOURS = 32 };

static char *spare_stacks[MOST_STACKS];
static int spare_count, made_count;

/* A stack is known by its top. Tops are staggered, or all would compete for the same few lines of the cache. */
char *fiber_take_stack(void) {
  if (spare_count) return spare_stacks[--spare_count];
  char *memory = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED || mprotect(memory + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE) != 0) abort();
  return memory + GUARD_BYTES + STACK_BYTES - made_count++ % COLOURS * CACHE_LINE;
}

void fiber_give_stack(char *stack) { spare_stacks[spare_count++] = stack; }

#ifdef __x86_64__

enum { SAVED_REGISTERS = 6 };

/* The stack is laid out as fiber_switch leaves one, returning to `entry` as if it had been called. */
void fiber_init(fiber *self, char *stack, void (*entry)(void)) {
  void (**top)(void) = (void (**)(void))stack;
  top[-1] = NULL;
  top[-2] = entry;
  *self = top - 2 - SAVED_REGISTERS;
}

__asm__(".pushsection .text\n"
        ".globl fiber_switch\n"
        ".hidden fiber_switch\n"
        "fiber_switch:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov (%rsi), %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  pop %rax; jmp *%rax\n"
        ".popsection");

#else

void fiber_init(fiber *self, char *stack, void (*entry)(void)) {
  size_t bytes = STACK_BYTES - COLOURS * CACHE_LINE;
  getcontext(self);
  self->uc_stack = (stack_t){.ss_sp = stack - bytes, .ss_size = bytes};
  makecontext(self, entry, 0);
}

void fiber_switch(fiber *from, fiber *to) { swapcontext(from, to); }

#endif
