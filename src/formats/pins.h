/* Inputs that are given their values as a graph is loaded, by df_load_options.pins. */
#pragma once

#include <dimfuse/formats.h>

bool df_is_pinned(const df_load_options *options, const char *name);

/* The constant that stands for an input of that name and type, now under that name. NULL, which may be no failure, for
 * one that is not pinned. */
df_value df_pinned_input(df_graph *graph, const df_load_options *options, const char *name, const df_type *type);

/* Fails for a pin that no input has taken. */
void df_check_pins(df_graph *graph, const df_load_options *options);
