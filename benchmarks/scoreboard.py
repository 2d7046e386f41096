"""The op suites and ONNX's node cases on every installed target, side by side on one page.

Its arguments go to `opgauge run`, such as `--full`, or `--full --shard 1/40` for a sample.
"""

import subprocess
import sys
from importlib.util import find_spec

# The packages that each target needs.
NEEDS = {
    "cpu": [],
    "numba": [],
    "onnxruntime": ["onnx", "onnxruntime"],
    "xla": ["jax"],
    "torch": ["torch"],
    "inductor": ["torch"],
    "tvm": ["onnx", "onnxruntime", "tvm"],
    "openvino": ["onnx", "onnxruntime", "openvino"],
    "iree": ["jax", "iree"],
}


def installed_targets() -> list[str]:
    return [name for name, packages in NEEDS.items() if all(map(find_spec, packages))]


def main(words: list[str]) -> int:
    targets = installed_targets()
    if absent := [name for name in NEEDS if name not in targets]:
        print(f"Not installed, so not on the page: {', '.join(absent)}", flush=True)
    cases = ["--case", "suites.ops", *["--case", "suites.onnx"] * bool(find_spec("onnx"))]
    run = ["run", "--target", ",".join(targets), *cases, "--out", "scoreboard", "--tb=no"]
    status = subprocess.run([sys.executable, "-m", "opgauge", *run, *words]).returncode
    return 0 if status == 1 else status  # failed cases are what the page is for


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
