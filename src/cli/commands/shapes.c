/* dimfuse shapes: the type and symbolic shape of each value of a graph, and the constraints on its inputs. */
#include "cli/cli.h"

#include <dimfuse/formats.h>

static void write_annotated(cli_call *cli, df_graph *graph, const char *path) {
  size_t length = 0;
  char *bytes = df_shapes_onnx(graph, &length);
  if (bytes)
    cli_write_file(cli, path, bytes, length);
  else
    cli_fail_within(cli, "%s: ", cli->operand);
  df_string_free(cli->context, bytes);
}

static cli_exit run(cli_call *cli) {
  df_graph *graph = cli_load_graph(cli, cli->operand);
  const int64_t *sizes = graph && cli_flag(cli, "dims") ? cli_given_sizes(cli, graph) : NULL;
  const char *output = cli_value(cli, "output");
  if (output && !cli_failed(cli)) write_annotated(cli, graph, output);
  char *report = cli_failed(cli) ? NULL : (cli_flag(cli, "json") ? df_shapes_json_at : df_shapes_text_at)(graph, sizes);
  if (report) fputs(report, stdout);
  df_string_free(cli->context, report);
  df_graph_free(graph);
  return CLI_YES;
}

const cli_command cli_shapes = {
    .name = "shapes",
    .usage = "GRAPH [--json] [-o ANNOTATED.onnx]",
    .summary = "infer the symbolic shape of every value",
    .description = "Prints the type and shape of each named value, in terms of the inputs' symbols,\n"
                   "and the constraints that those must meet. [...] is a shape of unknown rank.\n"
                   "A size that depends on data gets a new symbol, named after the op that makes it.\n"
                   "With --dims, the numbers stand beside the symbols.\n"
                   "To ask whether two sizes are equal, see 'dimfuse prove --help'.\n\n"
                   "A model written with -o refers to the same external data as the original, by\n"
                   "the same relative names, so keep it in the same folder.\n",
    .operand = "GRAPH",
    .takes_graph = true,
    .options =
        (const cli_option[]){
            {.name = "json", .help = "print JSON"},
            {.name = "output", .argument = "FILE", .help = "write the ONNX model back, annotated", .letter = 'o'},
            {0},
        },
    .run = run,
};
