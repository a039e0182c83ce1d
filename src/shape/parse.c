/* The parser of dims, conditions and claims: recursive descent, with one function for each rule.
 *
 * Exporters write `floor(a/b)`, so an expression's value is a ratio of two dims until something needs a whole number.
 */
#include "shape/parse.h"

#include "base/checked.h"

#include <string.h>

typedef struct parser {
  df_scope *scope;
  df_dim_reader *reader;
  df_claim *claim; /* collects premises; may be NULL */
  int nesting;
  bool in_condition;
  size_t most_bytes;
} parser;

/* The denominator is NULL for a whole number, and the numerator after a failure. */
typedef struct ratio {
  df_dim numerator, denominator;
} ratio;

static ratio whole(df_dim dim) { return (ratio){dim, NULL}; }
static bool failed(const parser *p) { return df_failed(p->scope->env); }
static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static const char *next(parser *p) {
  while (*p->reader->at == ' ' || *p->reader->at == '\t') p->reader->at++;
  return p->reader->at;
}

/* Takes punctuation, or a whole word. After a failure it takes nothing, so every loop ends and the place stays. */
static bool take(parser *p, const char *token) {
  if (failed(p) || *next(p) != *token) return false;
  size_t length = strlen(token);
  if (strncmp(p->reader->at, token, length) != 0) return false;
  if (df_identifier_length(token) && df_identifier_length(p->reader->at) != length) return false;
  p->reader->at += length;
  return true;
}

static void fail_at(parser *p, const char *at, df_status status, const char *message) {
  if (failed(p)) return;
  p->reader->at = at;
  df_fail(p->scope->env, status, "%s", message);
}

static void fail_expecting(parser *p, const char *expected) {
  if (failed(p)) return;
  const char *at = next(p);
  int length = (int)df_min64((int64_t)df_identifier_length(at), 40);
  if (!*at || *at == '\n' || *at == '\r')
    df_fail(p->scope->env, DF_ERROR_FORMAT, "expected %s, but the line ends", expected);
  else if (*at < ' ' || *at > '~')
    df_fail(p->scope->env, DF_ERROR_FORMAT, "expected %s, not the byte 0x%02x", expected, (unsigned char)*at);
  else
    df_fail(p->scope->env, DF_ERROR_FORMAT, "expected %s, not '%.*s'", expected, length ? length : 1, at);
}

static void expect(parser *p, const char *token, const char *described) {
  if (!take(p, token)) fail_expecting(p, described);
}

static bool descend(parser *p) {
  if (++p->nesting > DF_MOST_NESTING)
    df_fail(p->scope->env, DF_ERROR_LIMIT, "the expression nests more than %d deep", DF_MOST_NESTING);
  if (p->scope->arena.total > p->most_bytes)
    df_fail(p->scope->env, DF_ERROR_LIMIT, "the expression needs more than %d MB", DF_MOST_PARSE_BYTES >> 20);
  return !failed(p);
}

static void add_premise(parser *p, df_condition condition, const char *at) {
  if (p->claim && condition && !df_condition_is(condition, true))
    (void)DF_PUSH(&p->scope->arena, &p->claim->premises, (df_premise){condition, at});
}

/* Notes where an operation is defined, since simplifying may hide it. */
static void require_defined(parser *p, df_atom_kind kind, df_dim a, df_dim b, const char *at) {
  if (failed(p)) return;
  if (kind == DF_ATOM_FLOORDIV && df_poly_is(b, 0))
    fail_at(p, at, DF_ERROR_SHAPE, "division by zero");
  else if (p->claim && (kind == DF_ATOM_BROADCAST || b->depth))
    add_premise(p, df_make_domain(p->scope, kind, a, b), at);
}

static df_dim times(parser *p, df_dim a, df_dim b) { return !a || !b ? (a ? a : b) : df_dim_mul(p->scope, a, b); }

static df_dim to_whole(parser *p, ratio value, const char *at) {
  if (!value.denominator || failed(p)) return failed(p) ? NULL : value.numerator;
  df_poly exact = df_poly_exact_quotient(&p->scope->scratch, value.numerator, value.denominator);
  if (exact) return df_intern(p->scope, exact);
  fail_at(p, at, DF_ERROR_FORMAT, "'/' may leave a fraction here: write '//', floor(a/b) or ceiling(a/b)");
  return NULL;
}

static ratio sum(parser *p);
static ratio unary(parser *p);

static df_dim whole_sum(parser *p) {
  const char *at = next(p);
  return failed(p) ? NULL : to_whole(p, sum(p), at);
}

/* integer = digit+ */
static int64_t integer(parser *p, int sign) {
  const char *at = next(p);
  int64_t value = 0;
  if (!is_digit(*at)) fail_expecting(p, "a whole number");
  for (; !failed(p) && is_digit(*p->reader->at); p->reader->at += !failed(p))
    if (!df_checked_mul(value, 10, &value) || !df_checked_add(value, (int64_t)sign * (*p->reader->at - '0'), &value))
      fail_at(p, at, DF_ERROR_LIMIT, "the number does not fit in 64 bits");
  return value;
}

/* name = identifier | a string in double or single quotes, where a backslash takes the next character as it is */
static void value_name(parser *p, df_text *name) {
  const char *at = next(p);
  size_t length = df_identifier_length(at);
  df_text_append(name, at, length);
  p->reader->at += length;
  if (length) return;
  if (*at != '"' && *at != '\'') {
    fail_expecting(p, "a value's name");
    return;
  }
  const char *end = at + 1;
  for (; *end && *end != *at; end++) {
    bool is_escape = *end == '\\' && end[1];
    end += is_escape;
    df_text_append(name, is_escape && *end == 'n' ? "\n" : is_escape && *end == 't' ? "\t" : end, 1);
  }
  if (*end)
    p->reader->at = end + 1;
  else
    fail_at(p, at, DF_ERROR_FORMAT, "the name has no closing quote");
}

/* Reads a value's name and gives its rank, or -1 on failure. */
static int value_shape(parser *p, df_dim *shape) {
  df_env *env = p->scope->env;
  const char *at = next(p);
  df_text name = {.env = env}, quoted = {.env = env};
  if (!p->reader->lookup)
    fail_at(p, at, DF_ERROR_FORMAT, "dim() and numel() name the values of a graph, and there is none");
  else
    value_name(p, &name);
  int rank = failed(p) ? -1 : p->reader->lookup(p->reader->user, df_text_string(&name), shape);
  if (!failed(p) && (rank < 0 || rank > DF_MAX_RANK)) {
    df_text_quote(&quoted, df_text_string(&name));
    p->reader->at = at;
    df_fail(env, DF_ERROR_FORMAT, "there is no value named %s whose rank is known", df_text_string(&quoted));
  }
  df_text_free(&name);
  df_text_free(&quoted);
  return failed(p) ? -1 : rank;
}

/* "numel(" name ")" | "dim(" name "," ["-"] integer ")", from the name on. Kept apart for the size of its frame. */
__attribute__((noinline)) static df_dim measure(parser *p, bool one_axis) {
  df_dim shape[DF_MAX_RANK] = {0};
  int rank = value_shape(p, shape);
  if (!one_axis) return df_dim_product(p->scope, rank, shape);
  expect(p, ",", "',' and an axis");
  const char *at = failed(p) ? NULL : next(p);
  int64_t axis = failed(p) ? 0 : integer(p, take(p, "-") ? -1 : 1);
  if (failed(p)) return NULL;
  if (axis >= -rank && axis < rank) return df_dim_product(p->scope, 1, &shape[axis < 0 ? axis + rank : axis]);
  p->reader->at = at;
  df_fail(p->scope->env, DF_ERROR_FORMAT, "the value has rank %d, so no such axis", rank);
  return NULL;
}

typedef df_dim operation(df_scope *scope, df_dim a, df_dim b);

static const struct function {
  const char *name;
  enum { TWO, TWO_OR_MORE, RATIO, DIM, NUMEL } arguments;
  df_atom_kind kind; /* says where it is defined */
  operation *apply;
} functions[] = {
    {"min", TWO_OR_MORE, DF_ATOM_MIN, df_dim_min},
    {"Min", TWO_OR_MORE, DF_ATOM_MIN, df_dim_min},
    {"max", TWO_OR_MORE, DF_ATOM_MAX, df_dim_max},
    {"Max", TWO_OR_MORE, DF_ATOM_MAX, df_dim_max},
    {"broadcast", TWO_OR_MORE, DF_ATOM_BROADCAST, df_dim_broadcast},
    {"ceildiv", TWO, DF_ATOM_FLOORDIV, df_dim_ceildiv},
    {"CeilDiv", TWO, DF_ATOM_FLOORDIV, df_dim_ceildiv},
    {"FloorDiv", TWO, DF_ATOM_FLOORDIV, df_dim_floordiv},
    {"Mod", TWO, DF_ATOM_FLOORDIV, df_dim_mod},
    {"PythonMod", TWO, DF_ATOM_FLOORDIV, df_dim_mod},
    {"floor", RATIO, DF_ATOM_FLOORDIV, df_dim_floordiv},
    {"ceiling", RATIO, DF_ATOM_FLOORDIV, df_dim_ceildiv},
    {"ceil", RATIO, DF_ATOM_FLOORDIV, df_dim_ceildiv},
    {"dim", DIM, DF_ATOM_SYMBOL, NULL},
    {"numel", NUMEL, DF_ATOM_SYMBOL, NULL},
};

/* arguments = sum ("," sum)* */
static df_dim arguments(parser *p, const struct function *function, const char *at) {
  if (!function->apply) return measure(p, function->arguments == DIM);
  if (function->arguments == RATIO) {
    ratio value = sum(p);
    return value.denominator ? function->apply(p->scope, value.numerator, value.denominator) : value.numerator;
  }
  df_dim result = whole_sum(p);
  expect(p, ",", "',' and a second argument");
  do {
    df_dim operand = whole_sum(p);
    if (function->kind == DF_ATOM_FLOORDIV || function->kind == DF_ATOM_BROADCAST)
      require_defined(p, function->kind, result, operand, at);
    result = function->apply(p->scope, result, operand);
  } while (function->arguments == TWO_OR_MORE && take(p, ","));
  return result;
}

/* call = function "(" arguments ")", from the arguments on */
static df_dim call(parser *p, const char *name, size_t length) {
  for (int i = 0; i < DF_COUNT(functions); i++) {
    if (strncmp(functions[i].name, name, length) != 0 || functions[i].name[length]) continue;
    df_dim result = arguments(p, &functions[i], name);
    expect(p, ")", "')'");
    return result;
  }
  p->reader->at = name;
  df_fail(p->scope->env, DF_ERROR_FORMAT,
          "there is no function '%.*s': the functions are min, max, ceildiv and broadcast",
          (int)df_min64((int64_t)length, 40), name);
  return NULL;
}

/* primary = integer | identifier | call | "(" sum ")" */
static ratio primary(parser *p) {
  const char *at = next(p);
  if (is_digit(*at)) return whole(df_dim_constant(p->scope, integer(p, 1)));
  if (take(p, "(")) {
    ratio value = sum(p);
    expect(p, ")", "')'");
    return value;
  }
  size_t length = df_identifier_length(at);
  if (!length) {
    fail_expecting(p, "a number, a name or '('");
    return whole(NULL);
  }
  p->reader->at += length;
  if (take(p, "(")) return whole(call(p, at, length));
  df_dim symbol = df_intern_symbol(p->scope, at, length, p->in_condition);
  if (!symbol) p->reader->at = at;
  return whole(symbol);
}

/* power = primary ["**" integer] */
static ratio power(parser *p) {
  ratio base = primary(p);
  if (!take(p, "**")) return base;
  const char *at = next(p);
  int64_t exponent = integer(p, 1);
  if (exponent > DF_MOST_DEGREE) fail_at(p, at, DF_ERROR_LIMIT, "the exponent is too large");
  ratio result = whole(df_dim_constant(p->scope, 1));
  for (; exponent > 0 && !failed(p); exponent--)
    result = (ratio){times(p, result.numerator, base.numerator), times(p, result.denominator, base.denominator)};
  return result;
}

/* unary = ("-" | "+") unary | power */
static ratio unary(parser *p) {
  static const char least[] = "-9223372036854775808"; /* whose digits alone do not fit */
  ratio value = whole(NULL);
  if (!descend(p)) return value;
  if (take(p, "+"))
    value = unary(p);
  else if (!strncmp(next(p), least, sizeof least - 1) && take(p, "-"))
    value = whole(df_dim_constant(p->scope, integer(p, -1)));
  else if (take(p, "-")) {
    value = unary(p);
    value.numerator = df_dim_sub(p->scope, df_dim_constant(p->scope, 0), value.numerator);
  } else
    value = power(p);
  p->nesting--;
  return value;
}

/* product = unary (("*" | "/" | "//" | "%") unary)* */
static ratio product(parser *p) {
  ratio left = unary(p);
  while (!failed(p)) {
    const char *at = next(p);
    operation *divide = take(p, "//") ? df_dim_floordiv : take(p, "%") ? df_dim_mod : NULL;
    if (!divide && !take(p, "*") && !take(p, "/")) break;
    ratio right = unary(p);
    if (divide) {
      df_dim a = to_whole(p, left, at), b = to_whole(p, right, at);
      require_defined(p, DF_ATOM_FLOORDIV, a, b, at);
      left = whole(divide(p->scope, a, b));
      continue;
    }
    if (*at == '/') {
      require_defined(p, DF_ATOM_FLOORDIV, left.numerator, right.numerator, at);
      right = (ratio){right.denominator, right.numerator};
    }
    left = (ratio){times(p, left.numerator, right.numerator), times(p, left.denominator, right.denominator)};
  }
  return left;
}

/* sum = product (("+" | "-") product)* */
static ratio sum(parser *p) {
  ratio left = product(p);
  for (operation *join; (join = take(p, "+") ? df_dim_add : take(p, "-") ? df_dim_sub : NULL);) {
    ratio right = product(p);
    if (left.denominator == right.denominator)
      left.numerator = join(p->scope, left.numerator, right.numerator);
    else {
      df_dim a = times(p, left.numerator, right.denominator), b = times(p, right.numerator, left.denominator);
      left = (ratio){join(p->scope, a, b), times(p, left.denominator, right.denominator)};
    }
  }
  return left;
}

/* Whether the parenthesis that opens at `at` holds a comparison, and so is a condition rather than part of a sum. */
static bool encloses_condition(const char *at) {
  char quote = 0;
  for (int open = 0; *at && *at != '\n' && open <= DF_MOST_NESTING; at++) {
    if (quote && *at == '\\' && at[1])
      at++;
    else if (quote)
      quote = (char)(*at == quote ? 0 : quote);
    else if (*at == '"' || *at == '\'')
      quote = *at;
    else if (*at == '<' || *at == '>' || *at == '=')
      return true;
    else if (!(open += (*at == '(') - (*at == ')')))
      break;
  }
  return false;
}

static bool take_comparison(parser *p, df_comparison *comparison) {
  static const struct {
    const char *sign;
    df_comparison comparison;
  } signs[] = {{"==", DF_EQ}, {"!=", DF_NE}, {"<=", DF_LE}, {">=", DF_GE}, {"<", DF_LT}, {">", DF_GT}};
  for (int i = 0; i < DF_COUNT(signs); i++) {
    *comparison = signs[i].comparison;
    if (take(p, signs[i].sign)) return true;
  }
  return false;
}

static df_condition disjunction(parser *p);

/* comparison = "(" disjunction ")" | sum (sign sum)+, where `a < b < c` is `a < b and b < c` */
static df_condition comparison(parser *p) {
  df_condition result = NULL;
  if (failed(p)) return NULL;
  if (*next(p) == '(' && encloses_condition(next(p))) {
    if (descend(p) && take(p, "(")) result = disjunction(p);
    p->nesting--;
    expect(p, ")", "')'");
    return result;
  }
  df_dim left = whole_sum(p);
  for (df_comparison sign; take_comparison(p, &sign);) {
    df_dim right = whole_sum(p);
    df_condition link = df_condition_compare(p->scope, left, sign, right);
    result = result ? df_condition_and(p->scope, result, link) : link;
    left = right;
  }
  if (!result) fail_expecting(p, "a comparison (== != < <= > >=)");
  return result;
}

/* conjunction = comparison ("and" comparison)* */
static df_condition conjunction(parser *p) {
  df_condition result = comparison(p);
  while (take(p, "and")) result = df_condition_and(p->scope, result, comparison(p));
  return result;
}

/* disjunction = conjunction ("or" conjunction)* */
static df_condition disjunction(parser *p) {
  df_condition result = conjunction(p);
  while (take(p, "or")) result = df_condition_or(p->scope, result, conjunction(p));
  return result;
}

static parser new_parser(df_scope *scope, df_dim_reader *reader, df_claim *claim) {
  return (parser){scope, reader, claim, 0, false, scope->arena.total + DF_MOST_PARSE_BYTES};
}

static void expect_end(parser *p, const char *expected) {
  if (!failed(p) && next(p)[strspn(next(p), " \t\r\n")]) fail_expecting(p, expected);
}

df_dim df_dim_read(df_scope *scope, df_dim_reader *reader) {
  if (!df_scope_enter(scope)) return NULL;
  parser p = new_parser(scope, reader, NULL);
  return whole_sum(&p);
}

df_condition df_condition_read(df_scope *scope, df_dim_reader *reader) {
  if (!df_scope_enter(scope)) return NULL;
  parser p = new_parser(scope, reader, NULL);
  p.in_condition = true;
  df_condition condition = disjunction(&p);
  return failed(&p) ? NULL : condition;
}

/* claim = disjunction ["given" disjunction ("," disjunction)*] */
bool df_claim_read(df_scope *scope, df_dim_reader *reader, df_claim *claim) {
  parser p = new_parser(scope, reader, claim);
  claim->condition = disjunction(&p);
  bool has_givens = take(&p, "given");
  for (bool more = has_givens; more; more = take(&p, ",")) {
    const char *at = next(&p);
    add_premise(&p, disjunction(&p), at);
  }
  expect_end(&p, has_givens ? "an operator, ',' or the end" : "an operator, 'given' or the end");
  return !failed(&p);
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
  parser p = new_parser(scope, &reader, NULL);
  p.in_condition = !as_dim;
  const void *result = as_dim ? (const void *)whole_sum(&p) : disjunction(&p);
  expect_end(&p, "an operator or the end");
  if (!failed(&p)) return result;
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
