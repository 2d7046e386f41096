"""Appending numbers to a list. They wait in a log, which is emptied before any Python runs."""

import operator
from functools import reduce
from itertools import product

from opgauge.compiler.loops.control import ZERO, word
from opgauge.compiler.loops.expr import TRUE, select
from opgauge.compiler.loops.integers import integer, plus, times
from opgauge.compiler.runtime.procedures import LOG_ENTRIES, LOG_WORDS, Append, Request
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.exits import Reason
from opgauge.compiler.tracer.loops.values import NUMBER_KINDS, Number
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.variables import NONE, ListVariable, TupleVariable, Variable


def append(cx: Context, target: ListVariable, item: Variable, /) -> Variable:
    """Of a number, or of a short tuple of them. Each mix of their types is a kind of entry."""
    is_tuple, code = isinstance(item, TupleVariable), cx.code
    parts = list(map(cx.read, item.items)) if isinstance(item, TupleVariable) else [item]
    options = [x.options for x in parts if isinstance(x, Number)]
    is_plain = all(
        NUMBER_KINDS.get(x.kind) == x.value.dtype and x.value.dtype.kind != "c"
        for each in options
        for x in each
    )
    if not (is_plain and 0 < len(options) == len(parts) < LOG_WORDS):
        raise GraphBreak("what is appended is not modelled here")
    cx.log = cx.log or code.reserve(1 + LOG_ENTRIES * LOG_WORDS)
    with code.rarely(code.read(word(cx.log)).eq(LOG_ENTRIES)):
        cx.ask(Request.PAUSE, ZERO, refusal=Reason.LEFT)
    count = code.read(word(cx.log))
    entry, kind = plus(times(count, integer(LOG_WORDS)), integer(cx.log + 1)), ZERO
    for picks in product(*options):
        holds = reduce(operator.and_, (x.when for x in picks), TRUE)
        kind = select(holds, integer(len(cx.appends)), kind)
        cx.appends.append(Append(cx.graph.name(target.tracker), [x.kind for x in picks], is_tuple))
    code.write(word(entry), kind)
    for n, each in enumerate(options, 1):
        for _, value, when in each:
            place = word(plus(entry, integer(n)), value.dtype)
            code.write(place, select(when, value, code.read(place)) if each[1:] else value)
    code.write(word(cx.log), count + 1)
    cx.wrote()
    return NONE
