/* dimfuse prove, simplify and bounds: each answers one question about dims, or a file of them.
 *
 * A person's file is answered whole or not at all. For another program, which reads JSON or writes to standard input,
 * each line is answered as soon as it is read, and a bad one gets its error for an answer. */
#include "cli/lines.h"

#include <dimfuse/formats.h>
#include <dimfuse/shape.h>

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

typedef struct question_kind {
  const char *noun, *example;
  df_answer *(*ask)(df_scope *scope, const char *question, df_shape_lookup *lookup, void *user);
  json_t *(*to_json)(const df_answer *answer);
} question_kind;

typedef struct hearing {
  cli_call *cli;
  const question_kind *kind;
  df_graph *graph; /* may be NULL */
  df_scope *scope;
  bool is_json, is_streaming;
  FILE *answers;
  size_t count, bad_count;
  bool all_hold;
} hearing;

/* ---- Answers */

static json_t *witness_json(const df_answer *answer, const int64_t *values) {
  json_t *witness = json_object();
  for (int i = 0; i < answer->symbol_count; i++)
    if (json_object_set_new(witness, answer->symbols[i], json_integer(values[i]))) {
      json_decref(witness);
      return NULL;
    }
  return witness;
}

static json_t *truth_json(const df_answer *answer) {
  if (answer->truth != DF_SOMETIMES) return json_pack("{si ss}", "version", 1, "truth", answer->text);
  return json_pack("{si ss so so}", "version", 1, "truth", "sometimes", "true_at",
                   witness_json(answer, answer->true_at), "false_at", witness_json(answer, answer->false_at));
}

static json_t *dim_json(const df_answer *answer) { return json_pack("{si ss}", "version", 1, "dim", answer->text); }

static json_t *bounds_json(const df_answer *answer) {
  json_t *low = answer->low == INT64_MIN ? json_null() : json_integer(answer->low);
  json_t *high = answer->high == INT64_MAX ? json_null() : json_integer(answer->high);
  return json_pack("{si so so}", "version", 1, "low", low, "high", high);
}

/* Takes over the object. */
static void put_json(hearing *self, json_t *object) {
  char *line = json_dumps(object, 0);
  if (line)
    fprintf(self->answers, "%s\n", line);
  else
    cli_fail(self->cli, "out of memory");
  free(line);
  json_decref(object);
}

/* Makes the context's failure the answer. */
static void put_error(hearing *self) {
  df_context *context = self->cli->context;
  json_t *error = self->is_json ? json_pack("{si ss}", "version", 1, "error", df_context_message(context)) : NULL;
  if (!self->is_json) fprintf(self->answers, "error: %s\n", df_context_message(context));
  df_context_clear(context);
  if (self->is_json) put_json(self, error);
  self->bad_count++;
}

static int find_shape(void *graph, const char *name, df_dim *shape) {
  df_value value = df_graph_find(graph, name);
  int rank = df_value_rank(value);
  for (int axis = 0; axis < rank; axis++) shape[axis] = df_value_shape(value)[axis];
  return rank;
}

static void hear(hearing *self, const char *question) {
  df_answer *answer = self->kind->ask(self->scope, question, self->graph ? find_shape : NULL, self->graph);
  self->count++;
  if (answer && self->is_json)
    put_json(self, self->kind->to_json(answer));
  else if (answer)
    fprintf(self->answers, "%s\n", answer->text);
  else if (self->is_streaming && df_context_status(self->cli->context) != DF_ERROR_MEMORY)
    put_error(self);
  self->all_hold &= answer && answer->truth == DF_ALWAYS;
  df_answer_free(answer);
  if (self->is_streaming) fflush(self->answers);
}

/* ---- Files */

/* Ends a line at its comment. A '#' within the quotes of a value's name starts none. */
static void cut_comment(char *line) {
  for (char quote = 0; *line; line++) {
    if (quote && *line == '\\' && line[1])
      line++;
    else if (*line == quote)
      quote = 0;
    else if (!quote && (*line == '"' || *line == '\''))
      quote = *line;
    else if (!quote && *line == '#')
      break;
  }
  *line = '\0';
}

/* A byte-order mark may start any line of files that were joined. */
static const char *question_in(char *line) {
  if (line[0] == '\xef' && line[1] == '\xbb' && line[2] == '\xbf') line += 3;
  cut_comment(line);
  const char *rest = line + strspn(line, " \t");
  while (strncmp(rest, "\u00a0", 2) == 0) rest += 2 + strspn(rest + 2, " \t");
  return *rest ? line : NULL;
}

static void hear_file(hearing *self, const char *path) {
  cli_call *cli = self->cli;
  cli_lines reader = cli_open_lines(cli, path, self->is_streaming);
  for (size_t number = 1; !cli_failed(cli) && !ferror(self->answers) && cli_read_line(cli, &reader); number++) {
    const char *question = question_in(reader.line);
    if (question) hear(self, question);
    cli_fail_within(cli, "%s: line %zu, ", path, number);
  }
  if (!self->count && !(self->is_json && reader.stream == stdin))
    cli_fail(cli, "%s: holds no %s", path, self->kind->noun);
  cli_close_lines(&reader);
}

/* ---- The commands */

/* The graph's scope, or the analysis's; either has what --assume says. */
static df_scope *find_scope(hearing *self, df_analysis *analysis) {
  cli_call *cli = self->cli;
  const char *path = cli_value(cli, "graph"), *text;
  if (path) {
    df_graph *loaded = cli_load_graph(cli, path);
    if (loaded) cli_given_sizes(cli, loaded);
    self->graph = df_graph_for_proofs(loaded);
    df_graph_free(loaded);
    return self->graph ? df_graph_scope(self->graph) : NULL;
  }
  if (cli_nth_value(cli, "dims", 0)) cli_fail(cli, "--dims needs --graph; to fix a size, use --assume 'B == 8'");
  if (cli_flag(cli, "set") || cli_flag(cli, "cache-room")) cli_fail(cli, "--set and --cache-room need --graph");
  df_scope *scope = df_analysis_scope(analysis);
  for (int n = 0; !cli_failed(cli) && (text = cli_nth_value(cli, "assume", n)); n++)
    if (df_assume(scope, df_condition_parse(scope, text))) cli_fail_within(cli, "--assume %s: ", cli_quote(cli, text));
  return scope;
}

static void hear_all(hearing *self, const char *path) {
  cli_call *cli = self->cli;
  char *held = NULL;
  size_t length = 0;
  self->answers = self->is_streaming ? stdout : open_memstream(&held, &length);
  if (!self->answers) {
    cli_fail(cli, "out of memory");
    return;
  }
  if (path)
    hear_file(self, path);
  else
    hear(self, cli->operand);
  if (!path) cli_fail_within(cli, "the %s, ", self->kind->noun);
  if (!self->is_streaming && (ferror(self->answers) | fclose(self->answers))) cli_fail(cli, "out of memory");
  if (held && !cli_failed(cli)) fputs(held, stdout);
  free(held);
  if (self->bad_count) cli_fail(cli, "%zu of %zu questions got an error for an answer", self->bad_count, self->count);
}

static cli_exit answer_questions(cli_call *cli, const question_kind *kind) {
  const char *path = cli_value(cli, "file");
  if (path && cli->operand) return cli_fail(cli, "give a %s or --file, not both", kind->noun);
  if (!path && !cli->operand)
    return cli_fail(cli, "%s needs a %s, such as '%s', or --file", cli->command->name, kind->noun, kind->example);
  df_analysis *analysis = df_analysis_new(cli->context, DF_NO_PROGRAM);
  hearing self = {cli, kind, .is_json = cli_flag(cli, "json"), .all_hold = true};
  self.is_streaming = self.is_json || (path && strcmp(path, "-") == 0);
  self.scope = find_scope(&self, analysis);
  if (!cli_failed(cli)) hear_all(&self, path);
  df_graph_free(self.graph);
  df_analysis_free(analysis);
  return self.all_hold ? CLI_YES : CLI_NO;
}

static cli_exit prove(cli_call *cli) {
  return answer_questions(cli, &(question_kind){"claim", "2 * (S // 2) == S", df_prove_claim, truth_json});
}

static cli_exit simplify(cli_call *cli) {
  return answer_questions(cli, &(question_kind){"dim", "S // 8 * 8 given S % 8 == 0", df_ask_simplest, dim_json});
}

static cli_exit bounds(cli_call *cli) {
  return answer_questions(cli, &(question_kind){"dim", "B * S given B <= 8, S <= 512", df_ask_bounds, bounds_json});
}

static const cli_option options[] = {
    {.name = "file", .argument = "FILE", .help = "one question a line; - answers standard input as it comes"},
    {.name = "graph", .argument = "GRAPH", .help = "take the constraints and values of a graph"},
    {.name = "json", .help = "print one JSON object for each answer"},
    {0},
};

const cli_command cli_prove = {
    .name = "prove",
    .usage = "CLAIM | --file FILE [--graph GRAPH] [--json]",
    .summary = "say whether a claim about sizes always holds",
    .description = "Judges a claim such as '(S // 8) * 8 == S given S % 8 == 0', where a name stands\n"
                   "for any integer from 0 up. Prints always, never, unknown, or sometimes with\n"
                   "values that make it true and values that make it false. The exit status is 0\n"
                   "only if every claim always holds.\n"
                   "\n"
                   "A dim is made of integers, names, + - * // %, min, max, ceildiv and broadcast.\n"
                   "Conditions have 'and', 'or' and 'not', and 'given signed u' lets u be negative.\n"
                   "What SymPy, PyTorch and JAX print is read too. With --graph, its constraints\n"
                   "are given too, and a claim can say dim(q, 1), dim(\"attn/mask\", 3) or numel(a).\n"
                   "So this asks whether two dims of a model are equal:\n"
                   "\n"
                   "  dimfuse prove --graph model.onnx 'dim(\"attn/q\", 1) == dim(mask, 1)'\n",
    .operand = "CLAIM",
    .operand_is_optional = true,
    .takes_graph = true,
    .options = options,
    .run = prove,
};

const cli_command cli_simplify = {
    .name = "simplify",
    .usage = "DIM | --file FILE [--graph GRAPH] [--json]",
    .summary = "print the simplest form of a size",
    .description = "Prints the simplest dim that is found to equal one such as\n"
                   "'(S // 8) * 8 given S % 8 == 0'. For the language, see 'dimfuse prove --help'.\n",
    .operand = "DIM",
    .operand_is_optional = true,
    .takes_graph = true,
    .options = options,
    .run = simplify,
};

const cli_command cli_bounds = {
    .name = "bounds",
    .usage = "DIM | --file FILE [--graph GRAPH] [--json]",
    .summary = "print how small and how large a size can be",
    .description = "Prints LOW HIGH for a dim such as 'B * S given B <= 8, S <= 512', with -inf and\n"
                   "inf where no bound is found. Both are proved, and as tight as a search can make\n"
                   "them. For the language, see 'dimfuse prove --help'.\n",
    .operand = "DIM",
    .operand_is_optional = true,
    .takes_graph = true,
    .options = options,
    .run = bounds,
};
