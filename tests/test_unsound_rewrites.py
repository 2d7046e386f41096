"""Given only a happy path, each unsound rewrite is caught, and its sound version is not."""

import numpy as np
import pytest

from corpus.rewrites import SETS
from opgauge import check_pass
from opgauge.harness.context import Case, running

PUBLISHED, INVENTED, NETWORKS = SETS["published"], SETS["invented"], SETS["networks"]


def each(rewrites):
    return pytest.mark.parametrize("rewrite", rewrites, ids=lambda rewrite: rewrite.name)


@pytest.fixture(autouse=True)
def fixed_seed():
    with running(Case()):
        yield


@each(PUBLISHED)
def test_a_published_rewrite_is_caught_named_and_shrunk(rewrite):
    found = rewrite.survey(rewrite.buggy)
    assert found.fired
    assert all(each.varied for each in found.faults), "the happy path itself must be right"
    assert rewrite.name in found.report().splitlines()[0]
    finding = found.faults[0]
    assert len(finding.graph.nodes) <= len(rewrite.graph.nodes) + 2
    assert sum(feed.size for feed in finding.feeds) <= 27


@each(PUBLISHED + INVENTED[::4] + NETWORKS[3::4])
def test_a_sound_rewrite_raises_no_alarm(rewrite):
    assert [str(finding) for finding in rewrite.survey(rewrite.correct).faults] == []


# Each needs a rare change, or two together, which one default budget may or may not draw.
RARE = """merge_shifts narrow_in_two_steps split_long_sum cse_by_printed_literals
cse_without_seeds cse_with_sorted_operands splat_constants function_after_max slice_into_strides
reciprocal_as_division einsum_as_matmul combine_parallel_convs cse_by_producer
read_after_update scatter_into_addend prune_filters bias_into_gemm
slice_undoes_tile drop_open_triangle drop_covered_write gain_into_weights drop_sort_by_order"""


@each([each for rewrites in SETS.values() for each in rewrites if each.name in RARE.split()])
def test_a_fault_that_needs_a_rare_change_is_within_reach(rewrite):
    def is_caught(seed):
        with running(Case(seed=seed)):
            return rewrite.survey(rewrite.buggy).faults

    assert any(map(is_caught, range(8)))


def test_rewrites_of_other_kinds_are_caught():
    others = INVENTED[::3] + NETWORKS[::3]
    missed = [each.name for each in others if not each.survey(each.buggy).faults]
    assert len(missed) <= 0.05 * len(others), missed


@pytest.mark.parametrize("seed", range(12))
def test_a_change_of_rounding_fails_only_under_all_equal(seed):
    (rewrite,) = [each for each in PUBLISHED if each.options.get("all_equal")]
    options = {"test_passes": [rewrite.buggy], "target": "reference", "reproducers": False}
    with running(Case(seed=seed)):
        check_pass(rewrite.graph, list(rewrite.inputs), **options)
        with pytest.raises(AssertionError, match="wrong values from rule divide_by_reciprocal"):
            check_pass(rewrite.graph, list(rewrite.inputs), all_equal=True, **options)


def test_a_change_of_rounding_fails_where_the_authors_own_quotient_is_exact():
    (rewrite,) = [each for each in PUBLISHED if each.options.get("all_equal")]
    options = {"test_passes": [rewrite.buggy], "target": "reference", "reproducers": False}
    with pytest.raises(AssertionError, match=r"it is 0\.0, not 1\.0"):
        check_pass(lambda x: np.floor(x / 49), [np.array([49.0])], **options)
