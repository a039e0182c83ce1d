/* Reading the .df language of docs/df.md. */
#pragma once

#include <dimfuse/formats.h>

/* A failure's message is "path:line:column: cause", then the line with a caret under it. `path` may be NULL. */
df_graph *df_read_df(df_context *context, const char *path, const char *text, size_t length,
                     const df_load_options *options);
