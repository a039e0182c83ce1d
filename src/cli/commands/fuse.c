/* dimfuse fuse: plans a graph, reports the plan, and shows or writes the kernels for some sizes. */
#include "cli/cli.h"

#include <dimfuse/code.h>
#include <dimfuse/formats.h>

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

enum { MOST_KERNELS_SHOWN = 16, MOST_CANDIDATES_SHOWN = 8 };

/* Binds a call at the sizes, on a GPU that is only described. It keeps the rest alive. */
static df_call *bind_offline(cli_call *cli, df_graph *graph, df_plan *plan, const int64_t *sizes) {
  df_device *device = df_device_new_offline(cli->context, (int)cli_number(cli, "arch", 75, 999, 90), 0);
  df_executable_options options = {.size = sizeof options, .native_commands = !cli_value(cli, "emit")};
  df_executable *executable = df_executable_new(plan, device, &options);
  df_call *call = df_call_new(cli->context, executable);
  df_executable_free(executable);
  df_device_free(device);
  df_scope *scope = df_graph_scope(graph);
  for (int i = 0; i < df_scope_symbol_count(scope) && !cli_failed(cli); i++)
    df_call_set_symbol(call, df_dim_text(scope, df_scope_symbol(scope, i)), sizes[i]);
  if (!cli_failed(cli)) df_call_bind_symbols(call);
  return call;
}

typedef struct emission {
  cli_call *cli;
  const char *folder;
  json_t *stale; /* as keys, the kernels' files that the folder's manifest names, and that are not written again */
} emission;

static bool is_name_of_ours(const char *name) {
  int end = 0;
  sscanf(name, "step_%*[0-9].cu%n", &end);
  sscanf(name, "setup_%*[0-9].cu%n", &end);
  return end && !name[end];
}

static void find_stale_files(emission *self) {
  const char *path = cli_format(self->cli, "%s/manifest.json", self->folder);
  json_t *manifest = path ? json_load_file(path, JSON_ALLOW_NUL, NULL) : NULL, *command;
  for (int i = 0; i < 2; i++) {
    size_t index;
    json_array_foreach(json_object_get(manifest, i ? "commands" : "setup"), index, command) {
      const char *name = json_string_value(json_object_get(command, "file"));
      if (name && is_name_of_ours(name) && json_object_set_new(self->stale, name, json_null()))
        cli_fail(self->cli, "out of memory");
    }
  }
  json_decref(manifest);
}

static df_status write_file(void *user, const char *name, const char *bytes, size_t length) {
  const emission *self = user;
  json_object_del(self->stale, name);
  const char *path = cli_format(self->cli, "%s/%s", self->folder, name);
  return path && cli_write_file(self->cli, path, bytes, length) ? DF_OK : DF_ERROR_IO;
}

static void emit(cli_call *cli, df_call *call, const char *folder) {
  emission self = {cli, folder, json_object()};
  find_stale_files(&self);
  df_call_emit(call, write_file, &self);
  const char *name;
  json_t *unused;
  json_object_foreach(self.stale, name, unused) {
    const char *path = cli_format(cli, "%s/%s", folder, name);
    if (path) cli_remove_file(cli, path);
  }
  json_decref(self.stale);
}

static void print_sizes(df_graph *graph, const int64_t *sizes) {
  df_scope *scope = df_graph_scope(graph);
  fputs("\nkernels", stdout);
  for (int i = 0; i < df_scope_symbol_count(scope); i++)
    printf("%s%s=%" PRId64, i ? "," : " at ", df_dim_text(scope, df_scope_symbol(scope, i)), sizes[i]);
  puts(":");
}

static void print_ranking(cli_call *cli, df_call *call, int step) {
  char *ranking = df_call_explain(call, step, MOST_CANDIDATES_SHOWN), *rest = ranking;
  for (const char *line; (line = strsep(&rest, "\n")) && *line;) printf("        %s\n", line);
  df_string_free(cli->context, ranking);
}

/* Each variant once, at the first step that uses it. */
static void print_kernels(cli_call *cli, const df_plan *plan, df_call *call, int count) {
  const char *shown[MOST_KERNELS_SHOWN];
  int shown_count = 0, setup_count = 0;
  while (setup_count < df_plan_step_count(plan) && df_plan_step(plan, setup_count)->setup) setup_count++;
  for (int i = 0; i < count; i++) {
    const df_command *command = df_call_command(call, i);
    bool is_new = command->kind == DF_COMMAND_KERNEL && command->step >= setup_count;
    for (int j = 0; j < shown_count && is_new; j++) is_new = strcmp(shown[j], command->variant) != 0;
    if (!is_new) continue;
    if (shown_count == MOST_KERNELS_SHOWN) {
      puts("      and others");
      return;
    }
    shown[shown_count++] = command->variant;
    printf("%4d  %s\n", command->step - setup_count, command->variant);
    if (cli_flag(cli, "explain") && df_plan_step(plan, command->step)->kind <= DF_STEP_MATMUL)
      print_ranking(cli, call, command->step);
  }
}

static void report_plan(cli_call *cli, df_graph *graph, df_plan *plan) {
  bool json = cli_flag(cli, "json"), dot = cli_flag(cli, "dot");
  bool shows_kernels = cli_value(cli, "dims") && !json && !dot;
  const char *folder = cli_value(cli, "emit"), *excuse = NULL;
  int64_t *sizes = cli_given_sizes(cli, graph);
  df_call *call = NULL;
  if (sizes && (folder || shows_kernels)) {
    cli_complete_sizes(cli, graph, sizes);
    call = bind_offline(cli, graph, plan, sizes);
  }
  if (folder && !cli_failed(cli) && cli_create_folder(cli, folder)) emit(cli, call, folder);
  int command_count = shows_kernels && !cli_failed(cli) ? df_call_choose(call, 0, NULL) : 0;
  if (!folder && df_context_status(cli->context) == DF_ERROR_UNSUPPORTED) { /* it still has a plan to show */
    excuse = cli_format(cli, "%s", df_context_message(cli->context));
    df_context_clear(cli->context);
  }

  df_report_options options = {sizeof options, cli_flag(cli, "explain"), shows_kernels ? sizes : NULL};
  char *report = cli_failed(cli) ? NULL : (json ? df_plan_json : dot ? df_plan_dot : df_plan_text)(plan, &options);
  if (report) fputs(report, stdout);
  if (report && excuse) {
    printf("\nno kernels to show: %s\n", excuse);
  } else if (report && shows_kernels) {
    print_sizes(graph, sizes);
    print_kernels(cli, plan, call, command_count);
  }
  df_string_free(cli->context, report);
  df_call_free(call);
}

static cli_exit fuse(cli_call *cli) {
  if (cli_flag(cli, "json") && cli_flag(cli, "dot")) return cli_fail(cli, "give --json or --dot, not both");
  if (cli_flag(cli, "arch") && !cli_flag(cli, "emit") && !cli_flag(cli, "dims"))
    return cli_fail(cli, "--arch chooses kernels, so it needs --emit or --dims");
  df_graph *graph = cli_load_graph(cli, cli->operand);
  if (!graph) return CLI_ERROR;
  df_plan *plan = df_plan_new(graph, NULL);
  if (plan) report_plan(cli, graph, plan);
  cli_fail_within(cli, "%s: ", cli->operand);
  df_plan_free(plan);
  df_graph_free(graph);
  return CLI_YES;
}

const cli_command cli_fuse = {
    .name = "fuse",
    .usage = "GRAPH [--json | --dot] [--explain] [--emit DIR]",
    .summary = "plan which ops share a kernel, and say why",
    .description = "Plans GRAPH once, with its sizes symbolic, and sums up the plan: its steps, and\n"
                   "the launches and bytes that fusion saves. It needs no GPU.\n"
                   "\n"
                   "A step's line has its sizes ([rows] x [columns] for a reduction, and +N for more\n"
                   "stores), its ops, and after -> the values that it stores. A product, a library op or\n"
                   "an opaque op is a step of its own; --explain says why others stay apart.\n"
                   "\n"
                   "With --dims it also shows the kernel variants for those sizes, and with --explain\n"
                   "how the candidates for each rank. A symbol that --dims leaves out gets a small\n"
                   "size.\n",
    .operand = "GRAPH",
    .takes_graph = true,
    .options = (const cli_option[]){{"explain", NULL, "give each verdict, and what would turn a refusal", 0, false},
                                    {"json", NULL, "print the steps as JSON", 0, false},
                                    {"dot", NULL, "print a drawing, for Graphviz", 0, false},
                                    {"emit", "DIR", "write each group's CUDA text, and a manifest", 0, false},
                                    {"arch", "N", "choose kernels for sm_N; 90 by default", 0, false},
                                    {0}},
    .run = fuse,
};
