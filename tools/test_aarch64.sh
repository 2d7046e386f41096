#!/usr/bin/env bash
# Runs the op suites and the runtime's tests on aarch64 Linux with NEON vectors, under emulation.
# Arguments go to pytest in their place. It needs .venv, micromamba, and from Debian:
#     apt-get install qemu-user libc6-arm64-cross libstdc++6-arm64-cross
# The environment is kept in $OPGAUGE_AARCH64.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${OPGAUGE_AARCH64:-$PWD/.venv-aarch64}
python=$home/bin/emulated version=3.12

[ -d "$home/conda-meta" ] ||
    micromamba create -q -y -p "$home" --platform linux-aarch64 -c conda-forge "python=$version"
.venv/bin/uv pip install -q --python-platform aarch64-manylinux_2_28 --python-version "$version" \
    --only-binary :all: --target "$home/lib/python$version/site-packages" \
    -c constraints.txt -r pyproject.toml hypothesis
# Python takes this script for its own executable, so that its child processes are emulated too.
cat >"$python" <<'SCRIPT'
#!/bin/sh
exec qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu -0 "$0" "${0%/*}/python3" "$@"
SCRIPT
chmod +x "$python"

# qemu 7.2 fails an assertion of its own when a fork of a threaded process starts a thread.
[ $# -gt 0 ] || set -- tests/test_runtime.py opgauge/suites/ops -k "not survives_a_fork"
export PYTHONPATH=$PWD OPGAUGE_CACHE_DIR=$home/kernels
"$python" -c 'from opgauge.compiler.runtime.native import host; print(host())'
exec "$python" -m pytest -q -p opgauge.harness.plugin --opgauge-target=cpu "$@"
