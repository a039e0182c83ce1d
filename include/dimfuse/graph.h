/* Tensor graphs: building them, and reading their shapes. */
#ifndef DIMFUSE_GRAPH_H
#define DIMFUSE_GRAPH_H

#include <dimfuse/dim.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct df_graph df_graph;
typedef const struct df_node *df_value;

typedef enum df_reduction {
  DF_SUM,
  DF_MEAN,
  DF_PRODUCT,
  DF_MAX,
  DF_MIN,
  DF_ANY,
  DF_ALL,
  DF_ARGMAX,
  DF_ARGMIN
} df_reduction;

#ifdef __cplusplus
}
#endif
#endif
