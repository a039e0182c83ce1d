#!/usr/bin/env bash
# Runs each schedule at small ragged sizes under compute-sanitizer, on a real GPU: sanitize.sh DIMFUSE
# The variants named are those that an H100 chooses.
set -uo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder" || exit 2

echo 'input x: f16[M, N]; input b: f16[N]; y = concat([x + b, -x[:, 1:]], axis=1); output y' >map.df
echo 'input x: f16[M, 2 * N]; input c: f32[N]; y = rotary(x, c, c, interleaved=true); output y' >pairs.df
echo 'input x: f16[M, N]; input y: f16[N, M]; z = x + transpose(y); output z' >turned.df
echo 'input x: bf16[M, N]; input w: bf16[N]; y = layer_norm(x, w); output y' >rows.df
echo 'input x: f32[B, M, N]; y = softmax(x, axes=[1]); output y' >columns.df
echo 'input x: bf16[M, N]; y = sum(x, axes=[0]); output y' >sum.df
echo 'input x: f32[M, N]; y = x - mean(x, axes=[1], keep=true); s = sum(y * y, axes=[0]); output y, s' >closed.df
echo 'input x: f32[M, N]; y = cumsum(x, axis=1); output y' >scan.df
echo 'input x: f32[M, N]; y = cumsum(x, axis=0); output y' >down.df

cases() {
  sed 's/ *#.*//' <<'END'
map.df M=37,N=51
pairs.df M=37,N=20
turned.df M=136,N=152
turned.df M=37,N=51
rows.df M=70,N=65            # tile
rows.df M=9,N=1001           # registers
rows.df M=5000,N=257         # five slots
rows.df M=140,N=9001         # shared
rows.df M=3,N=50021          # cluster
rows.df M=1,N=1000003        # overflowing
rows.df M=1,N=5000011        # reload, in pieces
columns.df B=3,M=21,N=44     # registers
columns.df B=2,M=601,N=36    # cluster
sum.df M=9001,N=67           # windows, and a second kernel
closed.df M=301,N=520        # sweep
closed.df M=140,N=8200       # sweep in clusters
closed.df M=33,N=1001        # closing by a second read
scan.df M=3,N=4001
scan.df M=3,N=50001          # in pieces
down.df M=11,N=71
down.df M=901,N=71           # in pieces
END
}

check() {
  if log=$(compute-sanitizer --tool "$2" --error-exitcode 3 "$1" run "$3" --dims "$4" --device cuda --check 2>&1); then
    echo "silent: ${*:2}"
  else
    printf 'FAILED: %s\n%s\n' "${*:2}" "$(head -n 30 <<<"$log")"
    return 1
  fi
}
export -f check
for tool in memcheck racecheck; do cases | sed "s/^/$tool /"; done |
  xargs -P "$(nproc)" -L 1 bash -c 'check "$@"' bash "$(cd "$OLDPWD" && realpath "$1")"
