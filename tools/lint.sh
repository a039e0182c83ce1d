#!/usr/bin/env bash
# What `./dev lint` runs. Arguments: the build folder, then the files to check, from the project's root; by default all.
set -uo pipefail
build=$1
shift
cd "$(dirname "$0")/.." || exit 2
mapfile -t files < <(git ls-files --cached --others --exclude-standard -- "$@")
status=0

# Runs a command on the files that match a pattern, if there are any.
check() {
  printf '%s\n' "${files[@]}" | { grep -E "$1" || true; } | xargs -r "${@:2}" || status=1
}

check '\.(c|h|cc|cuh)$' clang-format --dry-run --Werror
check '^(dev|\.ci/run|.*\.sh)$' shellcheck
check '\.pyi?$' ruff check --quiet
check '\.pyi?$' ruff format --quiet --diff
check '^(src|examples)/.*\.c$' -n 1 -P "$(nproc)" clang-tidy -p "$build" --quiet --extra-arg=-fno-caret-diagnostics
exit $status
