"""PyTorch's own stages, as functions from module to module. They too use nothing but PyTorch."""

import torch
from torch import fx
from torch._inductor import config
from torch._subclasses import functional_tensor

from opgauge.harness.outside.torch.calling import decomposed, fakes_of, traced, views_as_reshapes
from opgauge.harness.outside.torch.layers import on_layers


def functional(module: fx.GraphModule) -> fx.GraphModule:
    """With no op in place, but for a last `copy_` into each input that changes."""
    schemas = [getattr(node.target, "_schema", None) for node in module.graph.nodes]
    if not any(schema and schema.is_mutable for schema in schemas):
        return module
    # What is made from constants becomes functional only if they are arguments.
    held = dict(module.named_parameters()) | dict(module.named_buffers())
    call = functional_tensor.dispatch_functionalize(
        lambda held, inputs: (torch.func.functional_call(module, held, inputs), inputs),
        functional_tensor.FunctionalTensorMode(),
    )

    def run(*inputs: torch.Tensor) -> object:
        outputs, after = call(held, inputs)
        for old, new in zip(inputs, after):
            if new is not old:
                old.copy_(new)
        return outputs

    # The first form has an op's operands as they were written, even if they are views.
    with config.patch(enable_auto_functionalized_v2=False):
        return traced(run, fakes_of(module))


def inductor_decompositions(module: fx.GraphModule) -> fx.GraphModule:
    from torch._inductor import decomposition, lowering  # noqa: F401  (the table relies on it)

    with torch._dispatch.python.enable_python_dispatcher():
        return decomposed(decomposition.select_decomp_table(), module)


def inductor_dialect(module: fx.GraphModule) -> fx.GraphModule:
    """What Inductor's passes, and patterns that are traced for it, expect."""
    module = inductor_decompositions(functional(module))
    module.graph.eliminate_dead_code()
    return module


def pre_grad(module: fx.GraphModule) -> fx.GraphModule:
    from torch._inductor.fx_passes.pre_grad import pre_grad_passes

    return on_layers(lambda layers: pre_grad_passes(layers, fakes_of(module)), module)


def joint_graph(module: fx.GraphModule) -> fx.GraphModule:
    from torch._inductor.fx_passes.joint_graph import joint_graph_passes

    before = str(module.graph)
    with config.patch(emulate_precision_casts=True):  # or it skips roundings, on purpose
        module = joint_graph_passes(module)
    return module if str(module.graph) == before else views_as_reshapes(module)


def post_grad_dialect(module: fx.GraphModule) -> fx.GraphModule:
    return views_as_reshapes(inductor_dialect(module))


def post_grad(module: fx.GraphModule) -> fx.GraphModule:
    from torch._inductor.fx_passes.post_grad import post_grad_passes

    post_grad_passes(module, is_inference=True)
    return module
