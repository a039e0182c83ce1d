/* Loading: from memory, with options, with bad arguments, and with memory running out. */
#include "graph/ir.h"
#include "support/scarce.h"
#include "support/test.h"

#include <dimfuse/formats.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEED(name) SOURCE_ROOT "/tests/fuzz/cases/onnx/seed_" name

static const char encoder[] = SOURCE_ROOT "/data/encoder.onnx";
static const char structure[] = SEED("structure");

static size_t read_encoder(char *bytes, size_t room) {
  FILE *file = fopen(encoder, "rb");
  size_t length = fread(bytes, 1, room, file);
  ck_assert(feof(file));
  fclose(file);
  return length;
}

static void expect_failure(df_context *context, const void *result, df_status status, const char *words) {
  ck_assert_ptr_null(result);
  ck_assert_int_eq(df_context_status(context), status);
  ck_assert_msg(strstr(df_context_message(context), words), "%s", df_context_message(context));
  df_context_clear(context);
}

TEST(a_model_in_memory_need_not_outlive_the_call_and_its_annotated_copy_reads_the_same) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_load(context, encoder, NULL);
  size_t length;
  char *bytes = df_shapes_onnx(graph, &length);
  df_graph *again = df_graph_from_onnx(context, bytes, length, NULL, NULL);
  df_string_free(context, bytes);
  char *before = df_shapes_json(graph), *after = df_shapes_json(again);
  ck_assert_str_eq(before, after);
  ck_assert(strstr(after, "\"scores\": {\"dtype\": \"f32\", \"shape\": [\"batch\", 2, \"seq\", \"seq\"]}"));
  ck_assert(strstr(after, "\"seq <= 128\""));
  df_string_free(context, before);
  df_string_free(context, after);
  df_context_free(context);
  df_graph_free(graph);
  df_graph_free(again);
}

TEST(the_table_of_shapes_has_assumptions_applied) {
  df_context *context = df_context_new(NULL);
  df_load_options options = {.size = sizeof options, .assumptions = (const char *[]){"H == 8"}, .assumption_count = 1};
  df_graph *graph = df_graph_parse(context, "input x: f32[B, H]\nwide = x * x\ny = -wide\noutput y\n", &options);
  char *text = df_shapes_text(graph);
  ck_assert_str_eq(text, "inputs:\n  x  f32[B, 8]\nvalues:\n  wide  f32[B, 8]\noutputs:\n  y  f32[B, 8]\n"
                         "constraints:\n  H == 8\n");
  df_string_free(context, text);
  df_graph_free(graph);
  df_context_free(context);
}

TEST(the_host_gets_an_opaque_nodes_attributes_and_its_operands_in_place) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_load(context, structure, NULL);
  df_value mystery = df_graph_find(graph, "m")->operands[0], branch = df_graph_find(graph, "y2")->operands[0];
  ck_assert_str_eq(mystery->as.opaque->attributes, "{\"n\": 1, \"f\": [1.0], \"s\": \"s\", \"t\": [\"a\"]}");
  ck_assert_int_eq(df_constant_count(mystery->operands[1]), 0);
  ck_assert_ptr_eq(mystery->operands[2], df_graph_find(graph, "x"));
  ck_assert_int_eq(branch->operand_count, 3);
  ck_assert_ptr_eq(branch->operands[1], df_graph_find(graph, "y1"));
  df_graph_free(graph);
  df_context_free(context);
}

static const void *find_sizes(void *user, const char *location, size_t *length) {
  *length = 2 * sizeof(int64_t);
  return strcmp(location, "m") ? NULL : user;
}

TEST(external_data_can_come_from_the_hosts_memory) {
  /* Opset 17. The graph's one output is its one initializer, w: i64[2], whose data is at the location "m". */
  static const char model[] = "\x42\x02\x10\x11\x3a\x1f\x2a\x18\x08\x02\x10\x07\x42\x01w\x6a\x0d\x0a\x08location"
                              "\x12\x01m\x70\x01\x62\x03\x0a\x01w";
  df_context *context = df_context_new(NULL);
  df_load_options options = {.size = sizeof options, .find_data = find_sizes, .user = (int64_t[]){3, 5}};
  df_graph *graph = df_graph_from_onnx(context, model, sizeof model - 1, NULL, &options);
  df_value w = df_graph_find(graph, "w");
  ck_assert_str_eq(df_dim_text(df_graph_scope(graph), df_value_element(w, 1)), "5");
  ck_assert(!df_value_element(w, 2) && !df_value_element(w, -1) && !df_context_status(context));
  df_graph_free(graph);

  options.user = NULL;
  graph = df_graph_from_onnx(context, model, sizeof model - 1, NULL, &options);
  expect_failure(context, df_value_element(df_graph_find(graph, "w"), 0), DF_ERROR_HOST, "external data 'm'");
  df_graph_free(graph);
  df_context_free(context);
}

TEST(a_model_that_would_swell_in_decoding_is_refused) {
  static uint8_t bytes[4 + (1 << 20)] = {0x3a, 0x80, 0x80, 0x40}; /* a graph of 2^20 bytes, all empty nodes */
  for (size_t i = 4; i < sizeof bytes; i += 2) bytes[i] = 0x0a;
  df_context *context = df_context_new(NULL);
  expect_failure(context, df_graph_from_onnx(context, bytes, sizeof bytes, NULL, NULL), DF_ERROR_LIMIT, "decoding");
  df_context_free(context);
}

TEST(bad_arguments_are_named) {
  df_context *c = df_context_new(NULL);
  ck_assert_ptr_null(df_graph_load(NULL, encoder, NULL));
  ck_assert_ptr_null(df_shapes_text(NULL));
  expect_failure(c, df_graph_load(c, NULL, NULL), DF_ERROR_ARGUMENT, "NULL");
  expect_failure(c, df_graph_load(c, SOURCE_ROOT "/absent.onnx", NULL), DF_ERROR_IO, "absent.onnx: cannot read it");
  expect_failure(c, df_graph_load(c, SOURCE_ROOT, NULL), DF_ERROR_IO, "directory");
  expect_failure(c, df_graph_from_onnx(c, "", (size_t)1 << 31, NULL, NULL), DF_ERROR_LIMIT, "2 GB");
  expect_failure(c, df_graph_load(c, encoder, &(df_load_options){0}), DF_ERROR_ARGUMENT, "size");
  df_load_options options = {.size = sizeof options, .assumption_count = 1};
  expect_failure(c, df_graph_load(c, encoder, &options), DF_ERROR_ARGUMENT, "assumption 0");
  options.assumptions = (const char *[]){"seq >"};
  expect_failure(c, df_graph_load(c, encoder, &options), DF_ERROR_FORMAT, "assuming 'seq >'");
  options.assumptions = (const char *[]){"seq > 200"};
  expect_failure(c, df_graph_load(c, encoder, &options), DF_ERROR_SHAPE, "node 'placed'");
  df_context_free(c);
}

TEST(a_model_cut_anywhere_is_called_truncated) {
  static char bytes[1 << 15];
  size_t length = read_encoder(bytes, sizeof bytes);
  df_context *context = df_context_new(NULL);
  for (size_t kept = 1; kept < length; kept += kept < 20 || kept > length - 120 ? 1 : 97)
    expect_failure(context, df_graph_from_onnx(context, bytes, kept, NULL, NULL), DF_ERROR_FORMAT, "truncated");
  df_context_free(context);
}

static const struct {
  const char *path, *assumption;
} models[] = {{encoder, "seq % 2 == 0"}, {structure, "B >= 1"},  {SEED("attention"), NULL},
              {SEED("blocks"), NULL},    {SEED("einsum"), NULL}, {SEED("loop"), NULL},
              {SEED("quantized"), NULL}, {SEED("scan"), NULL},   {SEED("sequence"), NULL}};

/* Under AddressSanitizer an arena has no blocks, so there are too many allocations to fail each. Past so many they thin
 * out. */
#ifdef __SANITIZE_ADDRESS__
enum { FAILURES_IN_A_ROW = 100 };
#else
enum { FAILURES_IN_A_ROW = 1 << 30 };
#endif

TEST_EACH(each_allocation_of_loading_and_reporting_may_fail, sizeof models / sizeof *models) {
  const char *path = models[_i].path, *assumption = models[_i].assumption;
  df_load_options options = {.size = sizeof options, .assumptions = &assumption, .assumption_count = !!assumption};
  for (int failing = 2;; failing += 1 + failing / FAILURES_IN_A_ROW) { /* the first is the context */
    scarce.countdown = failing;
    df_context *context = scarce_context();
    df_graph *graph = df_graph_load(context, path, &options);
    size_t length;
    df_graph_free(df_graph_for_proofs(graph));
    df_graph_free(df_graph_with_inputs(graph, 0, NULL));
    df_string_free(context, df_shapes_text(graph));
    df_string_free(context, df_shapes_json(graph));
    df_string_free(context, df_shapes_onnx(graph, &length));
    df_status status = df_context_status(context);
    df_graph_free(graph);
    df_context_free(context);
    if ((scarce.countdown <= 0 ? status != DF_ERROR_MEMORY : status != DF_OK) || scarce.live)
      ck_abort_msg("with allocation %d failing: status %d, and %d blocks leaked", failing, status, scarce.live);
    if (scarce.countdown > 0) break;
  }
}

TEST_EACH(weights_within_a_model_are_held_once, 2) {
  /* Opset 17. The graph's one output is its one initializer, w: f32[2^20], as raw bytes or as packed floats. */
  static const char head[] = "\x42\x02\x10\x11\x3a\x98\x80\x80\x02\x62\x03\x0a\x01w\x2a\x8e\x80\x80\x02"
                             "\x08\x80\x80\x40\x10\x01\x42\x01w\x4a\x80\x80\x80\x02";
  static char bytes[sizeof head - 1 + (4 << 20)];
  memcpy(bytes, head, sizeof head - 1);
  bytes[sizeof head - 6] = _i ? '\x4a' : '\x22';
  df_context *context = scarce_context();
  df_graph *graph = df_graph_from_onnx(context, bytes, sizeof bytes, NULL, NULL);
  ck_assert_msg(df_constant_count(df_graph_find(graph, "w")) == 1 << 20, "%s", df_context_message(context));
  ck_assert_uint_lt(scarce.asked_bytes, 5 << 20);
  df_graph_free(graph);
  df_context_free(context);
}
