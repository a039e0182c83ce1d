/* The stand-in for libnvrtc. Its cubin is the source under a heading, so it stays good when the emulator changes. */
#include "internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_OPTION = 5, COMPILATION_FAILED = 6, INTERNAL_ERROR = 11 };

static const int known_architectures[] = {75, 80, 86, 89, 90};

struct _nvrtcProgram {
  char *source, *log, *image;
};

/* No real NVRTC has this version, so that a cache never takes one's cubins for the other's. */
int nvrtcVersion(int *major, int *minor) {
  ENTER(INTERNAL_ERROR);
  const char *version = getenv("EMULATED_NVRTC");
  char *point;
  *major = (int)strtol(version ? version : "13.99", &point, 10);
  *minor = (int)strtol(point + 1, NULL, 10);
  return 0;
}

const char *nvrtcGetErrorString(int status) {
  switch (status) {
  case DF_NVRTC_ERROR_OUT_OF_MEMORY: return "NVRTC_ERROR_OUT_OF_MEMORY";
  case INVALID_OPTION: return "NVRTC_ERROR_INVALID_OPTION";
  case COMPILATION_FAILED: return "NVRTC_ERROR_COMPILATION";
  default: return "NVRTC_ERROR_INTERNAL_ERROR";
  }
}

int nvrtcGetNumSupportedArchs(int *count) {
  ENTER(INTERNAL_ERROR);
  *count = COUNT(known_architectures);
  return 0;
}

int nvrtcGetSupportedArchs(int *architectures) {
  ENTER(INTERNAL_ERROR);
  memcpy(architectures, known_architectures, sizeof known_architectures);
  return 0;
}

int nvrtcCreateProgram(df_nvrtc_program *program, const char *source, const char *name, int header_count,
                       const char *const *headers, const char *const *header_names) {
  (void)name, (void)headers, (void)header_names;
  ENTER(DF_NVRTC_ERROR_OUT_OF_MEMORY);
  if (header_count) return emulator_complain(INTERNAL_ERROR, "headers are not emulated");
  *program = emulator_object_new(sizeof **program);
  (*program)->source = strdup(source);
  return 0;
}

static int read_architecture(int option_count, const char *const *options) {
  for (int i = 0; i < option_count; i++)
    if (strncmp(options[i], "-arch=", 6) == 0 || strncmp(options[i], "--gpu-architecture=", 19) == 0)
      return (int)strtol(strchrnul(options[i], '_') + 1, NULL, 10);
  return 0;
}

int nvrtcCompileProgram(df_nvrtc_program program, int option_count, const char *const *options) {
  { ENTER(COMPILATION_FAILED); } /* the lock ends here: compiles run in parallel */
  int architecture = read_architecture(option_count, options);
  if (!architecture) return emulator_complain(INVALID_OPTION, "a compile names no architecture");
  char *path = emulator_compile(program->source, &program->log);
  if (!path) return COMPILATION_FAILED;
  free(path);
  if (asprintf(&program->image, IMAGE_HEADING "%d\n%s", architecture, program->source) < 0) abort();
  return 0;
}

static int measure(const char *text, size_t *bytes) {
  *bytes = (text ? strlen(text) : 0) + 1;
  return 0;
}

static int copy_out(const char *text, char *to) {
  strcpy(to, text ? text : "");
  return 0;
}

int nvrtcGetProgramLogSize(df_nvrtc_program program, size_t *bytes) {
  ENTER(INTERNAL_ERROR);
  return measure(program->log, bytes);
}

int nvrtcGetProgramLog(df_nvrtc_program program, char *log) {
  ENTER(INTERNAL_ERROR);
  return copy_out(program->log, log);
}

int nvrtcGetCUBINSize(df_nvrtc_program program, size_t *bytes) {
  ENTER(INTERNAL_ERROR);
  return measure(program->image, bytes);
}

int nvrtcGetCUBIN(df_nvrtc_program program, char *cubin) {
  ENTER(INTERNAL_ERROR);
  return copy_out(program->image, cubin);
}

int nvrtcGetPTXSize(df_nvrtc_program program, size_t *bytes) {
  ENTER(INTERNAL_ERROR);
  return measure(program->image, bytes);
}

int nvrtcGetPTX(df_nvrtc_program program, char *ptx) {
  ENTER(INTERNAL_ERROR);
  return copy_out(program->image, ptx);
}

int nvrtcDestroyProgram(df_nvrtc_program *program) {
  ENTER_TO_FREE();
  if (!*program) return INTERNAL_ERROR;
  free((*program)->source);
  free((*program)->log);
  free((*program)->image);
  emulator_object_free(*program);
  *program = NULL;
  return 0;
}
