"""Each warning about a map: on the wrong one, and not on the right one beside it."""

import re

import numpy as np
import pytest
from scipy.spatial import KDTree

from benchmarks.fields import Survey, square
from dmsense_mpi.results.tables import read_answer
from tests.surveys import FIELD, ROBUST, anchors_of, exact, lengths, mapped, only, ranges_of, warned

EXACT = exact(FIELD)
FIRST, SECOND = map(int, FIELD.anchors[:2])


def extended(survey, points, pairs):
    """With more nodes, and exact ranges to them."""
    points = np.vstack([survey.points, points])
    ranges = np.append(survey.ranges, lengths(points, np.array(pairs)))
    return Survey(points, np.vstack([survey.pairs, pairs]), ranges, survey.anchors)


@pytest.mark.parametrize(
    ("count", "warning"),
    [(1, "too few anchors: with 1 .* turned"), (2, "too few anchors: with 2 .* mirrored"), (3, "")],
)
def test_too_few_anchors(count, warning):
    found = mapped(EXACT._replace(anchors=FIELD.anchors[:count]))
    assert re.match(warning, warned(found))
    assert len(found.summary["warnings"]) == bool(warning)
    assert found.summary["residual_rms"] < 1e-6


@pytest.mark.parametrize(("aside", "collinear"), [(0, True), (0.1, True), (10, False)])
def test_collinear_anchors(aside, collinear):
    posts = np.array([[10, 30], [30, 30 + aside], [50, 30]])
    near = np.argwhere(np.linalg.norm(posts[:, None] - FIELD.points, axis=2) < 24) + np.array(
        [80, 0]
    )
    survey = extended(FIELD, posts, near)._replace(anchors=np.arange(80, 83))
    warnings = mapped(survey, **ROBUST).summary["warnings"]
    assert [text[:36] for text in warnings] == ["the anchors 80, 81, 82 are collinear"] * collinear


def test_an_anchor_that_no_range_reaches():
    found = mapped(EXACT, anchors=anchors_of(FIELD) | {"mast": [0, 0]})
    (warning,) = found.summary["warnings"]
    assert warning.startswith("no range reaches the anchor mast")
    assert FIELD.error(found.coordinates) < 1e-6


@pytest.mark.parametrize("survey", [FIELD, EXACT], ids=["noisy", "exact"])
def test_a_mistyped_anchor_is_named(survey):
    anchors = anchors_of(FIELD)
    anchors[FIRST][0] += 9
    found = mapped(survey, anchors=anchors, **ROBUST)
    moved = re.search(rf"would move anchor {FIRST} by ([\d.]+)\. Check", warned(found))
    assert (found.status, float(moved[1])) == ("stalled", pytest.approx(9, abs=1))
    assert found.coordinates[FIRST].tolist() == anchors[FIRST]


def test_swapped_anchors_are_both_named():
    anchors = anchors_of(FIELD)
    anchors[FIRST], anchors[SECOND] = anchors[SECOND], anchors[FIRST]
    moved = re.search(
        r"would move anchor (\d+) by \S+ (\d+) by \S+ Check",
        warned(mapped(FIELD, anchors=anchors, **ROBUST)),
    )
    assert set(map(int, moved.groups())) == {FIRST, SECOND}


def test_anchors_in_feet_beside_ranges_in_metres():
    found = mapped(FIELD._replace(points=FIELD.points / 0.3048), **ROBUST)
    assert re.search(r"anchors contradict the ranges: they lie 3\.2\d+ times as far", warned(found))


def test_anchors_that_are_as_rough_as_the_ranges_are_no_contradiction():
    rough = FIELD.points + np.random.default_rng(0).normal(0, 0.1, FIELD.points.shape)
    assert warned(mapped(FIELD._replace(points=rough), **ROBUST)) == ""


@pytest.mark.parametrize("ranges", [1, 2, 3])
def test_a_node_needs_three_ranges(ranges):
    near = np.argsort(np.linalg.norm(FIELD.points - [-5, 30], axis=1))[:ranges]
    found = mapped(extended(EXACT, [[-5, 30]], [(80, node) for node in near]))
    assert found.summary["loose_nodes"] == ["80"] * (ranges < 3)
    assert warned(found)[:22] == "too few ranges fix 80:" * (ranges < 3)


def test_a_repeated_range_does_not_fix_a_node():
    found = mapped(extended(EXACT, [[-5, 30]], [(80, 0), (80, 1), (1, 80), (80, 0)]))
    assert found.summary["loose_nodes"] == ["80"]


@pytest.mark.parametrize(("bars", "loose"), [(3, True), (6, False)])
def test_a_group_needs_more_ranges_than_it_has_ways_to_move(bars, loose):
    group = np.random.default_rng(0).random((6, 2)) * 15 + [-40, 20]
    inner = np.column_stack(np.triu_indices(6, 1)) + 80
    outer = (
        [(80 + k % 2, k) for k in range(bars)] if loose else [(80 + k // 3, k) for k in range(9)]
    )
    found = mapped(extended(EXACT, group, [*inner, *outer]))
    assert found.summary["loose_nodes"] == [str(node) for node in range(80, 86)] * loose
    assert ("too few ranges fix 80, 81" in warned(found)) == loose


def test_a_node_with_no_range_gets_no_place():
    lost = np.setdiff1d(np.arange(80), FIELD.anchors)[0]
    found = mapped(only(EXACT, (FIELD.pairs != lost).all(axis=1)))
    assert np.flatnonzero(np.isnan(found.coordinates[:, 0])).tolist() == [lost]
    assert found.summary["loose_nodes"] == [str(lost)]
    assert "2 disconnected pieces" in warned(found)


def test_a_fold_that_a_plain_descent_keeps_is_a_warning():
    keys = {"method": "tracking", "iterations": 400, "anchors": None, **ROBUST}
    folded = mapped(FIELD, init=np.abs(FIELD.points - [15, 0]), **keys)
    assert FIELD._replace(anchors=[]).error(folded.coordinates) > 2
    assert "fold" in warned(folded)
    assert "fold" not in warned(mapped(FIELD, init=FIELD.points, **keys))


def test_a_misfit_well_above_the_stated_scale():
    assert "well above solver.loss_scale = 0.02" in warned(
        mapped(FIELD, loss="soft_l1", loss_scale=0.02)
    )


def test_points_in_space_do_not_pass_for_a_plane():
    points = np.column_stack([FIELD.points, np.random.default_rng(0).random(80) * 15])
    survey = FIELD._replace(ranges=lengths(points, FIELD.pairs))
    assert "well above solver.loss_scale" in warned(mapped(survey, **ROBUST))


def test_outliers_under_the_squared_loss_are_a_warning_and_noise_alone_is_none():
    assert "set solver.loss: soft_l1" in warned(mapped(FIELD))
    noise = np.random.default_rng(0).normal(0, 0.2, len(FIELD.ranges))
    assert warned(mapped(FIELD._replace(ranges=np.abs(EXACT.ranges + noise)))) == ""


def test_each_agent_marks_its_own_blocked_paths(tmp_path):
    weight = np.arange(len(FIELD.ranges)) % 50 > 0
    found = mapped(FIELD, ranges_of(FIELD, weight=1.0 * weight), out=tmp_path, **ROBUST)
    for agent in range(2):
        table, own = read_answer(tmp_path / f"residuals/agent{agent}.csv"), slice(agent, None, 2)
        assert (np.column_stack([table["i"], table["j"]]).astype(int) == FIELD.pairs[own]).all()
        residuals = (FIELD.ranges - lengths(found.coordinates, FIELD.pairs))[own]
        assert table["residual"] == pytest.approx(residuals)
        assert (table["used"] == weight[own]).all()
        detours = (FIELD.ranges - EXACT.ranges)[own]
        assert table["outlier"][(detours > 1.5) & weight[own]].all()
        assert table["outlier"][detours < 0.6].mean() < 0.02


@pytest.mark.slow
def test_a_field_with_too_short_a_reach_is_not_silently_wrong():
    survey = square(80, 2, reach=11)
    found = mapped(survey, iterations=600, **ROBUST)
    assert survey.error(np.nan_to_num(found.coordinates)) > 1
    assert "too few ranges" in warned(found)


def test_a_search_that_the_limit_cuts_short_says_so():
    assert "the search for it had not ended" in warned(mapped(FIELD, iterations=15, **ROBUST))


@pytest.mark.parametrize("mistake", [0, 9])
def test_a_limit_in_the_last_descent_keeps_the_doubts_of_the_search(mistake):
    anchors = anchors_of(FIELD)
    anchors[FIRST][0] += mistake
    whole = mapped(FIELD, anchors=anchors, **ROBUST)
    cut = mapped(FIELD, anchors=anchors, iterations=whole.summary["iterations"] - 1, **ROBUST)
    assert (cut.status, warned(cut)) == ("iteration_limit", warned(whole))
    assert ("contradict" in warned(cut)) == bool(mistake)


def hall(heights, noise, tags=12, seed=0):
    """Tags near the floor, which range to six anchors at these heights."""
    rng = np.random.default_rng(seed)
    anchors = np.column_stack([np.mgrid[:31:15, :21:20].reshape(2, -1).T, heights])
    points = np.vstack([anchors, rng.random((tags, 3)) * [30, 20, 1.5]])
    pairs = np.array([(anchor, 6 + tag) for anchor in range(6) for tag in range(tags)])
    ranges = lengths(points, pairs) + rng.normal(0, noise, len(pairs))
    return Survey(points, pairs, ranges, np.arange(6))


@pytest.mark.parametrize("noise", [0.1, 0.003])
def test_tags_under_anchors_near_one_ceiling_may_be_above_it(noise):
    survey = hall([2.2, 3.3, 3.4, 2.3, 2.4, 3.4], noise)
    found = mapped(survey, loss_scale=noise)
    assert warned(found)[:18] == "too few ranges fix" * (noise == 0.1)
    above = np.flatnonzero(found.coordinates[6:, 2] > 2.8) + 6
    assert set(map(str, above)) <= set(found.summary["loose_nodes"])


@pytest.mark.parametrize("tags", [1, 2, 4])
def test_a_few_tags_do_not_contradict_their_anchors_unless_one_is_wrong(tags):
    survey = hall([0, 12, 12, 0, 0, 12], 0.1, tags)
    assert warned(mapped(survey, loss_scale=0.1)) == warned(mapped(survey)) == ""
    survey.points[0, 0] -= 5
    assert "too few ranges to tell which is wrong" in warned(mapped(survey, loss_scale=0.1))


@pytest.mark.parametrize("noise", [0.1, 0.001])
def test_a_corridor_is_too_narrow_for_rough_ranges(noise):
    rng = np.random.default_rng(0)
    points = np.vstack([[[0, 0], [0, 3], [30, 0], [30, 3]], rng.random((20, 2)) * [30, 3]])
    pairs = KDTree(points).query_pairs(18, output_type="ndarray")
    ranges = np.abs(lengths(points, pairs) + rng.normal(0, noise, len(pairs)))
    found = mapped(Survey(points, pairs, ranges, np.arange(4)), loss_scale=noise)
    assert warned(found)[:31] == "most nodes lie so near the line" * (noise == 0.1)


def test_a_map_that_hangs_on_two_of_its_three_anchors_is_not_fixed():
    first, second, third = FIELD.anchors[:3]
    survey = only(EXACT, (FIELD.pairs != third).all(axis=1))._replace(anchors=FIELD.anchors[:3])
    found = mapped(extended(survey, np.zeros((0, 2)), [(first, third), (second, third)]))
    assert "too few ranges fix" in warned(found)


def test_a_slight_error_of_scale_that_strains_the_map_is_a_contradiction():
    ranges = EXACT.ranges + np.random.default_rng(0).normal(0, 0.03, len(FIELD.ranges))
    found = mapped(FIELD._replace(points=1.01 * FIELD.points, ranges=ranges))
    assert re.search(r"they lie 1\.0(1|09)\d* times as far apart", warned(found))


@pytest.mark.parametrize("space", [2, 3])
@pytest.mark.parametrize("nodes", [2, 3])
def test_a_lone_triangle_or_pair_has_one_shape(nodes, space):
    points, pairs = np.eye(3, space)[:nodes], np.column_stack(np.triu_indices(nodes, 1))
    found = mapped(Survey(points, pairs, lengths(points, pairs), []))
    assert (found.coordinates.shape, warned(found)) == ((nodes, space), "")
