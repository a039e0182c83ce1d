/* Indices as dim expressions, and their translation to instructions.
 *
 * The row, the column and each gathered index is a symbol of a child scope, and layout ops only rewrite expressions
 * over them. No axes are ever merged by hand: the offset of a dense operand, written in the digits of a flat index,
 * cancels back to that index. The scope is told nothing about the symbols' ranges, since `column < N` would also say
 * that N is not 0, and code outside the loop runs where it is. */
#pragma once

#include "kernels/lower/program.h"

typedef struct df_indexer {
  df_scope *scope;
  df_program *program;
  int first_symbol;           /* the symbols from this number on are indices */
  DF_LIST(df_code) variables; /* the instruction for each */
  df_table translated;
} df_indexer;

/* The symbol that stands for an instruction. Nothing else may make symbols in the scope while the indexer is in use.
 */
df_dim df_index_variable(df_indexer *indexer, df_code code);

df_code df_index_code(df_indexer *indexer, df_dim index);

/* Guards for `index < bound` and `index >= bound`. */
df_code df_index_below(df_indexer *indexer, df_dim index, df_dim bound);
df_code df_index_from(df_indexer *indexer, df_dim index, df_dim bound);

/* Between a row-major position and the index in a shape, none of whose sizes is the number 0. */
void df_index_split(df_scope *scope, df_dim flat, int rank, const df_dim *shape, df_dim *index);
df_dim df_index_join(df_scope *scope, int rank, const df_dim *shape, const df_dim *index);

/* The same element's index in another shape with as many elements. */
void df_index_reshape(df_indexer *indexer, int rank, const df_dim *shape, const df_dim *index, int new_rank,
                      const df_dim *new_shape, df_dim *new_index);
