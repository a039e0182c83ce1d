#include "fiber.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10, CACHE_LINE = 64, COLOURS = 32 };

/* A guard is a mapping of its own, and Linux allows a process 65,530. A cooperative grid may need more stacks. */
enum { MOST_GUARDS = 16 * 1024 };

static char *spare_stack; /* its top word names the next */
static int made_count;

/* A stack is known by its top. Tops are staggered, or all would compete for the same few lines of the cache. */
char *fiber_take_stack(void) {
  char *stack = spare_stack;
  if (stack) {
    spare_stack = ((char **)stack)[-1];
    return stack;
  }
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
  char *memory = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED || (made_count < MOST_GUARDS && mprotect(memory, GUARD_BYTES, PROT_NONE) != 0)) abort();
  return memory + GUARD_BYTES + STACK_BYTES - made_count++ % COLOURS * CACHE_LINE;
}

void fiber_give_stack(char *stack) {
  ((char **)stack)[-1] = spare_stack;
  spare_stack = stack;
}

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
