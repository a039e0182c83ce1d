#!/bin/sh
# Runs pytest with $DIMFUSE_PYTHON, or else the first Python that has pytest and NumPy. 77 tells Meson of a skip.
for python in ${DIMFUSE_PYTHON:-python3 /usr/bin/python3}; do
  if "$python" -c 'from importlib.util import find_spec as has; exit(not (has("pytest") and has("numpy")))'; then
    exec "$python" -B -m pytest -q -rfEs -p no:cacheprovider --tb=short "$@"
  fi
done
echo "skipped: these tests need Python with pytest and NumPy"
[ "$DIMFUSE_PYTHON" ] && exit 1
exit 77
