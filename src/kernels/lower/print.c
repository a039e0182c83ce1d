/* A program as text, for whoever debugs index code or a rewrite. */
#include "kernels/lower/program.h"

#include <inttypes.h>

const char *df_access_class_name(df_access_class class) {
  static const char *const names[] = {
      [DF_ACCESS_SCATTERED] = "scattered", [DF_ACCESS_RUN] = "run",         [DF_ACCESS_VECTOR] = "vector",
      [DF_ACCESS_SPLAT] = "splat",         [DF_ACCESS_SHIFTED] = "shifted", [DF_ACCESS_PAIRS] = "pairs",
      [DF_ACCESS_STAGED] = "staged"};
  return names[class];
}

static const char *name_of(const df_instruction *it) {
  static const char *const kinds[] = {[DF_CODE_SIZE] = "size",         [DF_CODE_ROW] = "row",
                                      [DF_CODE_COLUMN] = "column",     [DF_CODE_ROW_TILE] = "row_tile",
                                      [DF_CODE_TERM] = "term",         [DF_CODE_COLUMN_TILE] = "column_tile",
                                      [DF_CODE_QUOTIENT] = "quotient", [DF_CODE_TO_INDEX] = "to_index",
                                      [DF_CODE_NEGATIVE] = "negative", [DF_CODE_FROM_INDEX] = "from_index",
                                      [DF_CODE_LITERAL] = "literal",   [DF_CODE_SCALAR] = "scalar",
                                      [DF_CODE_ABOUT] = "about",       [DF_CODE_REPORT] = "report",
                                      [DF_CODE_LOAD] = "load",         [DF_CODE_REDUCE] = "reduce",
                                      [DF_CODE_SCAN] = "scan",         [DF_CODE_STORE] = "store",
                                      [DF_CODE_CLOSE] = "close",       [DF_CODE_GIVE] = "give"};
  if (it->kind != DF_CODE_COMPUTE) return kinds[it->kind];
  return it->op == DF_OP_TEXT ? "cuda" : df_ops[it->op].name;
}

static const char *reduction_name(int reduction) {
  static const char *const names[] = {[DF_SUM] = "sum",         [DF_PRODUCT] = "product",
                                      [DF_MAX] = "max",         [DF_MIN] = "min",
                                      [DF_ANY] = "any",         [DF_ALL] = "all",
                                      [DF_ARGMAX] = "argmax",   [DF_ARGMIN] = "argmin",
                                      [DF_MOMENTS] = "moments", [DF_EXPONENTIALS] = "exponentials"};
  return names[reduction];
}

static void print_detail(df_text *text, const df_instruction *it) {
  if (it->kind == DF_CODE_SIZE && it->entry >= 0) {
    df_text_printf(text, " $%d", it->entry);
  } else if (it->kind == DF_CODE_LITERAL && df_dtype_is_real(it->dtype)) {
    df_text_printf(text, " %a", it->number.real);
  } else if (it->kind == DF_CODE_SIZE || it->kind == DF_CODE_LITERAL || it->kind == DF_CODE_SCALAR) {
    df_text_printf(text, " %" PRId64, it->number.integer);
  } else if (df_is_access(it)) {
    df_text_printf(text, " tensor%d", (int)it->number.integer);
  } else if (df_is_accumulation(it)) {
    df_text_printf(text, " %s root%d", reduction_name(it->op), (int)it->number.integer);
  } else if (it->kind == DF_CODE_GIVE) {
    df_text_printf(text, " part%d tensor%d", it->op, (int)it->number.integer);
  } else if (it->text) {
    df_text_put(text, " ");
    df_text_quote(text, it->text);
  }
}

void df_program_print(df_text *text, const df_program *program) {
  static const char *const variations[] = {"", " by row", " by column", " by row and column"};
  if (program->rows) df_text_printf(text, "rows %%%d, columns %%%d\n", program->rows, program->columns);
  DF_EACH_INSTRUCTION(program, it) {
    const char *type = it->dtype ? df_dtype_name(it->dtype) : "index";
    df_text_printf(text, "%%%d = %s %s", df_code_of(program, it), type, name_of(it));
    print_detail(text, it);
    int count = DF_COUNT(it->operands);
    while (count && !it->operands[count - 1]) count--;
    for (int k = 0; k < count; k++) df_text_printf(text, it->operands[k] ? " %%%d" : " _", it->operands[k]);
    if (it->varies) df_text_printf(text, "  #%s", variations[it->varies]);
    df_text_put(text, "\n");
  }
}
