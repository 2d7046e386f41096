"""Reproduces each row of docs/torch-findings.md with nothing but PyTorch.

A program is traced, goes through one stage, and runs eagerly before and after.
"""

import logging
import warnings

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._inductor import decomposition, lowering  # noqa: F401  (the table relies on it)
from torch._inductor.fx_passes import joint_graph, post_grad
from torch._inductor.virtualized import V
from torch.fx.experimental.const_fold import split_const_subgraphs
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.reinplace import reinplace
from torch.nn import functional as F

aten, T, NAN, INF = torch.ops.aten, torch.tensor, float("nan"), float("inf")


def traced(program, inputs, table=None):
    def call(*given):
        return (program(*given),)

    return make_fx(call, table, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)


def core(program, inputs):
    return traced(program, inputs, torch._decomp.core_aten_decompositions())


def inductor(program, inputs):
    with enable_python_dispatcher():
        module = traced(program, inputs, decomposition.select_decomp_table())
    module.graph.eliminate_dead_code()
    return module


def in_dialect(stage):
    def run(program, inputs):
        module = inductor(program, inputs)
        values = [node.meta.get("val") for node in module.graph.nodes]
        with V.set_fake_mode(torch._guards.detect_fake_mode(values)):
            stage(module)
        post_grad.view_to_reshape(module)
        return module

    return run


def folded(program, inputs):
    return split_const_subgraphs(traced(program, inputs))


def in_place(program, inputs):
    return reinplace(traced(program, inputs), *inputs)


joint = in_dialect(joint_graph.joint_graph_passes)
post = in_dialect(lambda module: post_grad.post_grad_passes(module, is_inference=True))


def floats(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def attention(q, k, v, scale=2.0, axes=(-2, -1)):
    return (q @ k.transpose(*axes) / scale).softmax(-1) @ v


def self_scaled(q, k, v, mask):
    return ((scores := q @ k.mT) / scores + mask).softmax(-1) @ v


def spelled_out(q, k, v):
    """As `matmul` does it, but with `k` of any shape that expands."""
    keys = k.transpose(-2, -1).expand(*[1] * max(k.ndim - 3, 1), 2, 5, 4).view(2, 5, 4)
    scores = torch.bmm(q.expand(q.shape).view(2, 4, 5), keys).view(1, 2, 4, 4)
    return (scores / 2.0).softmax(-1) @ v


X, HEADS, CUBE = floats(2, 3), floats(1, 2, 4, 5), floats(2, 2, 2, 2)
ROWS = {
    "select-scatter-dtype": (core, lambda x, y: x.select_scatter(y, 0, 1), X.half(), X[0]),
    "threshold-integer": (core, lambda x: F.threshold(x, 0.5, 2.0), T([2**24 + 1])),
    "logspace-base": (core, lambda x: x + torch.logspace(2, 2, 3, -10.0), X),
    "linspace-bool": (core, lambda x: x + torch.linspace(0, True, 3), X),
    "upsample-size": (core, lambda x: aten.upsample_nearest2d(x, [8, 8], 2.0, 2.0), CUBE),
    "isin-number": (core, lambda x: torch.isin(1.1, x), torch.full((16,), 1.1)),
    "take-rank-0": (core, torch.take, X, T(1)),
    "add-scalar-alpha": (inductor, lambda x: aten.add.Scalar(x, 1, 2), X),
    "addmm-integer-beta": (
        inductor,
        lambda c, a, b: torch.addmm(c, a, b, beta=1.5),
        *(T([2, 2]), T([[1, 2]]), T([[1, 2], [3, 4]])),
    ),
    "addmm-alpha-0": (
        inductor,
        lambda c, a, b: torch.addmm(c, a, b, alpha=0),
        *(X[0], T([[NAN, 1]]), X),
    ),
    "layer-norm-mean": (
        inductor,
        lambda x: torch.native_layer_norm(x, [1], None, None, 1e-5)[1],
        T([[INF]]),
    ),
    "complex-add-empty": (inductor, lambda x: x + x, torch.zeros(0, 0, dtype=torch.cfloat)),
    "complex-add-dtype": (inductor, torch.add, T([1j]), T(1j, dtype=torch.cdouble)),
    "complex-logaddexp": (inductor, torch.logaddexp, T([1j]), T([2j])),
    "softshrink-nan": (joint, F.softshrink, T([NAN])),
    "softmax-divided": (joint, lambda x: (x / 2.0).log_softmax(0), T([32767, -32767]).short()),
    "attention-transpose": (
        joint,
        lambda *x: attention(*x, axes=(3, -1)),
        CUBE,
        CUBE + 1,
        CUBE * 2,
    ),
    "attention-scale-0": (joint, lambda *x: attention(*x, 0.0), HEADS, HEADS + 1, HEADS * 2),
    "attention-tensor-scale": (joint, self_scaled, HEADS, HEADS + 1, HEADS * 2, floats(4, 4)),
    "attention-nan": (joint, attention, HEADS * NAN, HEADS + 1, HEADS * 2),
    "attention-low-rank": (joint, spelled_out, HEADS, floats(4, 1), HEADS * 2),
    "attention-one-key": (joint, spelled_out, HEADS, floats(1, 2, 1, 5), HEADS * 2),
    "attention-rank-5": (joint, spelled_out, HEADS, floats(1, 1, 2, 4, 5), HEADS * 2),
    "cumsum-bool": (post, lambda x: x + torch.full((3,), 2, dtype=torch.bool).cumsum(0), X),
    "cumsum-integer": (post, lambda x: torch.full((3,), 2.0, dtype=torch.uint8).cumsum(0), X),
    "reinplace-overlap": (post, lambda x, i: (y := x.sin()).index_put((i,), y), X, T([1, 0])),
    "reinplace-constant": (in_place, lambda x: X.sin() + x, X.cos()),
    "reinplace-number": (in_place, lambda x: torch.add(-1, x.sin()), X),
    "fold-shares-output": (folded, lambda x: X * 2, X),
}


def verdict(stage, program, *inputs):
    """What differs, or nothing."""
    expected = program(*inputs)
    try:
        module = stage(program, inputs)
        module.recompile()
        (actual,), (again,) = module(*inputs), module(*inputs)
        torch.testing.assert_close(actual, expected, equal_nan=True)
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split())[:150]
    return "two calls return one tensor" * (actual.data_ptr() == again.data_ptr())


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_grad_enabled(False)
    print(f"torch {torch.__version__}")
    for name, row in ROWS.items():
        print(f"  {name}: {verdict(*row) or 'agrees'}")


if __name__ == "__main__":
    main()
