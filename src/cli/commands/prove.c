/* dimfuse prove: judges one claim, or a file of them. Nothing is printed unless every claim can be judged. */
#include "cli/cli.h"

#include <dimfuse/formats.h>
#include <dimfuse/shape.h>

#include <string.h>

typedef struct hearing {
  cli_call *cli;
  df_graph *graph; /* may be NULL */
  df_scope *scope;
  const char **lines; /* of answers */
  size_t count;
  bool all_hold;
} hearing;

static int find_shape(void *graph, const char *name, df_dim *shape) {
  df_value value = df_graph_find(graph, name);
  int rank = df_value_rank(value);
  for (int axis = 0; axis < rank; axis++) shape[axis] = df_value_shape(value)[axis];
  return rank;
}

static bool judge(hearing *self, const char *claim) {
  df_answer *answer = df_prove_claim(self->scope, claim, self->graph ? find_shape : NULL, self->graph);
  if (!answer) return false;
  self->lines[self->count++] = cli_format(self->cli, "%s", answer->text);
  self->all_hold &= answer->truth == DF_ALWAYS;
  df_answer_free(answer);
  return !cli_failed(self->cli);
}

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

static void judge_file(hearing *self, const char *path) {
  size_t length, most = 1;
  char *line = cli_read_file(self->cli, path, &length);
  if (!line) return;
  if (strlen(line) != length) cli_fail(self->cli, "%s: holds a 0 byte, so it is not UTF-8 text", path);
  for (const char *at = line; *at; at++) most += *at == '\n' || *at == '\r';
  self->lines = cli_allocate(self->cli, most, sizeof *self->lines);
  if (strncmp(line, "\xef\xbb\xbf", 3) == 0) line += 3;
  for (size_t number = 1; *line && !cli_failed(self->cli); number++) {
    char *end = line + strcspn(line, "\r\n"), *next = end + (end[0] != '\0') + (end[0] == '\r' && end[1] == '\n');
    *end = '\0';
    cut_comment(line);
    if (line[strspn(line, " \t")] && !judge(self, line)) cli_fail_within(self->cli, "%s: line %zu, ", path, number);
    line = next;
  }
  if (!self->count) cli_fail(self->cli, "%s: holds no claim", path);
}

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
  df_scope *scope = df_analysis_scope(analysis);
  for (int n = 0; !cli_failed(cli) && (text = cli_nth_value(cli, "assume", n)); n++)
    if (df_assume(scope, df_condition_parse(scope, text))) cli_fail_within(cli, "--assume %s: ", cli_quote(cli, text));
  return scope;
}

static cli_exit prove(cli_call *cli) {
  const char *path = cli_value(cli, "file"), *only_line;
  if (path && cli->operand) return cli_fail(cli, "give a claim or --file, not both");
  if (!path && !cli->operand) return cli_fail(cli, "prove needs a claim, such as '2 * (S // 2) == S', or --file");
  df_analysis *analysis = df_analysis_new(cli->context, DF_NO_PROGRAM);
  hearing self = {cli, .lines = &only_line, .all_hold = true};
  self.scope = find_scope(&self, analysis);
  if (!cli_failed(cli) && path) judge_file(&self, path);
  if (!cli_failed(cli) && !path && !judge(&self, cli->operand)) cli_fail_within(cli, "the claim, ");
  for (size_t i = 0; i < self.count && !cli_failed(cli); i++) puts(self.lines[i]);
  df_graph_free(self.graph);
  df_analysis_free(analysis);
  return self.all_hold ? CLI_YES : CLI_NO;
}

const cli_command cli_prove = {
    .name = "prove",
    .usage = "CLAIM | --file FILE [--graph GRAPH]",
    .summary = "say whether a claim about sizes always holds",
    .description = "Judges a claim such as '(S // 8) * 8 == S given S % 8 == 0', where a name stands\n"
                   "for any integer from 0 up. Prints always, never, unknown, or sometimes with\n"
                   "values that make it true and values that make it false. The exit status is 0\n"
                   "only if every claim always holds.\n"
                   "\n"
                   "A dim is made of integers, names, + - * // %, min, max, ceildiv and broadcast.\n"
                   "Comparisons are joined by 'and' and 'or'. With --graph, the graph's constraints\n"
                   "are given too, and a claim can say dim(q, 1), dim(\"attn/mask\", 3) or numel(a).\n"
                   "So this asks whether two dims of a model are equal:\n"
                   "\n"
                   "  dimfuse prove --graph model.onnx 'dim(\"attn/q\", 1) == dim(mask, 1)'\n",
    .operand = "CLAIM",
    .operand_is_optional = true,
    .takes_graph = true,
    .options = (const cli_option[]){{"file", "FILE", "one claim a line; - for standard input", 0, false},
                                    {"graph", "GRAPH", "take the constraints and values of a graph", 0, false},
                                    {0}},
    .run = prove,
};
