"""Each warning about a map: on the wrong one, and not on the right one beside it."""

import re

import networkx as nx
import numpy as np
import pytest
from scipy.spatial import KDTree

import dmsense_mpi as dm
from benchmarks.fields import Survey, from_the_truth, square, star, strip
from tests.support import codes, message, read_csv
from tests.surveys import FIELD, ROBUST, anchors_of, exact, lengths, mapped, noisy, only, ranges_of

EXACT = exact(FIELD)
FIRST, SECOND = map(int, FIELD.anchors[:2])
FOLDS = {"misfit_gathers", "non_edge_violations", "ranges_too_short"}


def extended(survey, points, pairs):
    """With more nodes, and exact ranges to them."""
    points = np.vstack([survey.points, points])
    ranges = np.append(survey.ranges, lengths(points, np.array(pairs)))
    return Survey(points, np.vstack([survey.pairs, pairs]), ranges, survey.anchors)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_too_few_anchors(count):
    found = mapped(EXACT._replace(anchors=FIELD.anchors[:count]))
    assert codes(found) == ["too_few_anchors"] * (count < 3)
    assert found.summary["residual_rms"] < 1e-6


@pytest.mark.parametrize(("aside", "collinear"), [(0.1, True), (10, False)])
def test_collinear_anchors(aside, collinear):
    posts = np.array([[10, 30], [30, 30 + aside], [50, 30]])
    near = np.argwhere(np.linalg.norm(posts[:, None] - FIELD.points, axis=2) < 24) + np.array(
        [80, 0]
    )
    survey = extended(FIELD, posts, near)._replace(anchors=np.arange(80, 83))
    found = mapped(survey, **ROBUST)
    assert codes(found) == ["flat_anchors"] * collinear
    assert not collinear or "80, 81, 82" in message(found, "flat_anchors")


def test_an_anchor_that_no_range_reaches():
    found = mapped(EXACT, anchors=anchors_of(FIELD) | {"mast": [0, 0]})
    assert codes(found) == ["unreached_anchors"] and "mast" in message(found, "unreached_anchors")
    assert FIELD.error(found.coordinates) < 1e-6


@pytest.mark.parametrize("survey", [FIELD, EXACT], ids=["noisy", "exact"])
def test_a_mistyped_anchor_is_named(survey):
    anchors = anchors_of(FIELD)
    anchors[FIRST][0] += 9
    found = mapped(survey, anchors=anchors, **ROBUST)
    moved = re.search(rf"anchor {FIRST} by ([\d.]+)\. ", message(found, "anchors_contradict"))
    assert (found.status, float(moved[1])) == ("stalled", pytest.approx(9, abs=1))
    assert found.coordinates[FIRST].tolist() == anchors[FIRST]


def test_swapped_anchors_are_both_named():
    anchors = anchors_of(FIELD)
    anchors[FIRST], anchors[SECOND] = anchors[SECOND], anchors[FIRST]
    text = message(mapped(FIELD, anchors=anchors, **ROBUST), "anchors_contradict")
    assert set(map(int, re.findall(r"(\d+) by ", text))) == {FIRST, SECOND}


def test_anchors_in_feet_beside_ranges_in_metres():
    found = mapped(FIELD._replace(points=FIELD.points / 0.3048), **ROBUST)
    assert re.search(r"3\.2\d+ times", message(found, "anchors_contradict"))


def test_anchors_that_are_as_rough_as_the_ranges_are_no_contradiction():
    rough = FIELD.points + np.random.default_rng(0).normal(0, 0.1, FIELD.points.shape)
    assert codes(mapped(FIELD._replace(points=rough), **ROBUST)) == []


@pytest.mark.parametrize("ranges", [1, 2, 3])
def test_a_node_needs_three_ranges(ranges):
    near = np.argsort(np.linalg.norm(FIELD.points - [-5, 30], axis=1))[:ranges]
    found = mapped(extended(EXACT, [[-5, 30]], [(80, node) for node in near]))
    assert found.summary["loose_nodes"] == ["80"] * (ranges < 3)
    assert codes(found) == ["loose_nodes"] * (ranges < 3)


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
    assert ("loose_nodes" in codes(found)) == loose
    assert not loose or "80, 81" in message(found, "loose_nodes")


def test_a_node_with_no_range_gets_no_place():
    lost = np.setdiff1d(np.arange(80), FIELD.anchors)[0]
    found = mapped(only(EXACT, (FIELD.pairs != lost).all(axis=1)))
    assert np.flatnonzero(np.isnan(found.coordinates[:, 0])).tolist() == [lost]
    assert found.summary["loose_nodes"] == [str(lost)]
    assert "disconnected" in codes(found)


def test_a_fold_that_a_plain_descent_keeps_is_a_warning():
    keys = {"method": "tracking", "iterations": 400, "anchors": None, **ROBUST}
    folded = mapped(FIELD, init=np.abs(FIELD.points - [15, 0]), **keys)
    assert FIELD._replace(anchors=[]).error(folded.coordinates) > 2
    assert FOLDS & {*codes(folded)}
    assert not FOLDS & {*codes(mapped(FIELD, init=FIELD.points, **keys))}


def test_a_misfit_well_above_the_stated_scale():
    assert "misfit_above_scale" in codes(mapped(FIELD, loss="soft_l1", loss_scale=0.02))


def test_points_in_space_do_not_pass_for_a_plane():
    points = np.column_stack([FIELD.points, np.random.default_rng(0).random(80) * 15])
    survey = FIELD._replace(ranges=lengths(points, FIELD.pairs))
    assert "misfit_above_scale" in codes(mapped(survey, **ROBUST))


def test_outliers_under_the_squared_loss_are_a_warning_and_noise_alone_is_none():
    assert "solver.loss: auto" in message(mapped(FIELD, loss="squared"), "outliers_pull")
    noise = np.random.default_rng(0).normal(0, 0.2, len(FIELD.ranges))
    assert codes(mapped(FIELD._replace(ranges=np.abs(EXACT.ranges + noise)), loss="squared")) == []


def test_each_agent_marks_its_own_blocked_paths(tmp_path):
    weight = np.arange(len(FIELD.ranges)) % 50 > 0
    found = mapped(FIELD, ranges_of(FIELD, weight=1.0 * weight), out=tmp_path, **ROBUST)
    for agent in range(2):
        table, own = read_csv(tmp_path / f"residuals/agent{agent}.csv"), slice(agent, None, 2)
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
    assert "loose_nodes" in codes(found)


def test_a_search_that_the_limit_cuts_short_says_so():
    assert "map_unfinished" in codes(mapped(FIELD, iterations=6, **ROBUST))


@pytest.mark.parametrize("mistake", [0, 9])
def test_a_limit_in_the_last_descent_keeps_the_doubts_of_the_search(mistake):
    anchors = anchors_of(FIELD)
    anchors[FIRST][0] += mistake
    whole = mapped(FIELD, anchors=anchors, **ROBUST)
    cut = mapped(FIELD, anchors=anchors, iterations=whole.summary["iterations"] - 1, **ROBUST)
    assert (cut.status, codes(cut)) == ("iteration_limit", codes(whole))
    assert ("anchors_contradict" in codes(cut)) == bool(mistake)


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
    assert codes(found)[:1] == ["loose_nodes"] * (noise == 0.1)
    above = np.flatnonzero(found.coordinates[6:, 2] > 2.8) + 6
    assert set(map(str, above)) <= set(found.summary["loose_nodes"])


@pytest.mark.parametrize("tags", [1, 2, 4])
def test_a_few_tags_do_not_contradict_their_anchors_unless_one_is_wrong(tags):
    survey = hall([0, 12, 12, 0, 0, 12], 0.1, tags)
    assert codes(mapped(survey, loss_scale=0.1)) == codes(mapped(survey)) == []
    survey.points[0, 0] -= 5
    assert "anchors_contradict" in codes(mapped(survey, loss_scale=0.1))


@pytest.mark.parametrize("noise", [0.1, 0.001])
def test_a_corridor_is_too_narrow_for_rough_ranges(noise):
    rng = np.random.default_rng(0)
    points = np.vstack([[[0, 0], [0, 3], [30, 0], [30, 3]], rng.random((20, 2)) * [30, 3]])
    pairs = KDTree(points).query_pairs(18, output_type="ndarray")
    ranges = np.abs(lengths(points, pairs) + rng.normal(0, noise, len(pairs)))
    found = mapped(Survey(points, pairs, ranges, np.arange(4)), loss_scale=noise)
    assert codes(found)[:1] == ["narrow_map"] * (noise == 0.1)


def test_a_map_that_hangs_on_two_of_its_three_anchors_is_not_fixed():
    first, second, third = FIELD.anchors[:3]
    survey = only(EXACT, (FIELD.pairs != third).all(axis=1))._replace(anchors=FIELD.anchors[:3])
    found = mapped(extended(survey, np.zeros((0, 2)), [(first, third), (second, third)]))
    assert "loose_nodes" in codes(found)


def test_a_slight_error_of_scale_that_strains_the_map_is_a_contradiction():
    ranges = EXACT.ranges + np.random.default_rng(0).normal(0, 0.03, len(FIELD.ranges))
    found = mapped(FIELD._replace(points=1.01 * FIELD.points, ranges=ranges))
    assert re.search(r"1\.0(1|09)\d* times", message(found, "anchors_contradict"))


@pytest.mark.parametrize("space", [2, 3])
@pytest.mark.parametrize("nodes", [2, 3])
def test_a_lone_triangle_or_pair_has_one_shape(nodes, space):
    points, pairs = np.eye(3, space)[:nodes], np.column_stack(np.triu_indices(nodes, 1))
    found = mapped(Survey(points, pairs, lengths(points, pairs), []))
    assert (found.coordinates.shape, codes(found)) == ((nodes, space), [])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", [8, 14, 15])
def test_tags_come_to_lie_below_anchors_that_hang_at_uneven_heights(seed):
    rng = np.random.default_rng(seed)
    posts = np.column_stack([rng.uniform(0, 20, (6, 2)), 3 + rng.uniform(-0.5, 0.5, 6)])
    tags = np.column_stack([rng.uniform(0, 20, (15, 2)), rng.uniform(0, 1.5, 15)])
    points, (i, j) = np.vstack([posts, tags]), np.triu_indices(21, 1)
    kept = (j >= 6) & ((i < 6) | (rng.random(len(i)) < 0.3 * (seed % 2)))
    i, j = i[kept], j[kept]
    ranges = np.linalg.norm(points[i] - points[j], axis=1) + 0.02 * rng.normal(size=len(i))
    data = dm.measurements("distances", i=i, j=j, distance=ranges)
    result = dm.solve(data, nx.path_graph(2), anchors=dict(enumerate(posts.tolist())), seed=seed)
    assert np.abs(result.coordinates - points).max() < 1


@pytest.mark.parametrize(("stretch", "contradicts"), [(1.002, False), (1.05, True)])
def test_anchors_contradict_only_a_scale_that_bends_the_map(stretch, contradicts):
    room = star(np.mgrid[:21:20, :21:20].reshape(2, -1).T, np.mgrid[1:20:2, 1:20].reshape(2, -1).T)
    survey = noisy(room, 0.02)
    found = mapped(survey._replace(ranges=stretch * survey.ranges), loss="squared")
    assert (found.status == "stalled", "anchors_contradict" in codes(found)) == (contradicts,) * 2
    assert (survey.error(found.coordinates) > 0.1) == contradicts


def test_the_pull_of_blocked_paths_under_soft_l1_is_not_blamed_on_the_anchors():
    survey = strip(400, 1)
    found = mapped(survey, **ROBUST)
    assert survey.error(found.coordinates) < 1.5 * survey.error(from_the_truth(survey))
    assert found.status == "converged"


@pytest.mark.parametrize("shortened", [0, 2])
def test_ranges_that_are_far_too_short_in_one_place(shortened):
    survey = noisy(FIELD, blocked=0.05)
    own = np.flatnonzero((survey.pairs == 7).any(axis=1))
    survey.ranges[own[np.argsort(-EXACT.ranges[own])[:shortened]]] /= 2
    found = mapped(survey)
    assert codes(found) == ["ranges_too_short"] * bool(shortened)
    assert not shortened or re.search(r"around (\d+, )*7\b", message(found, "ranges_too_short"))


def test_ranges_that_fail_at_random_are_no_sign_of_a_fold():
    survey = noisy(square(400, 0, reach=24))
    found = mapped(only(survey, np.random.default_rng(0).random(len(survey.pairs)) < 0.8))
    assert (survey.error(found.coordinates) < 0.2, codes(found)) == (True, [])


def test_too_few_ranges_is_said_only_of_a_node_that_has_too_few():
    line = [[70, 10], [70, 20], [70, 30], [70, 40]]
    tied = [(80 + k, node) for k in range(4) for node in range(5)]
    pairs = [*tied, *((84, 80 + k) for k in range(4)), (85, 0), (85, 1)]
    text = message(mapped(extended(EXACT, [*line, [80, 25], [-5, 30]], pairs)), "loose_nodes")
    assert "too few ranges fix 85:" in text and "the ranges of 84 about as well" in text


@pytest.mark.parametrize(("aside", "words"), [(0, "are collinear"), (0.1, "lie within 0.067 of")])
def test_collinear_is_said_only_of_anchors_on_one_line(aside, words):
    tags = np.random.default_rng(0).uniform(5, 30, (4, 2))
    survey = noisy(star(np.array([[0, 0], [15, aside], [30, 0]]), tags), 0.1)
    assert words in message(mapped(survey, loss_scale=0.1), "flat_anchors")


def test_well_spread_anchors_are_not_called_flat_beside_rough_ranges():
    survey = noisy(star(np.array([[0, 0], [12, 0], [8, 6], [2, 5]]), np.array([[6, 2]])), 2)
    assert "flat_anchors" not in codes(mapped(survey)) + codes(mapped(survey, loss_scale=2))


@pytest.mark.parametrize("seed", range(2))
def test_a_share_of_rough_ranges_is_no_sign_of_a_fold(seed):
    survey = square(150, seed, reach=24)
    noise = np.where(np.arange(len(survey.pairs)) % 4, 0.05, 1.0)
    found = mapped(noisy(survey, noise, seed=seed), agents=4)
    assert (survey.error(found.coordinates) < 0.15, codes(found)) == (True, [])
