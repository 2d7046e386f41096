"""Two more ways to write a rewrite, for passes that look for their own nodes."""

from corpus.rewrites.case import Rewrite
from corpus.rewrites.forms import edit
from opgauge import Decline, Graph, rule_for, verify
from opgauge.compiler.passes import make_pass


def on(batch, place, roots, happy, *inputs, **options):
    """Adds a rule. It takes `sound`, the node and `uses`, and returns None to decline."""

    def add(body):
        def version(sound):
            def function(node, uses):
                result = body(sound, node, uses)
                return Decline() if result is None else result

            function.__name__ = body.__name__
            return make_pass(rule_for(*roots.split())(function))

        versions = version(False), version(True)
        return Rewrite(batch, place, body.__name__, *versions, happy, inputs, options)

    return add


def surgery(batch, place, roots, happy, *inputs, **options):
    """Adds a pass. It takes `sound`, a node and the graph, and returns a new graph or None."""

    def add(body):
        def run(sound, graph):
            while True:
                live = Graph.of(graph.inputs, graph.outputs, graph.name)
                tries = (body(sound, n, live) for n in live.nodes if n.op in roots.split())
                after = next((each for each in tries if each is not None), None)
                if after is None:
                    return graph
                verify(after)
                graph = after

        run.__name__ = body.__name__
        return edit(batch, place, happy, *inputs, **options)(run)

    return add
