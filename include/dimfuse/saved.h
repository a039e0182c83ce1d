/* Saved models: a graph, its weights and its compiled kernels in one .dfx file.
 *
 * df_graph_load opens one, as it does any graph. On a GPU that the file has kernels for, the graph's default plan then
 * runs at any size with no NVRTC. Elsewhere, and in another release, it is compiled as usual. The file holds code for
 * the GPU, and is to be trusted as a program is. */
#ifndef DIMFUSE_SAVED_H
#define DIMFUSE_SAVED_H

#include <dimfuse/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Where these are NULL, every field is zero. */
typedef struct df_save_options {
  size_t size;
  /* The sizes to be fast at, as for df_call_prepare_range. A symbol that they do not give is taken to be small. */
  const df_size_range *ranges;
  int range_count;
  /* 90 for sm_90. With none, that of GPU 0, or sm_90 where there is no GPU. */
  const int *architectures;
  int architecture_count;
  const char *library_path; /* as in df_device_options */
  /* Called as kernels compile, for each architecture, with the `user` of df_graph_save. */
  void (*progress)(void *user, int done, int total);
} df_save_options;

/* Compiles the kernels, which needs NVRTC but no GPU, and then hands `write` the file's bytes, in order. If that
 * returns anything but DF_OK, this ends with DF_ERROR_HOST. A model in which data decides which plan runs is
 * DF_ERROR_UNSUPPORTED: pin the input that decides, or assume enough of the sizes. */
DF_API df_status df_graph_save(df_graph *graph, const df_save_options *options,
                               df_status (*write)(void *user, const char *bytes, size_t length), void *user);

#ifdef __cplusplus
}
#endif
#endif
