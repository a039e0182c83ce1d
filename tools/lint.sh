#!/usr/bin/env bash
# What `./dev lint` runs. Arguments: the build folder, then the files to check, from the project's root; by default all.
set -uo pipefail
build=$1
shift
cd "$(dirname "$0")/.." || exit 2

# Debian has no ruff, and both tools find new things with each version.
linters=$build/linters
if ! cmp -s tools/requirements.txt "$linters/requirements.txt"; then
  echo "lint: installing $(xargs <tools/requirements.txt) in $linters" >&2
  python3 -m venv "$linters" && "$linters/bin/pip" install -q --disable-pip-version-check -r tools/requirements.txt &&
    cp tools/requirements.txt "$linters" || exit 2
fi

files=$(git ls-files --cached --others --exclude-standard -- "$@" | grep -vxFf <(git ls-files --deleted))
[[ $files ]] || { echo "lint: found no files to check" >&2 && exit 2; }
status=0

# Runs a command on the files that match a pattern, if there are any.
check() {
  { grep -E "$1" <<<"$files" || true; } | xargs -r "${@:2}" || status=1
}

check '\.(c|h|cc|cuh)$' clang-format --dry-run --Werror
check '^(include|src|python|examples)/.*\.[ch]$' python3 tools/check_includes.py
check '^(dev|\.ci/run|.*\.sh)$' shellcheck
check '\.pyi?$' "$linters/bin/ruff" check --quiet
check '\.pyi?$' "$linters/bin/ruff" format --quiet --diff
check '^(python|bench|tools|\.ci)/.*\.pyi?$' "$linters/bin/mypy" --no-error-summary
tidy=(clang-tidy --quiet --extra-arg=-fno-caret-diagnostics)
check '^(src|python)/.*\.c$' -n 1 -P "$(nproc)" "${tidy[@]}" -p "$build"
check '^examples/.*\.c$' -I {} "${tidy[@]}" {} -- -Iinclude
exit $status
