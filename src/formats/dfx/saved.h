/* A graph and its kernels as the members of an archive. docs/saved.md lists them. */
#pragma once

#include "formats/dfx/archive.h"
#include "graph/saved_kernels.h"

#include <dimfuse/formats.h>

/* ---- read.c */

/* Maps a .dfx file, which the graph keeps. */
df_graph *df_dfx_load(df_context *context, int descriptor, const df_load_options *options);

/* The graph of those members, whose bytes must outlast it. */
df_graph *df_dfx_read(df_context *context, const df_members *members, const df_load_options *options);

/* ---- write.c */

/* The members that hold a graph and its weights. They point into the arena, and into the graph's own data. */
df_members df_dfx_members_of(df_arena *arena, df_graph *graph);

/* Copies the image. */
void df_dfx_add_kernel(df_arena *arena, df_members *members, df_kernel_key key, const char *image, size_t bytes);

/* ---- Both */

#define DF_DFX_ONNX "graph.onnx"
#define DF_DFX_TEXT "graph.df"
#define DF_DFX_DATA "data/%d"

/* Each of these is a list of strings, each of which ends with a 0. The nth location is that of the nth data. */
#define DF_DFX_LOCATIONS "locations"
#define DF_DFX_ASSUMPTIONS "assumptions"
#define DF_DFX_INPUTS "inputs"
#define DF_DFX_PINS "pins"
#define DF_DFX_HOST_OPS "host_ops"
#define DF_DFX_CACHE_ROOM "cache_room" /* one, in decimal */
