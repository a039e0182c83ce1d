/* The assumptions that come with a graph as it is loaded. `options` may be NULL. */
#pragma once

#include <dimfuse/formats.h>

/* Assumes those whose symbols the graph has so far. */
void df_assume_where_known(df_graph *graph, const df_load_options *options);

/* Assumes them all. One that names a symbol which the graph lacks is a failure. */
void df_assume_all(df_graph *graph, const df_load_options *options);
