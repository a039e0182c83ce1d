#!/usr/bin/env bash
# Lists the variants of the graphs in graphs/ that spill registers on sm_90: bench/spills.sh DIMFUSE
# It needs nvcc and no GPU. Each graph's last symbol runs through short, odd and long sizes.
set -euo pipefail
dimfuse=$(realpath "$1")
cd "$(dirname "$0")/graphs"
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

for graph in *.df; do
  last=$(grep -m 1 '^input' "$graph" | grep -oE '\w+\]' | tr -d ']')
  first=$(grep -m 1 '^input' "$graph" | grep -oE '\[\w+' | tr -d '[')
  for size in 3 12 49 128 197 257 768 1001 4096 4097 16384 50257 262144 1000003; do
    "$dimfuse" fuse "$graph" --dims "$first=512,$last=$size" --emit "$folder/emitted" >/dev/null
    for source in "$folder"/emitted/*.cu; do mv "$source" "$folder/${graph%.df}.$(md5sum <"$source" | cut -c 1-8).cu"; done
  done
done

status=0
for source in "$folder"/*.cu; do
  report=$(nvcc -std=c++17 -arch=sm_90 -cubin -Xptxas -v -o /dev/null "$source" 2>&1)
  spills=$(grep -oE '[1-9][0-9]* bytes spill stores' <<<"$report") || continue
  echo "${source##*/}: $(grep -oP 'The group: \K.*' "$source"): $spills"
  status=1
done
echo "$(find "$folder" -name '*.cu' | wc -l) variants compiled"
exit $status
