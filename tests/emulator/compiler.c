/* Turns CUDA text into a shared object, with the host's C++ compiler and prelude.cuh. Objects are kept by the hash of
 * all that goes into them, in a folder that every build of the checkout shares. No sanitizer is compiled in: the
 * emulator makes its own checks, and so one object serves every pass of the tests. */
#include "internal.h"

#include <elf.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define FOLDER SOURCE_ROOT "/tests/emulator/"
#define PRELUDE FOLDER "prelude.cuh"
#define OBJECTS SOURCE_ROOT "/.emulator-cache"

/* Run by the shell, with the prelude as $0 and the object's path, less its ending, as $1. */
static const char command[] =
    "g++ -std=c++17 -O1 -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-math-errno -w "
    "-fno-exceptions -fno-rtti -fno-asynchronous-unwind-tables -fno-threadsafe-statics "
    "-fno-gnu-unique -fvisibility=hidden -fPIC -shared -nostdinc -nostdlib -pipe -fmax-errors=5 "
    "$EMULATED_FLAGS -include \"$0\" \"$1.cc\" -o \"$1.new\" 2>\"$1.log\" && "
    "mv \"$1.new\" \"$1.so\"";

__attribute__((format(printf, 1, 2))) static char *format_text(const char *format, ...) {
  char *text;
  va_list arguments;
  va_start(arguments, format);
  if (vasprintf(&text, format, arguments) < 0) abort();
  va_end(arguments);
  return text;
}

static char *read_text(const char *path) {
  char *text = NULL;
  size_t capacity = 0;
  FILE *file = fopen(path, "re");
  bool is_read = file && getdelim(&text, &capacity, '\0', file) > 0;
  if (file) fclose(file);
  if (is_read) return text;
  free(text);
  return format_text("cannot read %s", path);
}

static unsigned long long hash_of_inputs(const char *source) {
  static const char *const headers[] = {PRELUDE, FOLDER "machine.h", FOLDER "math.cuh", FOLDER "matrix.cuh"};
  const char *flags = getenv("EMULATED_FLAGS");
  const char *parts[] = {command, flags ? flags : "", source};
  XXH64_hash_t hash = 0;
  for (int i = 0; i < COUNT(parts); i++) hash = XXH64(parts[i], strlen(parts[i]), hash);
  for (int i = 0; i < COUNT(headers); i++) {
    char *text = read_text(headers[i]);
    hash = XXH64(text, strlen(text), hash);
    free(text);
  }
  return hash;
}

/* The length of the text up to the parenthesis that closes its first one. */
static int parenthesised_length(const char *text) {
  int length = 0;
  for (int depth = 0; text[length];) {
    char next = text[length++];
    depth += (next == '(') - (next == ')');
    if (next == ')' && depth == 0) break;
  }
  return length;
}

/* kernel: `extern "C" __global__ void` ["__launch_bounds__" "(" ... ")"] NAME "(" */
static void write_exports(FILE *file, const char *source) {
  static const char opening[] = "extern \"C\" __global__ void", bounds_word[] = "__launch_bounds__", spaces[] = " \n";
  for (const char *at = source; (at = strstr(at, opening));) {
    at += strlen(opening);
    at += strspn(at, spaces);
    const char *bounds = "()";
    if (strncmp(at, bounds_word, strlen(bounds_word)) == 0) {
      bounds = at + strlen(bounds_word);
      at = bounds + parenthesised_length(bounds);
      at += strspn(at, spaces);
    }
    fprintf(file, "\nEMULATE(%.*s, %.*s)", (int)strcspn(at, "( \n"), at, parenthesised_length(bounds), bounds);
  }
}

static bool run_compiler(char *stem) {
  char *arguments[] = {"sh", "-c", (char *)command, PRELUDE, stem, NULL};
  pid_t child;
  int status;
  return posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, environ) == 0 && waitpid(child, &status, 0) == child &&
         status == 0;
}

/* A lock on the source's file makes other threads and processes wait for the one that compiles it. */
static bool build(const char *source, char *stem, const char *object, char **log) {
  char *source_path = format_text("%s.cc", stem), *log_path = format_text("%s.log", stem);
  mkdir(OBJECTS, 0777);
  FILE *file = fopen(source_path, "ae");
  bool is_built = file && flock(fileno(file), LOCK_EX) == 0 && access(object, R_OK) == 0;
  if (file && !is_built && ftruncate(fileno(file), 0) == 0) {
    fputs(source, file);
    write_exports(file, source);
    is_built = fflush(file) == 0 && run_compiler(stem);
  }
  if (is_built)
    unlink(log_path);
  else
    *log = read_text(log_path);
  if (file) fclose(file);
  free(source_path);
  free(log_path);
  return is_built;
}

char *emulator_compile(const char *source, char **log) {
  char *stem = format_text(OBJECTS "/%016llx", hash_of_inputs(source)), *object = format_text("%s.so", stem);
  bool is_built = access(object, R_OK) == 0 || build(source, stem, object, log);
  free(stem);
  if (is_built) return object;
  free(object);
  return NULL;
}

int emulator_variable_bytes(const char *object, const char *with, const char *without) {
  int file = open(object, O_RDONLY | O_CLOEXEC), bytes = 0;
  size_t length = (size_t)lseek(file, 0, SEEK_END);
  const char *image = mmap(NULL, length, PROT_READ, MAP_PRIVATE, file, 0);
  if (image == MAP_FAILED) abort();
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
  const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + header->e_shoff);
  for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
    const Elf64_Sym *symbols = (const Elf64_Sym *)(image + table->sh_offset);
    for (size_t i = 0; table->sh_type == SHT_SYMTAB && i < table->sh_size / sizeof *symbols; i++) {
      const char *name = image + sections[table->sh_link].sh_offset + symbols[i].st_name;
      bool is_zeroed = symbols[i].st_shndx < header->e_shnum && sections[symbols[i].st_shndx].sh_type == SHT_NOBITS;
      if (is_zeroed && strstr(name, with) && !strstr(name, without)) bytes += (int)symbols[i].st_size;
    }
  }
  munmap((void *)image, length);
  close(file);
  return bytes;
}

void emulator_record(const char *source, int architecture) {
  const char *folder = getenv("EMULATED_RECORD");
  if (!folder) return;
  mkdir(folder, 0777);
  char *path =
      format_text("%s/%016llx.sm_%d.cu", folder, (unsigned long long)XXH64(source, strlen(source), 0), architecture);
  char *temporary = format_text("%s.%d", path, getpid());
  FILE *file = access(path, R_OK) == 0 ? NULL : fopen(temporary, "we");
  if (file) {
    fputs(source, file);
    if (fclose(file) == 0) rename(temporary, path);
  }
  free(temporary);
  free(path);
}
