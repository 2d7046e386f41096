#!/usr/bin/env bash
# Checks the installs that users make, which the pins in constraints.txt would hide. It resolves
# them for other platforms. Then it installs each extra, unpinned, on the newest Python that all
# have wheels for, and runs a first case. It needs .venv. Arguments choose extras; torch is tried
# only if it is named, since it is a download of 3 GB.
set -euo pipefail
cd "$(dirname "$0")/.."
uv=$PWD/.venv/bin/uv newest=3.14
home=${OPGAUGE_PYTHONS:-${TMPDIR:-/tmp}/opgauge-pythons-$(id -u)}
export UV_HTTP_TIMEOUT=300 # some of CUDA's wheels are very large
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for platform in aarch64-apple-darwin x86_64-pc-windows-msvc aarch64-manylinux_2_35; do
    for version in 3.11 "$newest"; do
        for what in "--extra dev --constraint constraints.txt" --all-extras; do
            # shellcheck disable=SC2086
            MACOSX_DEPLOYMENT_TARGET=14.0 "$uv" pip compile -q pyproject.toml $what \
                --only-binary :all: --python-platform "$platform" --python-version "$version" \
                >/dev/null
        done
    done
    echo "$platform: resolved"
done

python=$(tools/find_python.sh "$newest" "$home")
.venv/bin/hatchling build -t wheel -d "$work" 2>/dev/null >/dev/null
cd "$work"
[ $# -gt 0 ] || set -- "" onnx jax iree openvino tvm cuda-sim cuda
for extra; do
    case $extra in
    "") targets=cpu,numba ;;
    onnx) targets=onnxruntime ;;
    jax) targets=xla ;;
    cuda) targets=cuda-sim ;;
    *) targets=$extra ;;
    esac
    rm -rf env && "$uv" venv -q --python "$python" env
    "$uv" pip install -q --python env "$(echo ./*.whl)${extra:+[$extra]}"
    OPGAUGE_CACHE_DIR=$work/kernels env/bin/opgauge run -n 0 --target "$targets" \
        --case 'suites.ops.test_elementwise::TestElementwise::test[add-float32-broadcast]' >log ||
        { cat log; exit 1; }
    # With no GPU, the most that can be seen is that CuPy will find its libraries.
    [ "$extra" != cuda ] || env/bin/python -c '
import cupy
from cuda.pathfinder import load_nvidia_dynamic_lib as load
for name in ("cublas", "cusolver", "curand"):
    assert load(name).abs_path.startswith(cupy.__path__[0].removesuffix("cupy")), name'
    echo "${extra:-no extra}: ran on $targets, with Python $newest"
done
