/* Stacks of execution that take turns on one thread. */
#pragma once

#include <stddef.h>

#ifdef __x86_64__
typedef void *fiber; /* its stack pointer; swapcontext would be 70 times slower, as it makes a system call */
#else
#include <ucontext.h>
typedef ucontext_t fiber;
#endif

#pragma GCC visibility push(hidden)

/* Stacks are kept for ever, and the one given back last is taken first, as it is the warmest. */
char *fiber_take_stack(void);
void fiber_give_stack(char *stack);

/* `entry` starts at the first switch to the fiber, and must never return. */
void fiber_init(fiber *self, char *stack, void (*entry)(void));
void fiber_switch(fiber *from, fiber *to);

#pragma GCC visibility pop
