#!/usr/bin/env bash
# Runs the tracer's tests on each CPython from 3.11 to 3.14 that is here or that can be installed,
# and prints which. Arguments choose versions. Environments are kept in $OPGAUGE_PYTHONS.
set -u
cd "$(dirname "$0")/.."
home=${OPGAUGE_PYTHONS:-${TMPDIR:-/tmp}/opgauge-pythons-$(id -u)}
mkdir -p "$home"

# The cpu target needs neither Numba nor SciPy, which keeps this small.
prepare() {
    local python
    cmp -s constraints.txt "$home/$1/constraints.txt" && return
    python=$(tools/find_python.sh "$1" "$home") && "$python" -m venv --clear "$home/$1" &&
        "$home/$1/bin/pip" install -q --no-compile -c constraints.txt \
            jinja2 llvmlite ml_dtypes numpy platformdirs pytest pytest-xdist tabulate tomlkit &&
        cp constraints.txt "$home/$1/"
}

status=0 ran=0 summary=()
for version in ${*:-3.11 3.12 3.13 3.14}; do
    if ! prepare "$version"; then
        summary+=("$version: not run, because it could not be installed")
        continue
    fi
    python=$home/$version/bin/python ran=1 result=passed
    # Versions differ only in bytecode, so the reference target does for all but native loops.
    PYTHONPATH=$PWD "$python" -m pytest -q -p opgauge.harness.plugin --opgauge-target=reference \
        opgauge/suites/tracer tests/test_trace{r,_check,d_memory}.py tests/test_native_loops.py ||
        result=FAILED status=1
    summary+=("$("$python" -V): $result")
done
printf '%s\n' "${summary[@]}"
[ "$ran" = 1 ] && exit "$status" || exit 1
