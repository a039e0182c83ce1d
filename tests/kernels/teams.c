/* The team schedule: each way to hold a row, and to cut one. */
#include "kernels/expect.h"

static const char softmax[] = "input x: bf16[M, N]; y = softmax(x); output y";
static const char middle[] = "input x: f32[B, C, P]; y = softmax(x, axes=[1]); output y";
static const char layer_norm[] =
    "input x: f16[M, N]; input w: f16[N]; input b: f16[N]; y = layer_norm(x, w, b); output y";

TEST(a_layer_norm_in_registers_reads_each_element_once) {
  trial_result result = FORCE("team inner registers", layer_norm, "M=5,N=776");
  ck_assert_int_eq(result.launches, 1);
  ck_assert_int_eq(result.loaded[0], 5 * 776);
  ck_assert_int_eq(result.loads[0], 5 * 776 / 8);
}

TEST(a_long_row_is_read_once_by_a_cluster) {
  ck_assert_int_eq(FORCE("team inner shared cluster", layer_norm, "M=2,N=20000").loaded[0], 2 * 20000);
}

TEST(odd_rows_keep_their_vectors_beside_weights) {
  FORCE("team inner registers *width=8 ragged index=32 access=vector,run,run,vector", layer_norm, "M=9,N=397");
  FORCE("access=vector,shifted,shifted,vector", layer_norm, "M=5,N=9001", .misaligned = true);
}

TEST(short_odd_rows_move_as_one_tile) {
  ck_assert_int_eq(FORCE("tile *access=staged", layer_norm, "M=70,N=65").loaded[0], 70 * 65);
  FORCE("tile *access=staged,staged", softmax, "M=131,N=3", .misaligned = true, .specials = true);
}

TEST(odd_columns_are_cut_from_two_vectors) {
  FORCE("access=shifted", "input x: bf16[M, N]; y = sum(x, axes=[0]); output y", "M=300,N=67");
}

TEST(short_rows_share_a_warp) {
  FORCE("team inner registers *lanes=4 ", softmax, "M=300,N=104", .gpu = "small", .specials = true);
}

TEST(shared_memory_holds_a_load_that_is_one_for_a_whole_pack) {
  FORCE("team outer shared*access=vector,splat,vector",
        "input x: f32[B, H, W, C], w: f16[W]; output y = layer_norm(x + f32(w)[:, None], axes=[0, 1, 2])",
        "B=8,H=33,W=28,C=8", .gpu = "h100");
}

TEST(a_row_past_shared_memory_overflows) { FORCE("inner overflowing cluster", softmax, "M=3,N=500003", .gpu = "few"); }

TEST(a_row_past_all_that_is_cut_between_kernels) {
  ck_assert_int_eq(FORCE("inner rounds pieces", softmax, "M=1,N=99000", .gpu = "small").launches, 3);
}

TEST(a_device_without_clusters_uses_one_block) {
  FORCE("team inner shared block", softmax, "M=3,N=14000", .gpu = "sm75");
  FORCE("team inner rounds block", softmax, "M=9,N=6000", .gpu = "small75");
}

TEST(columns_are_held_in_each_way) {
  FORCE("team outer registers", middle, "B=2,C=21,P=40", .specials = true);
  FORCE("team outer shared cluster", middle, "B=2,C=600,P=36");
  FORCE("team outer rounds", middle, "B=1,C=900,P=12", .gpu = "small75");
  TRIAL(middle, "B=3,C=5,P=7");
}

static const char *const axes[] = {"0", "1", "2", "0, 1", "0, 2", "1, 2", "0, 1, 2"};

TEST_EACH(any_set_of_axes_is_reduced, 7) {
  char text[200];
  snprintf(text, sizeof text, "input x: f32[A, B, C]; y = sum(x, axes=[%s]); output y", axes[_i]);
  TRIAL(text, "A=37,B=12,C=44", .gpu = "small");
  TRIAL(text, "A=3,B=0,C=5");
}

TEST(few_results_take_a_second_kernel) {
  FORCE("inner rounds pieces", "input x: f32[N]; y = sqrt(mean(x * x)); output y", "N=50001");
  FORCE("outer rounds pieces", "input x: bf16[M, N]; y = sum(x, axes=[0]); output y", "M=9000,N=16");
}

static const char *const types[] = {"f32", "f64", "bf16", "i8", "u16", "i64"};

TEST_EACH(every_reduction_is_right_along_and_down, 6) {
  for (int axis = 0; axis < 2; axis++) {
    char text[400];
    snprintf(text, sizeof text,
             "input x: %s[M, N]\n"
             "a = max(x, axes=[%d]); b = min(x, axes=[%d]); c = argmax(x, axis=%d); d = argmin(x, axis=%d)\n"
             "e = any(x > 1, axes=[%d]); f = all(x > 1, axes=[%d]); g = product(min(x, 1), axes=[%d])\n"
             "output a, b, c, d, e, f, g",
             types[_i], axis, axis, axis, axis, axis, axis, axis);
    TRIAL(text, "M=22,N=19", .specials = true);
  }
}

TEST(positions_survive_pieces) {
  FORCE("pieces", "input x: i32[M, N]; y = argmax(x, axis=1); output y", "M=1,N=40000", .gpu = "small");
}

TEST(an_empty_reduction_gives_its_identity) {
  TRIAL("input x: f32[M, N]; a = max(x, axes=[1]); b = product(x, axes=[1]); c = mean(x, axes=[1]); output a, b, c",
        "M=5,N=0");
}

TEST(an_empty_tensor_with_a_stride_of_0_is_not_read) {
  const char *text = "input x: f32[M, N] strides [1, 0]; y = sum(x, axes=[1]); output y";
  TRIAL(text, "M=8,N=0");
  TRIAL(text, "M=8,N=3");
}

TEST(a_sliced_result_is_stored_by_its_own_rows) {
  ck_assert_int_eq(TRIAL("input x: f32[M, N]; y = sum(x, axes=[1])[::-2] / 3; output y", "M=10,N=9").launches, 1);
}

TEST(a_group_norm_indexes_its_weights_by_division) {
  const char *text = "input x: f16[N, C, H, W]; input w: f16[C]; input b: f16[C]; y = group_norm(x, 4, w, b); output y";
  FORCE("access=vector,splat,splat,vector", text, "N=2,C=12,H=4,W=6");
  TRIAL(text, "N=2,C=12,H=3,W=5");
}

TEST(a_norm_gathers_its_rows) {
  TRIAL("input t: f32[V, H]; input ids: i32[S]; y = rms_norm(take(t, ids, axis=0)); output y", "V=100,H=36,S=7");
}

TEST(a_costly_value_is_kept_between_passes) {
  const char *text = "input x: bf16[M, N]; y = log_softmax(30 * tanh(x / 30)); output y";
  FORCE("registers", text, "M=3,N=1001");
  FORCE("overflowing", text, "M=1,N=20000", .gpu = "sm75");
}

TEST(a_collector_fits_in_the_shared_memory_that_its_team_did) {
  const char *text = "input x: f32[M, N]; y = argmin(x, axis=0); z = argmax(x, axis=0); output y, z";
  FORCE("outer rounds pieces", text, "M=96,N=128", .gpu = "small75");
}

TEST(a_peeled_row_just_past_a_power_of_two_takes_a_fifth_slot) {
  const char *text = "input x: f16[M, N]; input mask: f16[N]; y = softmax(x * 0.125 + mask); output y";
  FORCE("lanes=8 slots=5 ", text, "M=130,N=257", .gpu = "small", .specials = true);
}

static void spread_targets(cli_tensors inputs) {
  const int64_t targets[] = {0, 49, 50, -1, INT64_C(1) << 32, (INT64_C(1) << 32) + 7, INT64_MIN};
  memcpy(inputs.items[1].data, targets, sizeof targets);
}

TEST(a_target_matches_no_column_that_it_only_wraps_to) {
  TRIAL("input x: f32[M, N]; input t: i64[M, 1]; y = sum(x * f32(iota(N) == t), axes=[1]); output y", "M=7,N=50",
        .edit = spread_targets);
}

TEST(a_reduction_over_no_elements_at_any_size_gives_its_identity) {
  TRIAL("input x: f32[M, 0]; input b: f32[M]; y = max(x, axes=[1]); z = sum(x, axes=[1]) + b; output y, z", "M=5");
}

TEST(a_row_of_several_axes_is_walked_in_the_order_of_memory) {
  const char *whole = "input x: f16[N, H, W, C]\n"
                      "y = transpose(layer_norm(transpose(x, [0, 3, 1, 2]), axes=[1, 2, 3]), [0, 2, 3, 1]); output y";
  ck_assert_int_eq(FORCE("registers *width=8 index=32 access=vector,vector", whole, "N=3,H=3,W=5,C=16").loaded[0], 720);
  const char *groups = "input x: f16[N, P, 4 * D]; y = transpose(group_norm(transpose(x, [0, 2, 1]), 4), [0, 2, 1])\n"
                       "output y";
  ck_assert_int_eq(FORCE("width=8 index=32 access=vector,splat,splat", groups, "N=2,P=30,D=8").launches, 2);
}

TEST(where_loads_and_stores_disagree_the_stores_get_the_vectors) {
  FORCE("width=8 index=32 access=scattered,vector",
        "input x: f16[N, C, P] strides [P * C, 1, C]; y = softmax(x, axes=[1]); output y", "N=2,C=24,P=64");
}

TEST(an_axis_that_is_known_to_be_empty_has_its_extreme_at_zero) {
  TRIAL("input x: f32[M, N]; assume M == 0; y = argmax(x, axis=0); output y", "M=0,N=2", .exact = true);
}
