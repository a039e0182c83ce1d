#!/usr/bin/env bash
# Times some graphs from the command line, each beside a plain copy: bench/graphs.sh DIMFUSE [--check]
# With --check it holds them against the reference evaluator instead.
set -uo pipefail
dimfuse=$(realpath "$1")
cd "$(dirname "$0")/graphs" || exit 2

points='add_inner_broadcast.df A=512,B=896,C=4,D=12
../../data/sum_023.df N=16,C=128,H=256,W=256
sum_first.df M=16384,N=4096
softmax_bf16.df M=16384,N=4096
softmax_bf16.df M=524288,N=128
add_rms_norm.df M=16384,N=4096
softmax_bf16.df M=1000000,N=65
softmax_middle.df B=8,C=150,P=40004
softmax_middle.df B=33,C=3001,P=500
layer_norm_backward.df M=4096,N=16384
group_norm_silu.df N=2,C=256,H=512,W=512
running_sum.df M=8,N=4194304
layer_norm_backward.df M=32768,N=1001
batch_norm.df N=256,C=2048,P=49
group_norm_channels_last.df N=32,P=4096,G=10'

status=0
while read -r graph dims; do
  if [[ ${2:-} == --check ]]; then
    result=$("$dimfuse" run "$graph" --dims "$dims" --device cuda --check | grep ^check) || status=1
  else
    result=$("$dimfuse" bench "$graph" --dims "$dims" --device cuda | grep -E '^(time|copy|ratio)') || status=1
  fi
  echo "${graph##*/} $dims: ${result//$'\n'/; }"
done <<<"$points"
exit $status
