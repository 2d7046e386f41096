"""Running a kernel whose schedule was written by hand."""

from typing import Any

from opgauge.compiler.ir import Array, Graph, TensorType, Value
from opgauge.compiler.ops.reference import check_feeds
from opgauge.compiler.runtime import launcher
from opgauge.compiler.runtime.backends import BACKENDS, link
from opgauge.compiler.runtime.cuda import CUDA_TARGETS, build_for_cuda
from opgauge.compiler.runtime.kernel import in_layout
from opgauge.compiler.runtime.targets import Compiled, Target, get_target
from opgauge.compiler.schedule import IRSchedule
from opgauge.compiler.schedule.schedule import kernel_of
from opgauge.errors import UnsupportedError


def compile_schedule(schedule: IRSchedule, *, target: str | Target = "cpu") -> Compiled:
    """Like `compile`, but for exactly the loops of `schedule`: nothing more is tuned."""
    name, kernel = get_target(target).name, kernel_of(schedule)
    inputs, outputs = (
        tuple(Value(TensorType(buffer.dtype, buffer.shape), buffer.name) for buffer in buffers)
        for buffers in (kernel.inputs, kernel.outputs)
    )
    signature = Graph(kernel.name, inputs, (), outputs)
    if name in CUDA_TARGETS:
        return build_for_cuda(name, signature, kernel)
    if name not in BACKENDS:
        raise UnsupportedError(f"target {name} does not run our loops, so it takes no schedule")
    layouts = [buffer.strides for buffer in kernel.params]
    launch = launcher.bind(link(BACKENDS[name].build(kernel)), signature, layouts)

    def run(*arrays: Any) -> tuple[Array, ...]:
        feeds = zip(check_feeds(signature, arrays), layouts)
        results = launch(*(in_layout(x, layout, False) for x, layout in feeds))
        assert results is not None
        return results

    return run
