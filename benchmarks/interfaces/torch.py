"""Importing and exporting PyTorch programs, and checking a pass on them."""

from functools import partial
from importlib.util import find_spec

from benchmarks.interfaces.job import Job
from benchmarks.interfaces.programs import mixed_graph
from opgauge import check_op, check_pass, from_torch, to_torch, torch_pass


def network(layers, rows=4):
    """A module and its inputs. PyTorch loads only now, since it changes how other jobs fork."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    kinds = [partial(nn.Linear, 16, 16), nn.SiLU, partial(nn.LayerNorm, 16), nn.Tanh]
    return nn.Sequential(*(kinds[n % 4]() for n in range(layers))).eval(), [torch.randn(rows, 16)]


def importing(layers):
    return partial(from_torch, *network(layers))


def checking(layers=4, rows=4, neighbours=10):
    passes = [torch_pass("core_decompositions")]
    return partial(check_pass, *network(layers, rows), test_passes=passes, neighbours=neighbours)


JOBS = [
    Job("from_torch", "layers", importing, 4, 40),
    Job("to_torch", "layers", lambda n: partial(to_torch, importing(n)()), 4, 40),
    Job("to_torch, our ops", "ops", lambda n: partial(to_torch, mixed_graph(n)), 10, 40),
    Job(
        "check_op, a module",
        "layers",
        lambda n: partial(check_op, *network(n), target="torch"),
        2,
        8,
    ),
    Job("check_pass, torch_pass", "layers", checking, 2, 8),
    Job("check_pass, torch_pass", "elements", lambda n: checking(rows=n // 16), 64, 64_000),
    Job("check_pass, torch_pass", "neighbours", lambda n: checking(neighbours=n), 1, 10),
] * bool(find_spec("torch"))
