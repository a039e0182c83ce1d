/* Holds a result against the reference evaluator's.
 *
 * A sum's error goes with the size of its terms, not of its result, so each element is also allowed a share of its
 * tensor's root mean square. A half-precision value that is stored may round the other way, and what follows inherits
 * that, so the tolerance is that of the coarsest type on the way, and grows with the number of steps. */
#include "cli/tensors/tensors.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* For the halves, about two units in the last place. */
static const cli_tolerance tolerances[] = {
    [DF_F16] = {2e-3, 1e-6}, [DF_BF16] = {1.6e-2, 1e-6}, [DF_F32] = {5e-5, 1e-6}, [DF_F64] = {1e-11, 1e-14}};

static df_dtype coarser(df_dtype a, df_dtype b) {
  return cli_is_real(b) && tolerances[b].relative > tolerances[a].relative ? b : a;
}

static bool is_input(const df_graph *graph, df_value value) {
  for (int i = 0; i < df_graph_input_count(graph); i++)
    if (df_graph_input(graph, i)->value == value) return true;
  return false;
}

cli_tolerance cli_tolerance_for(const df_graph *graph, int step_count, df_dtype dtype) {
  if (!cli_is_real(dtype)) return (cli_tolerance){0};
  for (int i = 0; i < df_graph_value_count(graph); i++) {
    df_value value = df_graph_value(graph, i)->value;
    df_dtype other = coarser(dtype, df_value_dtype(value));
    /* Within one step, a half-precision input is only widened. */
    if (other != dtype && (step_count > 1 || other == DF_F32 || !is_input(graph, value))) dtype = other;
  }
  double growth = sqrt(step_count > 1 ? step_count : 1);
  return (cli_tolerance){growth * tolerances[dtype].relative, growth * tolerances[dtype].absolute};
}

/* Masks such as -3e38 would allow anything, so values past this count as infinities do: not at all. */
static const double LARGEST_TYPICAL = 1e30;

static double root_mean_square(const cli_tensor *tensor) {
  double sum = 0, largest = tensor->dtype == DF_F16 ? 6e4 : LARGEST_TYPICAL;
  for (int64_t i = 0; i < tensor->count; i++) {
    double real = cli_real_at(tensor, i);
    if (fabs(real) < largest) sum += real * real;
  }
  return tensor->count ? sqrt(sum / (double)tensor->count) : 0;
}

static double real_error(double got, double wanted, double relative, double least_allowed) {
  if (got == wanted || (isnan(got) && isnan(wanted))) return 0;
  if (!isfinite(got) || !isfinite(wanted)) return INFINITY;
  return fabs(got - wanted) / (relative * fabs(wanted) + least_allowed);
}

static const char *position_text(cli_call *cli, const cli_tensor *tensor, int64_t index) {
  int64_t position[DF_MAX_RANK];
  for (int axis = tensor->rank - 1; axis >= 0; index /= tensor->shape[axis--])
    position[axis] = index % tensor->shape[axis];
  return cli_list_text(cli, tensor->rank, position);
}

cli_comparison cli_compare(cli_call *cli, const cli_tensor *got, const cli_tensor *wanted, cli_tolerance tolerance) {
  bool is_real = cli_is_real(wanted->dtype);
  size_t size = df_dtype_size(wanted->dtype);
  double least_allowed = is_real ? tolerance.relative * root_mean_square(wanted) + tolerance.absolute : 0;
  cli_comparison result = {0};
  int64_t worst_at = 0;
  for (int64_t i = 0; i < wanted->count; i++) {
    double error = 0;
    if (is_real)
      error = real_error(cli_real_at(got, i), cli_real_at(wanted, i), tolerance.relative, least_allowed);
    else if (memcmp(got->data + (size_t)i * size, wanted->data + (size_t)i * size, size) != 0)
      error = INFINITY;
    result.wrong_count += error > 1;
    if (error <= result.worst) continue;
    result.worst = error;
    worst_at = i;
  }
  if (result.wrong_count)
    result.text = cli_format(cli, "differs in %" PRId64 " of %" PRId64 " elements: at %s it is %s, and should be %s",
                             result.wrong_count, wanted->count, position_text(cli, wanted, worst_at),
                             cli_element_text(cli, got, worst_at), cli_element_text(cli, wanted, worst_at));
  else if (result.worst > 0)
    result.text = cli_format(cli, "agrees: its worst error is %.1f%% of what a tolerance of %.2g allows",
                             100 * result.worst, tolerance.relative);
  else
    result.text = "agrees exactly";
  return result;
}
