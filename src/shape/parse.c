/* The grammar of dims, conditions and questions: recursive descent, with one function for each rule. Dims and
 * conditions share it, as in Python, and each operator checks the kind of its operands. */
#include "base/checked.h"
#include "shape/syntax.h"

#include <string.h>

static df_phrase expression(df_parser *p);
static df_phrase unary(df_parser *p);

static bool descend(df_parser *p) {
  if (++p->nesting > DF_MOST_NESTING)
    df_fail(p->scope->env, DF_ERROR_LIMIT, "the expression nests more than %d deep", DF_MOST_NESTING);
  if (p->scope->arena.total > p->most_bytes)
    df_fail(p->scope->env, DF_ERROR_LIMIT, "the expression needs more than %d MB", DF_MOST_PARSE_BYTES >> 20);
  return !df_parse_failed(p);
}

static df_phrase placed(df_phrase phrase, const char *at) {
  phrase.at = at;
  return phrase;
}

static bool is_word(const char *at, size_t length, const char *word) {
  return length == strlen(word) && memcmp(at, word, length) == 0;
}

/* For the operators that are functions too. */
static df_phrase apply(df_parser *p, const char *function_name, df_phrase a, df_phrase b) {
  const df_function *function = df_function_named(function_name, strlen(function_name));
  return placed(function->apply(p, (df_phrase[]){a, b}, function->variant), a.at);
}

/* ---- Calls. Each is read from its first argument on, and is kept apart for the size of its frame. */

/* Reads a value's name and gives its rank, or -1 on failure. */
static int value_shape(df_parser *p, df_dim *shape) {
  const char *at = df_scan_next(p);
  df_text name = {.env = p->scope->env}, quoted = {.env = p->scope->env};
  if (!p->reader->lookup)
    df_scan_fail(p, at, DF_ERROR_FORMAT, "dim() and numel() name the values of a graph, and there is none");
  else
    df_scan_value_name(p, &name);
  int rank = df_parse_failed(p) ? -1 : p->reader->lookup(p->reader->user, df_text_string(&name), shape);
  if (!df_parse_failed(p) && (rank < 0 || rank > DF_MAX_RANK)) {
    df_text_quote(&quoted, df_text_string(&name));
    df_scan_fail(p, at, DF_ERROR_FORMAT, "there is no value named %s whose rank is known", df_text_string(&quoted));
  }
  df_text_free(&name);
  df_text_free(&quoted);
  return df_parse_failed(p) ? -1 : rank;
}

/* "numel(" name ")" | "dim(" name "," ["-"] integer ")" */
__attribute__((noinline)) static df_dim measure(df_parser *p, bool one_axis) {
  df_dim shape[DF_MAX_RANK] = {0};
  int rank = value_shape(p, shape);
  if (!one_axis) return df_dim_product(p->scope, rank, shape);
  df_scan_expect(p, ",", "',' and an axis");
  const char *at = df_parse_failed(p) ? NULL : df_scan_next(p);
  int64_t axis = df_parse_failed(p) ? 0 : df_scan_integer(p, df_scan_take(p, "-") ? -1 : 1);
  if (df_parse_failed(p)) return NULL;
  if (axis >= -rank && axis < rank) return df_dim_product(p->scope, 1, &shape[axis < 0 ? axis + rank : axis]);
  df_scan_fail(p, at, DF_ERROR_FORMAT, "the value has rank %d, so no such axis", rank);
  return NULL;
}

/* pieces = "(" expression "," expression ")" ["," pieces], of SymPy's Piecewise */
__attribute__((noinline)) static df_phrase pieces(df_parser *p) {
  if (!descend(p)) return DF_NO_PHRASE;
  df_scan_expect(p, "(", "'(', a value and its condition");
  df_phrase value = expression(p);
  df_scan_expect(p, ",", "',' and a condition");
  df_phrase condition = expression(p);
  df_scan_expect(p, ")", "')'");
  if (df_scan_take(p, ","))
    value = df_phrase_choose(p, condition, value, pieces(p));
  else if (!df_condition_is(condition.condition, true))
    df_scan_fail(p, condition.at, DF_ERROR_UNSUPPORTED, "the last condition of a Piecewise must be True");
  p->nesting--;
  return value;
}

/* arguments = expression ("," expression)* */
__attribute__((noinline)) static df_phrase arguments(df_parser *p, const df_function *function) {
  df_phrase list[DF_MOST_ARGUMENTS] = {expression(p)};
  for (int i = 1; i < function->arity; i++) {
    df_scan_expect(p, ",", i == 1 ? "',' and a second argument" : "',' and a third argument");
    list[i] = expression(p);
  }
  for (;;) {
    list[0] = placed(function->apply(p, list, function->variant), list[0].at);
    if (!function->folds || !df_scan_take(p, ",")) return list[0];
    list[1] = expression(p);
  }
}

/* call = function "(" arguments ")" */
static df_phrase call(df_parser *p, const char *name, size_t length) {
  const df_function *function = df_function_named(name, length);
  df_phrase result = DF_NO_PHRASE;
  if (function)
    result = arguments(p, function);
  else if (is_word(name, length, "dim") || is_word(name, length, "numel"))
    result.numerator = measure(p, *name == 'd');
  else if (is_word(name, length, "Piecewise"))
    result = pieces(p);
  else
    df_scan_fail(p, name, DF_ERROR_FORMAT,
                 "there is no function '%.*s': a dim is made of + - * // %%, min, max, ceildiv and broadcast",
                 (int)df_min64((int64_t)length, DF_LONGEST_QUOTED), name);
  df_scan_expect(p, ")", "')'");
  return result;
}

/* ---- Numbers */

/* In a guard, whatever is not a tensor's size, stride or offset is a Python int, of either sign. */
static df_dim guard_symbol(df_parser *p, const char *at, size_t length) {
  static const char *const measures[] = {".size(", ".stride(", ".storage_offset(", ".shape[", ".numel("};
  p->reader->at += length;
  for (int i = 0; i < DF_COUNT(measures); i++)
    if (memmem(at, length, measures[i], strlen(measures[i])))
      return df_intern_symbol(p->scope, at, length, p->in_condition);
  return df_intern_signed_symbol(p->scope, at, length);
}

/* word = [("math." | "torch.")] call | "True" | "False" | identifier. No word is reserved: a symbol may be named True.
 */
static df_phrase word(df_parser *p, const char *at) {
  size_t length = df_identifier_length(at);
  bool is_module = at[length] == '.' && (is_word(at, length, "math") || is_word(at, length, "torch"));
  if (is_module) at += length + 1;
  length = df_identifier_length(at);
  p->reader->at = at + length;
  if (df_scan_take(p, "(")) return call(p, at, length);
  if (is_module) df_scan_fail_expecting(p, "'('");
  if (df_parse_failed(p)) return DF_NO_PHRASE;
  bool is_truth = !p->reader->prefers_names && (is_word(at, length, "True") || is_word(at, length, "False"));
  if (is_truth && (p->in_condition || p->nesting > 1) &&
      df_scope_find_symbol(p->scope, *at == 'T' ? "True" : "False") < 0)
    return df_truth_phrase(df_make_constant(p->scope, *at == 'T'));
  df_dim symbol = df_intern_symbol(p->scope, at, length, p->in_condition);
  if (!symbol) p->reader->at = at;
  return df_whole_phrase(symbol);
}

/* primary = number | guard name | word | "(" expression ")" */
static df_phrase primary(df_parser *p) {
  const char *at = df_scan_next(p);
  if (*at >= '0' && *at <= '9') return df_scan_number(p);
  if (df_guard_name_length(at)) return df_whole_phrase(guard_symbol(p, at, df_guard_name_length(at)));
  if (df_identifier_length(at)) return word(p, at);
  df_scan_expect(p, "(", "a number, a name or '('");
  df_phrase value = expression(p);
  df_scan_expect(p, ")", "')'");
  return value;
}

/* power = primary [("**" | "^") unary]
 * JAX prints a power as `a^2`. With spaces around it, `^` is exclusive or: of conditions in SymPy, of bits in Python.
 */
static df_phrase power(df_parser *p) {
  const char *at = df_scan_next(p);
  df_phrase base = placed(primary(p), at);
  if (df_scan_take(p, "**")) return df_phrase_power(p, base, unary(p));
  const char *sign = df_parse_failed(p) ? NULL : df_scan_next(p);
  if (!sign || base.condition || !df_scan_take(p, "^")) return base;
  if (sign[1] == ' ') df_scan_fail(p, sign, DF_ERROR_FORMAT, "a dim has no exclusive or: a power is a**2 or a^2");
  return df_phrase_power(p, base, unary(p));
}

/* unary = ("-" | "+") unary | power */
static df_phrase unary(df_parser *p) {
  static const char least[] = "-9223372036854775808"; /* whose digits alone do not fit */
  if (!descend(p)) return DF_NO_PHRASE;
  const char *at = df_scan_next(p);
  df_phrase value;
  if (df_scan_take(p, "+"))
    value = unary(p);
  else if (*at == '-' && !strncmp(at, least, sizeof least - 1) && df_scan_take(p, "-"))
    value = df_whole_phrase(df_dim_constant(p->scope, df_scan_integer(p, -1)));
  else if (df_scan_take(p, "-"))
    value = df_phrase_negate(p, unary(p));
  else
    value = power(p);
  p->nesting--;
  return placed(value, at);
}

/* product = unary (("*" | "/" | "//" | "%") unary)* */
static df_phrase product(df_parser *p) {
  df_phrase left = unary(p);
  while (!df_parse_failed(p)) {
    const char *at = df_scan_next(p);
    df_dim_operation *division = df_scan_take(p, "//") ? df_dim_floordiv : df_scan_take(p, "%") ? df_dim_mod : NULL;
    if (division)
      left = df_phrase_quotient(p, division, left, unary(p), at);
    else if (df_scan_take(p, "*"))
      left = df_phrase_multiply(p, left, unary(p));
    else if (df_scan_take(p, "/"))
      left = df_phrase_divide(p, left, unary(p), at);
    else
      break;
  }
  return left;
}

/* sum = product (("+" | "-") product)* */
static df_phrase sum(df_parser *p) {
  df_phrase left = product(p);
  for (df_dim_operation *join; (join = df_scan_take(p, "+") ? df_dim_add : df_scan_take(p, "-") ? df_dim_sub : NULL);)
    left = df_phrase_combine(p, join, left, product(p));
  return left;
}

/* shift = sum (("<<" | ">>") sum)* */
static df_phrase shift(df_parser *p) {
  df_phrase left = sum(p);
  for (const char *name; (name = df_scan_take(p, "<<") ? "LShift" : df_scan_take(p, ">>") ? "RShift" : NULL);)
    left = apply(p, name, left, sum(p));
  return left;
}

/* ---- Conditions */

static bool take_comparison(df_parser *p, df_comparison *comparison) {
  static const struct {
    const char *sign;
    df_comparison comparison;
  } signs[] = {{"==", DF_EQ}, {"!=", DF_NE}, {"<=", DF_LE}, {">=", DF_GE}, {"<", DF_LT}, {">", DF_GT}};
  for (int i = 0; i < DF_COUNT(signs); i++) {
    *comparison = signs[i].comparison;
    if (df_scan_take(p, signs[i].sign)) return true;
  }
  return false;
}

/* comparison = shift (sign shift)*, where `a < b < c` is `a < b and b < c` */
static df_phrase comparison(df_parser *p) {
  df_phrase left = shift(p), result = left;
  df_comparison sign;
  for (int links = 0; take_comparison(p, &sign); links++) {
    df_phrase right = shift(p), link = df_phrase_compare(p, left, sign, right);
    result = links ? df_phrase_join(p, DF_CONDITION_AND, result, link) : link;
    left = right;
  }
  return result;
}

/* Takes `not` where an operand follows, unless it is a symbol's name. */
static bool take_not(df_parser *p) {
  const char *at = df_scan_next(p);
  if (!df_scan_take(p, "not")) return false;
  const char *after_name = p->reader->prefers_names ? "=<>!+*/%,)]-" : "=<>!+*/%,)]";
  bool is_name = *at == 'n' && (strchr(after_name, *df_scan_next(p)) || df_scope_find_symbol(p->scope, "not") >= 0);
  if (is_name) p->reader->at = at;
  return !is_name;
}

/* negation = "not" negation | comparison */
static df_phrase negation(df_parser *p) {
  if (df_parse_failed(p)) return DF_NO_PHRASE;
  const char *at = df_scan_next(p);
  if (!take_not(p)) return comparison(p);
  df_phrase result = descend(p) ? df_phrase_not(p, negation(p)) : DF_NO_PHRASE;
  p->nesting--;
  return placed(result, at);
}

/* conjunction = negation ("and" negation)* */
static df_phrase conjunction(df_parser *p) {
  df_phrase result = negation(p);
  while (df_scan_take(p, "and")) result = df_phrase_join(p, DF_CONDITION_AND, result, negation(p));
  return result;
}

/* exclusion = conjunction ("^" conjunction)* */
static df_phrase exclusion(df_parser *p) {
  df_phrase result = conjunction(p);
  while (df_scan_take(p, "^")) result = apply(p, "Xor", result, conjunction(p));
  return result;
}

/* disjunction = exclusion ("or" exclusion)* */
static df_phrase disjunction(df_parser *p) {
  df_phrase result = exclusion(p);
  while (df_scan_take(p, "or")) result = df_phrase_join(p, DF_CONDITION_OR, result, exclusion(p));
  return result;
}

/* expression = disjunction ["if" disjunction "else" expression] */
static df_phrase expression(df_parser *p) {
  df_phrase first = disjunction(p);
  if (!df_scan_take(p, "if") || !descend(p)) return first;
  df_phrase condition = disjunction(p);
  df_scan_expect(p, "else", "'else'");
  df_phrase result = df_phrase_choose(p, condition, first, expression(p));
  p->nesting--;
  return placed(result, first.at);
}

static df_condition whole_condition(df_parser *p) {
  bool was_in_condition = p->in_condition;
  p->in_condition = true;
  df_condition condition = expression(p).condition;
  p->in_condition = was_in_condition;
  if (!condition) df_scan_fail_expecting(p, "a comparison (== != < <= > >=)");
  return df_parse_failed(p) ? NULL : condition;
}

/* ---- The ways in */

static df_parser new_parser(df_scope *scope, df_dim_reader *reader, df_question *question) {
  return (df_parser){scope, reader, question, .most_bytes = scope->arena.total + DF_MOST_PARSE_BYTES};
}

static void expect_end(df_parser *p, const char *expected) {
  if (df_parse_failed(p)) return;
  const char *at = df_scan_next(p);
  if (at[strspn(at, " \t\r\n")]) df_scan_fail_expecting(p, expected);
}

df_dim df_dim_read(df_scope *scope, df_dim_reader *reader) {
  if (!df_scope_enter(scope)) return NULL;
  df_parser p = new_parser(scope, reader, NULL);
  return df_phrase_whole(&p, shift(&p));
}

df_condition df_condition_read(df_scope *scope, df_dim_reader *reader) {
  if (!df_scope_enter(scope)) return NULL;
  df_parser p = new_parser(scope, reader, NULL);
  return whole_condition(&p);
}

/* declaration = "signed" identifier. Takes one and makes its symbol, if one comes next. */
static bool take_declaration(df_parser *p) {
  const char *at = df_scan_next(p);
  const char *name = df_scan_take(p, "signed") ? df_scan_next(p) : "";
  size_t length = df_identifier_length(name);
  if (length && df_intern_signed_symbol(p->scope, name, length)) at = name + length;
  p->reader->at = at;
  return length > 0;
}

/* Declarations come last in the text, but are needed first, since dims are simplified as they are read. */
static void find_declarations(df_parser *p) {
  const char *start = p->reader->at, *at = start;
  while (*at && !df_parse_failed(p)) {
    size_t length = df_identifier_length(at);
    const char *closing = *at == '"' || *at == '\'' ? strchr(at + 1, *at) : NULL;
    p->reader->at = closing ? closing + 1 : at + (length ? length : 1);
    if (*at == ',' || is_word(at, length, "given")) take_declaration(p);
    at = p->reader->at;
  }
  if (!df_parse_failed(p)) p->reader->at = start;
}

/* question = expression ["given" given ("," given)*]
 * given = declaration | expression */
bool df_question_read(df_scope *scope, df_dim_reader *reader, bool is_claim, df_question *question) {
  df_parser p = new_parser(scope, reader, question);
  if (strstr(reader->at, "signed")) find_declarations(&p);
  if (is_claim)
    question->condition = whole_condition(&p);
  else
    question->dim = df_phrase_whole(&p, expression(&p));
  bool has_givens = df_scan_take(&p, "given");
  for (bool more = has_givens; more; more = df_scan_take(&p, ",")) {
    const char *at = df_scan_next(&p);
    if (!take_declaration(&p)) df_add_premise(&p, whole_condition(&p), at);
  }
  expect_end(&p, has_givens ? "an operator, ',' or the end" : "an operator, 'given' or the end");
  return !df_parse_failed(&p);
}

void df_fail_at_column(df_env *env, const char *text, const char *at) {
  size_t column = 1;
  for (; text < at; text++) column += (*text & 0xc0) != 0x80;
  if (env->status != DF_ERROR_MEMORY) df_fail_within(env, "column %zu: ", column);
}

/* Reads all of the text as a dim, or else as a condition. */
static const void *parse(df_scope *scope, const char *text, bool as_dim) {
  if (!df_scope_enter(scope)) return NULL;
  if (!text) {
    df_fail(scope->env, DF_ERROR_ARGUMENT, "the text is null");
    return NULL;
  }
  df_dim_reader reader = {.at = text};
  df_parser p = new_parser(scope, &reader, NULL);
  const void *result = as_dim ? (const void *)df_phrase_whole(&p, expression(&p)) : whole_condition(&p);
  expect_end(&p, "an operator or the end");
  if (!df_parse_failed(&p)) return result;
  df_fail_at_column(scope->env, text, reader.at);
  return NULL;
}

df_dim df_dim_parse(df_scope *scope, const char *text) { return parse(scope, text, true); }
df_condition df_condition_parse(df_scope *scope, const char *text) { return parse(scope, text, false); }

df_dim df_dim_try_parse(df_scope *scope, const char *text) {
  if (!df_scope_enter(scope)) return NULL;
  if (text && *text && !text[df_identifier_length(text)]) return df_dim_symbol(scope, text);
  df_env env;
  df_env_init(&env, &scope->env->allocator);
  df_scope *trial = df_scope_new_in(scope, &env);
  bool parses = df_dim_parse(trial, text) != NULL;
  df_scope_free(trial);
  if (env.status == DF_ERROR_MEMORY) df_fail(scope->env, env.status, "%s", env.message);
  return parses ? df_dim_parse(scope, text) : NULL;
}
