/* What ONNX Runtime loads: the factory, which lists the GPUs, and the provider that it makes for each session. */
#include "onnxruntime/group.h"

#include <stdlib.h>
#include <string.h>

#define NAME "DimfuseExecutionProvider"
#define OPTION_PREFIX "ep.dimfuseexecutionprovider."

DF_API OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                                    OrtEpFactory **factories, size_t room, size_t *count);
DF_API OrtStatus *ReleaseEpFactory(OrtEpFactory *factory);

/* ---- The provider */

typedef struct provider {
  ort_provider entries;
  target on;      /* with no device where plans cannot run */
  group *offered; /* for the graph that is being partitioned, and not yet taken */
  bool has_groups;
} provider;

static const char *provider_name(const OrtEp *given) {
  (void)given;
  return NAME;
}

static OrtStatus *get_capability(OrtEp *given, const OrtGraph *graph, OrtEpGraphSupportInfo *offers) {
  provider *self = (provider *)given;
  job work = {.logger = self->on.logger};
  group_free(self->offered);
  bool may_offer = self->on.device && (!self->has_groups || ort_release >= RELEASE_WITH_UNIQUE_NAMES);
  self->offered = may_offer ? partition(&work, &self->on, graph, offers) : NULL;
  return job_end(&work);
}

/* Finds each port among the inputs or the outputs of a fused node. */
static bool place_ports(job *work, const OrtNode *fused, bool outputs, int port_count, port *ports) {
  size_t count;
  const char **names = read_names(work, fused, outputs, &count);
  for (port *each = ports; each < ports + port_count; each++) {
    for (each->position = 0; each->position < count && strcmp(names[each->position], each->name) != 0;)
      each->position++;
    if (each->position == count) return false;
  }
  return true;
}

static group *take_offered(job *work, provider *self, const OrtNode *fused) {
  for (group **link = &self->offered; *link; link = &(*link)->next) {
    group *found = *link;
    if (!place_ports(work, fused, true, found->nodes.output_count, found->nodes.outputs) ||
        !place_ports(work, fused, false, found->nodes.input_count, found->nodes.inputs))
      continue;
    *link = found->next;
    found->next = NULL;
    self->has_groups = true;
    return found;
  }
  job_fail(work, CODE_FAIL, "ONNX Runtime asks for a group of nodes that was not offered");
  return NULL;
}

static void release_groups(OrtEp *given, OrtNodeComputeInfo **groups, size_t count) {
  (void)given;
  for (size_t i = 0; i < count; i++) {
    group_free((group *)groups[i]);
    groups[i] = NULL;
  }
}

/* The groups were planned before they were offered, so that only what can run is claimed. */
static OrtStatus *compile(OrtEp *given, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                          OrtNodeComputeInfo **groups, OrtNode **saved) {
  (void)graphs, (void)saved;
  job work = {0};
  for (size_t i = 0; i < count; i++) groups[i] = (OrtNodeComputeInfo *)take_offered(&work, (provider *)given, fused[i]);
  if (work.status) release_groups(given, groups, count);
  return job_end(&work);
}

static bool read_flag(job *work, const char *key, const char *text) {
  if (!strcmp(text, "0") || !strcmp(text, "1")) return *text == '1';
  return job_fail(work, CODE_INVALID_ARGUMENT, "the option %s is '%s', and must be 0 or 1", key, text);
}

static void read_option(job *work, const char *key, const char *text, df_device_options *device, target *on) {
  if (!strcmp(key, "library_path"))
    device->library_path = text;
  else if (!strcmp(key, "cache_folder"))
    device->cache_folder = text;
  else if (!strcmp(key, "allow_tf32"))
    on->options.allow_tf32 = read_flag(work, key, text);
  else if (!strcmp(key, "allow_capture"))
    on->options.allow_capture = read_flag(work, key, text);
  else
    job_fail(work, CODE_INVALID_ARGUMENT,
             "there is no option '%s': use library_path, cache_folder, allow_tf32 or allow_capture", key);
}

/* Where a part of CUDA is missing the session runs without us, and its log says what to install. */
static void open_target(job *work, target *on, int ordinal, const OrtKeyValuePairs *settings) {
  df_device_options options = {.size = sizeof options};
  const char *const *keys, *const *texts;
  size_t count;
  ort.GetKeyValuePairs(settings, &keys, &texts, &count);
  for (size_t i = 0; i < count; i++)
    if (!strncmp(keys[i], OPTION_PREFIX, strlen(OPTION_PREFIX)))
      read_option(work, keys[i] + strlen(OPTION_PREFIX), texts[i], &options, on);
  df_context *context = df_context_new(NULL);
  bool complete = false;
  char *report = df_doctor(context, &options, &complete);
  on->memory = gpu_numbered(ordinal);
  if (job_check(work, context) && complete && on->memory) on->device = df_device_new(context, ordinal, &options);
  if (!on->device)
    job_log(work, LOG_WARNING, "no node is claimed, since plans cannot run on a GPU here:\n%s",
            complete ? df_context_message(context) : report);
  df_string_free(context, report);
  df_context_free(context);
}

static void release_provider(OrtEpFactory *factory, OrtEp *given) {
  (void)factory;
  provider *self = (provider *)given;
  if (!self) return;
  group_free(self->offered);
  df_device_free(self->on.device);
  if (self->on.memory) gpu_trim(self->on.memory);
  free(self);
}

/* Of several devices, the first is used. */
static OrtStatus *create_provider(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                                  const OrtKeyValuePairs *const *metadata, size_t count,
                                  const OrtSessionOptions *options, const OrtLogger *logger, OrtEp **made) {
  (void)hardware;
  job work = {.logger = logger};
  provider *self = calloc(1, sizeof *self);
  OrtKeyValuePairs *settings = NULL;
  if (!self) job_fail_for_memory(&work);
  if (ORT(&work, GetSessionOptionsConfigEntries, options, &settings)) {
    *self = (provider){.entries = {ORT_OLDEST_VERSION, provider_name, get_capability, compile, release_groups, {0}},
                       .on = {.logger = logger, .options.size = sizeof self->on.options}};
    const char *ordinal = count ? ort.GetKeyValue(metadata[0], "ordinal") : NULL;
    open_target(&work, &self->on, ordinal ? (int)strtol(ordinal, NULL, 10) : -1, settings);
    ort.ReleaseKeyValuePairs(settings);
  }
  if (work.status) release_provider(factory, (OrtEp *)self);
  *made = work.status ? NULL : (OrtEp *)self;
  return job_end(&work);
}

/* ---- The factory */

static const char *factory_name(const OrtEpFactory *factory) {
  (void)factory;
  return NAME;
}

static const char *vendor(const OrtEpFactory *factory) {
  (void)factory;
  return "dimfuse";
}

static uint32_t vendor_id(const OrtEpFactory *factory) {
  (void)factory;
  return NVIDIA;
}

static const char *release(const OrtEpFactory *factory) {
  (void)factory;
  return df_version();
}

/* ONNX Runtime does not find the GPUs in some containers and on WSL, and does not give their CUDA ordinals. So the
 * hardware is only a label, and where it knows of no GPU that is its CPU. */
static const OrtHardwareDevice *choose_hardware(const OrtHardwareDevice *const *hardware, size_t count, bool has_gpu) {
  const OrtHardwareDevice *chosen = NULL;
  for (size_t i = 0; i < count; i++) {
    int type = ort.HardwareDevice_Type(hardware[i]);
    if (has_gpu && type == HARDWARE_GPU && ort.HardwareDevice_VendorId(hardware[i]) == NVIDIA) return hardware[i];
    if (type == HARDWARE_CPU) chosen = hardware[i];
  }
  return chosen;
}

/* One for each GPU. With none there is one all the same, so that a session can say why it is not used. */
static OrtStatus *list_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware, size_t hardware_count,
                               OrtEpDevice **devices, size_t room, size_t *count) {
  job work = {0};
  int gpu_count = find_gpus(&work);
  const OrtHardwareDevice *label = choose_hardware(hardware, hardware_count, gpu_count > 0);
  *count = 0;
  for (int ordinal = 0; label && (!ordinal || ordinal < gpu_count) && *count < room && !work.status; ordinal++) {
    OrtKeyValuePairs *metadata = NULL;
    ort.CreateKeyValuePairs(&metadata);
    if (gpu_count) ort.AddKeyValuePair(metadata, "ordinal", job_print(&work, &work.scratch, "%d", ordinal));
    OrtEpDevice **added = &devices[*count];
    *count += ORT(&work, CreateEpDevice, factory, label, metadata, NULL, added);
    if (gpu_count) (void)ORT(&work, EpDevice_AddAllocatorInfo, *added, gpu_memory_info(gpu_numbered(ordinal)));
    ort.ReleaseKeyValuePairs(metadata);
  }
  return job_end(&work);
}

static OrtStatus *create_allocator(OrtEpFactory *factory, const OrtMemoryInfo *memory, const OrtKeyValuePairs *options,
                                   OrtAllocator **allocator) {
  (void)factory, (void)options;
  gpu *owner = memory ? gpu_holding(ort.MemoryInfo_GetMemoryDevice(memory)) : NULL;
  *allocator = owner ? gpu_allocator(owner) : NULL;
  return NULL;
}

static void release_allocator(OrtEpFactory *factory, OrtAllocator *allocator) {
  (void)factory;
  if (allocator) gpu_trim(gpu_of_allocator(allocator));
}

static OrtStatus *create_transfer(OrtEpFactory *factory, OrtDataTransferImpl **transfer) {
  (void)factory;
  *transfer = data_transfer();
  return NULL;
}

static bool has_streams(const OrtEpFactory *factory) {
  (void)factory;
  return true;
}

static OrtStatus *create_stream(OrtEpFactory *factory, const OrtMemoryDevice *memory, const OrtKeyValuePairs *options,
                                OrtSyncStreamImpl **stream) {
  (void)factory, (void)options;
  job work = {0};
  gpu *owner = gpu_holding(memory);
  *stream = owner ? new_stream(&work, owner) : NULL;
  return job_end(&work);
}

OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                             OrtEpFactory **factories, size_t room, size_t *count) {
  (void)name, (void)logger;
  static ort_factory factory = {
      .version = ORT_OLDEST_VERSION,
      .GetName = factory_name,
      .GetVendor = vendor,
      .GetSupportedDevices = list_devices,
      .CreateEp = create_provider,
      .ReleaseEp = release_provider,
      .GetVendorId = vendor_id,
      .GetVersion = release,
      .CreateAllocator = create_allocator,
      .ReleaseAllocator = release_allocator,
      .CreateDataTransfer = create_transfer,
      .IsStreamAware = has_streams,
      .CreateSyncStreamForDevice = create_stream,
  };
  OrtStatus *status = ort.GetEpApi ? NULL : load_functions(base);
  *count = !status && room;
  if (*count) *factories = (OrtEpFactory *)&factory;
  return status;
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
  (void)factory;
  return NULL;
}
