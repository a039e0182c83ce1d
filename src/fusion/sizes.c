/* Sizes in words, for verdicts and reports. */
#include "fusion/sizes.h"

enum { MOST_PARTS = 100 }; /* atoms and terms */

bool df_size_is_readable(df_dim size) { return size && size->size <= MOST_PARTS; }

void df_size_print(df_text *text, df_dim size) {
  if (df_size_is_readable(size))
    df_dim_print(text, size);
  else
    df_text_put(text, "...");
}

void df_sizes_print(df_text *text, int count, const df_dim *sizes) {
  df_text_put(text, "[");
  for (int i = 0; i < count; i++) {
    if (i) df_text_put(text, ", ");
    df_size_print(text, sizes[i]);
  }
  df_text_put(text, "]");
}

void df_axes_print(df_text *text, int count, const df_loop_axis *axes, bool kept) {
  df_dim extents[DF_MOST_LOOP_AXES];
  int found = 0;
  for (int i = 0; i < count; i++)
    if (axes[i].kept == kept) extents[found++] = axes[i].extent;
  df_sizes_print(text, found, extents);
}
