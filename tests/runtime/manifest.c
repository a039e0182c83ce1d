/* A host that has nothing but the emitted files runs them, and gets what the CPU gets. */
#include "rig.h"

#include "cuda/device.h"
#include "emulator/internal.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

static df_status keep_file(void *files, const char *name, const char *bytes, size_t length) {
  ck_assert_ptr_null(json_object_get(files, name));
  return json_object_set_new(files, name, json_stringn(bytes, length)) ? DF_ERROR_IO : DF_OK;
}

static const char *string(json_t *object, const char *key) { return json_string_value(json_object_get(object, key)); }
static int64_t number(json_t *object, const char *key) { return json_integer_value(json_object_get(object, key)); }
static bool is(json_t *object, const char *kind) { return !strcmp(string(object, "kind"), kind); }

static int64_t number_at(json_t *object, const char *key, size_t index) {
  return json_integer_value(json_array_get(json_object_get(object, key), index));
}

#define EACH(item, object, key)                                                                                        \
  for (size_t index = 0; ((item) = json_array_get(json_object_get(object, key), index)); index++)

typedef struct host {
  json_t *files;
  tensors t;
  char *constants, *fault;
} host;

static uint64_t value_of(const host *h, json_t *operand) {
  int64_t index = number(operand, "index");
  uint64_t value = (uint64_t)number(operand, "value");
  if (is(operand, "scalar")) memcpy(&value, h->t.inputs[index].data, (size_t)number(operand, "bytes"));
  if (is(operand, "scalar") || is(operand, "number")) return value;
  char *base = is(operand, "input")       ? h->t.inputs[index].data
               : is(operand, "output")    ? h->t.outputs[index].data
               : is(operand, "workspace") ? h->t.workspace
               : is(operand, "constants") ? h->constants
                                          : h->fault;
  return (uintptr_t)(base + number(operand, "offset"));
}

static void launch_kernel(const host *h, json_t *command, void **arguments) {
  df_nvrtc_program program;
  df_cu_module module;
  df_cu_function kernel;
  size_t bytes;
  ck_assert(!nvrtcCreateProgram(&program, string(h->files, string(command, "file")), "group.cu", 0, NULL, NULL));
  ck_assert(!nvrtcCompileProgram(program, 2, (const char *[]){"--gpu-architecture=sm_90", "--std=c++17"}));
  ck_assert(!nvrtcGetCUBINSize(program, &bytes));
  char *image = malloc(bytes);
  ck_assert(!nvrtcGetCUBIN(program, image) && !cuModuleLoadData(&module, image));
  ck_assert(!cuModuleGetFunction(&kernel, module, string(command, "kernel")));
  ck_assert(!cuLaunchKernel(kernel, (unsigned)number(command, "blocks"), 1, 1, (unsigned)number(command, "threads"), 1,
                            1, (unsigned)number(command, "shared_bytes"), NULL, arguments, NULL));
  ck_assert(!cuModuleUnload(module) && !nvrtcDestroyProgram(&program));
  free(image);
}

/* Plainly, as the header defines it. Emulated device memory is the host's. */
static void multiply(json_t *command, const uint64_t *values) {
  int64_t m = number(command, "m"), n = number(command, "n"), k = number(command, "k"), rows[3], columns[3];
  for (size_t i = 0; i < 3; i++) {
    bool transposed = json_is_true(json_array_get(json_object_get(command, "transposed"), i));
    rows[i] = transposed ? 1 : number_at(command, "leading", i);
    columns[i] = transposed ? number_at(command, "leading", i) : 1;
  }
  for (int64_t batch = 0; batch < number(command, "batch"); batch++) {
    float *at[3];
    for (size_t i = 0; i < 3; i++)
      at[i] = (float *)(uintptr_t)values[i] + batch * number_at(command, "batch_strides", i);
    for (int64_t i = 0; i < m * n; i++) {
      float sum = 0;
      for (int64_t j = 0; j < k; j++)
        sum += at[0][i / n * rows[0] + j * columns[0]] * at[1][j * rows[1] + i % n * columns[1]];
      at[2][i / n * rows[2] + i % n] = sum;
    }
  }
}

static void run_command(const host *h, json_t *command) {
  uint64_t values[DF_MOST_ARGUMENTS] = {0};
  void *arguments[DF_MOST_ARGUMENTS];
  json_t *operand;
  EACH(operand, command, "operands") {
    values[index] = value_of(h, operand);
    arguments[index] = &values[index];
  }
  if (is(command, "kernel"))
    launch_kernel(h, command, arguments);
  else
    multiply(command, values);
}

static json_t *emit(const rig *r, json_t *files) {
  df_call_emit(r->call, keep_file, files);
  ASSERT_CLEAR(r);
  json_error_t error;
  json_t *manifest = json_loads(string(files, "manifest.json"), JSON_REJECT_DUPLICATES, &error);
  ck_assert_msg(manifest, "line %d: %s", error.line, error.text);
  return manifest;
}

TEST(the_manifest_is_enough_to_run_a_layer) {
  rig offline = rig_build(build_layer, OFFLINE, NULL), cpu = rig_build(build_layer, DF_CPU, NULL);
  rig gpu = rig_build(build_layer, emulator_ordinal("h100"), NULL); /* for its memory alone */
  host h = {.files = json_object()};
  rig_bind_symbols(&offline, "B=2,S=5");
  json_t *manifest = emit(&offline, h.files), *item;
  ck_assert(number(manifest, "version") == 1 && number(json_object_get(manifest, "dims"), "S") == 5);
  tensors_make(&gpu, "B=2,S=5", 0, &h.t);
  ck_assert_int_eq(number(manifest, "workspace_bytes"), (int64_t)h.t.workspace_bytes);

  size_t bytes = (size_t)number(manifest, "constant_bytes");
  unsigned char *from_files = calloc(bytes, 1), *from_call = malloc(bytes);
  EACH(item, manifest, "constants") {
    for (int64_t i = 0; i < number(item, "bytes"); i++) {
      const char *digits = string(item, "hex") + 2 * i;
      from_files[number(item, "offset") + i] = (unsigned char)strtol((char[]){digits[0], digits[1], 0}, NULL, 16);
    }
  }
  ck_assert(df_call_constants(offline.call, from_call) == (int64_t)bytes && !memcmp(from_files, from_call, bytes));
  h.constants = df_device_allocate(gpu.context, gpu.device, bytes);
  h.fault = df_device_allocate(gpu.context, gpu.device, 4);
  df_device_write(gpu.context, gpu.device, h.constants, from_files, bytes, NULL);

  df_device_enter(NULL, gpu.device);
  EACH(item, manifest, "setup") run_command(&h, item);
  EACH(item, manifest, "commands") run_command(&h, item);
  ck_assert(digests_agree(tensors_digest(&gpu, &h.t, NULL), rig_digest(&cpu, "B=2,S=5", NULL)));

  free(from_files);
  free(from_call);
  json_decref(manifest);
  json_decref(h.files);
  df_device_release(gpu.device, h.constants);
  df_device_release(gpu.device, h.fault);
  tensors_free(&gpu, &h.t);
  rig_close(&gpu);
  rig_close(&cpu);
  rig_close(&offline);
}

static const char hostile[] = "../\"x\"\n*/ \\ int \xe5\x90\x8d";

static void build_with_hostile_names(df_graph *graph) {
  df_value x = df_input(graph, hostile, DF_F32, 1, (df_dim[]){df_dim_symbol(df_graph_scope(graph), "int")}, NULL), y;
  df_type type = {DF_F32, 1, {df_value_shape(x)[0]}};
  df_graph_origin(graph, hostile, 42);
  df_opaque(graph, &(df_opaque_op){sizeof(df_opaque_op), hostile, hostile, 1, .types = &type}, 1, &x, &y);
  df_output(graph, "y", df_add(graph, x, y), NULL);
}

static df_status refuse(void *user, const char *name, const char *bytes, size_t length) {
  (void)user, (void)name, (void)bytes, (void)length;
  return DF_ERROR_IO;
}

TEST(names_stay_text_and_opaque_ops_are_listed) {
  rig r = rig_build(build_with_hostile_names, OFFLINE, NULL);
  rig_bind_symbols(&r, "int=3");
  df_call_command(r.call, 0);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "df_call_choose");
  json_t *files = json_object(), *manifest = emit(&r, files);
  json_t *op = json_array_get(json_object_get(manifest, "commands"), 0);
  ck_assert_str_eq(string(json_array_get(json_object_get(manifest, "inputs"), 0), "name"), hostile);
  ck_assert(is(op, "opaque") && !strcmp(string(op, "op"), hostile) && number(op, "id") == 42);
  ck_assert(json_object_size(files) == 2 && !strstr(string(files, "step_1.cu"), "\"x"));

  char *source = df_call_source(r.call, 1);
  ck_assert_str_eq(source, string(files, "step_1.cu"));
  df_string_free(r.context, source);
  ck_assert_ptr_null(df_call_source(r.call, 0));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "not a kernel");
  ck_assert_ptr_null(df_call_command(r.call, 2));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "no command 2");
  df_call_emit(r.call, refuse, NULL);
  ASSERT_FAILED(&r, DF_ERROR_HOST, "step_1.cu");
  json_decref(manifest);
  json_decref(files);
  rig_close(&r);
}
