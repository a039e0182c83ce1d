/* The order in which a kernel walks a nest. This is the one place where that is decided.
 *
 * A kernel counts with up to four flat variables, and each axis is a digit of one of them. An axis that is tiled is two
 * digits: one within the tile, and one that counts tiles. A pack lies along the row or the column, and so may span
 * axes.
 */
#pragma once

#include "kernels/choose/nest.h"

typedef enum df_variable { DF_ROW, DF_COLUMN, DF_ROW_TILE, DF_COLUMN_TILE, DF_VARIABLE_COUNT } df_variable;

typedef struct df_digit {
  int axis;
  int64_t extent, step; /* it adds digit * step to the axis's index */
} df_digit;

typedef struct df_digits {
  int count;
  df_digit at[2 * DF_MOST_AXES]; /* from the innermost; none has the extent 1 */
  int64_t total;                 /* the product of the extents, or INT64_MAX */
} df_digits;

typedef struct df_order {
  df_digits of[DF_VARIABLE_COUNT];
  unsigned overhanging; /* bit a: the last tile of axis a reaches past its end */
} df_order;

/* The nest's axes, from the innermost. */
typedef struct df_axis_list {
  int count, at[DF_MOST_AXES];
} df_axis_list;

/* The orders of memory that are worth following: those of the heaviest load and store, or one where they agree. */
typedef struct df_leads {
  int count;
  const df_nest_access *accesses[2]; /* NULL where the program has no access in a pass */
  df_axis_list axes[2];
} df_leads;

df_leads df_find_leads(const df_nest *nest);

/* An order with no digits yet. This and the next two give NULL on failure. */
df_order *df_order_new(const df_nest *nest);

/* The kept axes as the row and the others as the column, or with `as_one_row` all as the column. */
const df_order *df_order_flat(const df_nest *nest, const df_axis_list *axes, bool as_one_row);

/* The rows of another order, tiles and all, as one flat row with no digit of a reduced axis. */
const df_order *df_order_of_results(const df_nest *nest, const df_order *order);

/* Adds an outer digit for a whole axis. */
void df_order_add(df_order *order, const df_nest *nest, int axis, df_variable variable);

/* Adds two: `extent` steps of the axis to `within`, and the rest to `between`. */
void df_order_add_tiled(df_order *order, const df_nest *nest, int axis, int64_t extent, df_variable within,
                        df_variable between);

/* Makes that axis the one that changes fastest, if it is among them. */
void df_order_put_first(df_digits *digits, int axis);

/* The axes that have a digit in a variable, as bits. */
unsigned df_axes_in(const df_digits *digits);

/* With digits, an affine index is a sum over the variable and its quotients by the products of its inner digits. This
 * is the coefficient of one, which is 0 wherever the index walks two digits as one. It wraps. */
int64_t df_coefficient(const df_affine *index, const df_digits *digits, int digit);

/* The index that is below 0 just where an axis is within its extent. */
df_affine df_past_end(const df_nest *nest, int axis);
