"""Finding subgraphs and rewriting them."""

from opgauge.compiler.patterns.matcher import Match, PatternMatcher, PatternNode, Role
from opgauge.compiler.patterns.rebuilding import rebuild
from opgauge.compiler.patterns.rewriter import (
    Firing,
    Replacement,
    Uses,
    recording,
    rewrite,
    substitute,
)
from opgauge.compiler.patterns.rules import (
    Decline,
    Outcome,
    Pattern,
    Rule,
    apply_rules,
    pattern,
    rule_for,
)

__all__ = [
    "Decline",
    "Firing",
    "Match",
    "Outcome",
    "Pattern",
    "PatternMatcher",
    "PatternNode",
    "Replacement",
    "Role",
    "Rule",
    "Uses",
    "apply_rules",
    "pattern",
    "rebuild",
    "recording",
    "rewrite",
    "rule_for",
    "substitute",
]
