/* The cache on disk: whatever happens to it costs a compile, and nothing else. */
#include "runtime/rig.h"

#include "cuda/cache.h"

#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[] = "/tmp/dimfuse-cache-XXXXXX";
static const char formula[] = "input x: i32[N]; y = x * x; output y";

static void make_folder(void) {
  ck_assert_ptr_nonnull(mkdtemp(folder));
  setenv("DIMFUSE_CACHE", folder, 1);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *where) {
  (void)status, (void)kind, (void)where;
  return remove(path);
}

static void remove_folder(void) { ck_assert(!nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS)); }

static glob_t entries(void) {
  char pattern[64];
  snprintf(pattern, sizeof pattern, "%s/*/*", folder);
  glob_t found = {0};
  glob(pattern, 0, NULL, &found);
  return found;
}

static size_t entry_count(void) {
  glob_t found = entries();
  size_t count = found.gl_pathc;
  globfree(&found);
  return count;
}

/* Runs on a new device, checks the result, and returns how many kernels were compiled. */
static int compiles(void) {
  int before = emulator_calls("nvrtcCompileProgram");
  rig gpu = rig_open(formula, 0, NULL), cpu = rig_open(formula, DF_CPU, NULL);
  double digest = rig_digest(&gpu, "N=8", NULL);
  ASSERT_CLEAR(&gpu);
  ck_assert_double_eq(digest, rig_digest(&cpu, "N=8", NULL));
  rig_close(&gpu);
  rig_close(&cpu);
  return emulator_calls("nvrtcCompileProgram") - before;
}

static int exit_status_of(pid_t child) {
  int status;
  ck_assert_int_eq(waitpid(child, &status, 0), child);
  return status;
}

TEST(eight_processes_fill_one_cache) {
  make_folder();
  pid_t children[8];
  for (int i = 0; i < 8; i++)
    if (!(children[i] = fork())) _exit(compiles() > 1);
  for (int i = 0; i < 8; i++) ck_assert_int_eq(exit_status_of(children[i]), 0);
  ck_assert_uint_eq(entry_count(), 1);
  ck_assert_int_eq(compiles(), 0);
  remove_folder();
}

TEST(a_damaged_entry_is_compiled_again) {
  make_folder();
  ck_assert_int_eq(compiles(), 1);
  glob_t found = entries();
  const char *path = found.gl_pathv[0];
  struct stat status;
  ck_assert(!stat(path, &status) && (status.st_mode & 0777) == 0600);
  const off_t places[] = {0, 8, 15, 16, 24, status.st_size / 4, status.st_size - 1};
  for (int i = 0; i < DF_COUNT(places); i++) {
    FILE *file = fopen(path, "r+");
    fseek(file, places[i], SEEK_SET);
    int byte = fgetc(file);
    fseek(file, places[i], SEEK_SET);
    fputc(byte ^ 0x40, file);
    fclose(file);
    ck_assert_int_eq(compiles(), 1);
    ck_assert(!truncate(path, places[i]));
    ck_assert_int_eq(compiles(), 1);
    ck_assert_int_eq(compiles(), 0);
  }
  ck_assert(!remove(path) && !mkfifo(path, 0600));
  ck_assert_int_eq(compiles(), 1);
  globfree(&found);
  remove_folder();
}

static df_env env;

static bool is_cached(const df_cache *cache, int number, bool after_writing) {
  static const char image[1000] = "image";
  df_text key = {.env = &env};
  df_text_printf(&key, "key %d", number);
  if (after_writing) df_cache_write(&env, cache, &key, image, sizeof image);
  char *read = df_cache_read(&env, cache, &key);
  bool found = read && !memcmp(read, image, sizeof image);
  df_release(&env, read);
  df_text_free(&key);
  return found && !df_failed(&env);
}

/* Runs a write in a process whose files end at 500 bytes, and returns how that process ended. */
static int write_cut_short(const df_cache *cache, void (*when_full)(int)) {
  pid_t child = fork();
  if (child) return exit_status_of(child);
  signal(SIGXFSZ, when_full);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){500, 500});
  _exit(is_cached(cache, 0, true) || df_failed(&env));
}

TEST(a_full_disk_leaves_no_entry) {
  make_folder();
  df_env_init(&env, NULL);
  ck_assert_int_eq(write_cut_short(&(df_cache){folder, 1 << 20}, SIG_IGN), 0);
  ck_assert_uint_eq(entry_count(), 0);
  remove_folder();
}

TEST(writers_killed_at_any_moment_leave_whole_entries_or_none) {
  make_folder();
  df_env_init(&env, NULL);
  df_cache cache = {folder, 1 << 20};
  for (int round = 0; round < 20; round++) {
    pid_t child = fork();
    while (!child)
      if (!is_cached(&cache, 0, true)) _exit(1);
    usleep(2000 + 100 * (useconds_t)round);
    kill(child, SIGKILL);
    ck_assert(WIFSIGNALED(exit_status_of(child)));
  }
  ck_assert(is_cached(&cache, 0, true));
  cache.most_bytes = 16; /* what they left counts towards the limit, and goes */
  ck_assert(!is_cached(&cache, 0, true));
  ck_assert_uint_eq(entry_count(), 0);
  remove_folder();
}

TEST(the_limit_holds_and_spares_what_is_used_and_what_is_not_ours) {
  make_folder();
  df_env_init(&env, NULL);
  df_cache cache = {folder, 64000};
  char other[64];
  snprintf(other, sizeof other, "%s/0", folder);
  mkdir(other, 0700);
  snprintf(other, sizeof other, "%s/0/notes.txt", folder);
  fclose(fopen(other, "w"));
  ck_assert(is_cached(&cache, 0, true));
  for (int i = 1; i < 150; i++) {
    usleep(5000); /* longer than a tick of the clock that stamps files */
    ck_assert(is_cached(&cache, 0, false) && is_cached(&cache, i, true));
  }
  ck_assert(entry_count() > 32 && entry_count() <= 64 && !is_cached(&cache, 1, false) && !access(other, F_OK));
  remove_folder();
}

TEST(a_folder_that_others_can_write_is_not_used) {
  make_folder();
  ck_assert_int_eq(compiles(), 1);
  chmod(folder, 0777);
  ck_assert_int_eq(compiles(), 1);
  chmod(folder, 0700);
  ck_assert_int_eq(compiles(), 0);
  remove_folder();
}

/* Root may write anywhere, so files stand where the subfolders would go. */
TEST(a_folder_that_cannot_be_written_or_made) {
  make_folder();
  char path[64];
  for (int i = 0; i < 16; i++) {
    snprintf(path, sizeof path, "%s/%x", folder, i);
    fclose(fopen(path, "w"));
  }
  chmod(folder, 0500);
  ck_assert(compiles() == 1 && compiles() == 1);
  snprintf(path, sizeof path, "%s/0/cache", folder);
  setenv("DIMFUSE_CACHE", path, 1);
  ck_assert_int_eq(compiles(), 1);
  chmod(folder, 0700);
  remove_folder();
}

TEST_EACH(the_default_folder_is_made_private, 2) {
  make_folder();
  unsetenv("DIMFUSE_CACHE");
  setenv("XDG_CACHE_HOME", _i ? folder : "", 1);
  setenv("HOME", folder, 1);
  ck_assert(compiles() == 1 && compiles() == 0);
  char path[64];
  snprintf(path, sizeof path, "%s/%sdimfuse", folder, _i ? "" : ".cache/");
  struct stat status;
  ck_assert(!stat(path, &status) && (status.st_mode & 0777) == 0700);
  remove_folder();
}
