/* Graph tests state a few lines of .df and the text that should come of them. Each result lasts until the next call. */
#pragma once

#include "graph/build.h"
#include "support/test.h"

#include <dimfuse/formats.h>

#include <string.h>

/* The type of y, then the constraints: "f32[B, 4] if H == 4"; or the failure's cause. */
const char *type_of(const char *text);

/* The definitions that are left after clean-up, where y is the output, joined by "; ". */
const char *cleaned(const char *text);

/* The elements of y from the reference evaluator, as "1 2.5 nan"; or the failure's cause. Element i of an input is
 * i + 1. The symbols take `sizes` in the order of their making. */
const char *elements_at(const char *text, const int64_t *sizes);
#define ELEMENTS(text, ...) elements_at(text, (int64_t[]){__VA_ARGS__})

#define EXPECT(got, wanted)                                                                                            \
  do {                                                                                                                 \
    const char *text_ = (got);                                                                                         \
    ck_assert_msg(strcmp(text_, wanted) == 0, "%s\n  gave: %s\n  not:  %s", #got, text_, wanted);                      \
  } while (0)

#define EXPECT_PART(got, wanted)                                                                                       \
  do {                                                                                                                 \
    const char *text_ = (got);                                                                                         \
    ck_assert_msg(strstr(text_, wanted), "%s\n  gave: %s\n  with no: %s", #got, text_, wanted);                        \
  } while (0)
