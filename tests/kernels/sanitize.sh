#!/usr/bin/env bash
# Runs each schedule under compute-sanitizer, on a real GPU: sanitize.sh build/tests/kernels/each_schedule
set -uo pipefail
parts=$((($(nproc) + 1) / 2))

# check PROGRAM PARTS TOOL PART
check() {
  if log=$(compute-sanitizer --tool "$3" --error-exitcode 3 "$1" "$4" "$2" 2>&1); then
    sed -n "s/^passed/$3 is silent/p" <<<"$log"
  else
    printf '%s FAILED:\n%s\n' "$3" "$(grep -v ^passed <<<"$log" | head -n 40)"
    return 1
  fi
}
export -f check
for tool in memcheck racecheck; do seq -f "$tool %g" 0 $((parts - 1)); done |
  xargs -P "$(nproc)" -L 1 bash -c 'check "$@"' bash "$(realpath "$1")" "$parts"
