"""Maps under `data.space`, against the true points and against SciPy."""

import networkx as nx
import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

import dmsense_mpi as dm
from benchmarks.fields import Survey, c_shaped, chain, from_the_truth, square
from tests.support import codes, real_data
from tests.surveys import FIELD, ROBUST, anchors_of, exact, lengths, mapped, ranges_of

EXACT = exact(FIELD)


@pytest.fixture(scope="module")
def result():
    return mapped(FIELD, truth=FIELD.points, **ROBUST)


def test_the_map_is_scipys_fit_of_the_lengths_from_the_truth(result):
    assert np.abs(result.coordinates - from_the_truth(FIELD)).max() < 0.01
    assert (result.status, codes(result), result.summary["loose_nodes"]) == ("converged", [], [])


def test_the_anchors_hold_exactly_and_the_figures_are_those_of_the_written_map(result):
    assert (result.coordinates[FIELD.anchors] == FIELD.points[FIELD.anchors]).all()
    residuals = FIELD.ranges - lengths(result.coordinates, FIELD.pairs)
    assert result.summary["residual_rms"] == pytest.approx(np.sqrt(np.mean(residuals**2)))
    assert result.summary["rmsd"] == pytest.approx(FIELD.error(result.coordinates))
    assert result.summary["range_noise"] == pytest.approx(0.2, rel=0.35)


@pytest.mark.parametrize(("unit", "origin"), [(1000, 0), (1e-3, 0), (1, [512_000, 5_400_000])])
def test_the_map_does_not_depend_on_the_unit_or_the_origin(result, unit, origin):
    survey = FIELD._replace(points=unit * FIELD.points + origin, ranges=unit * FIELD.ranges)
    other = mapped(survey, loss="soft_l1", loss_scale=0.2 * unit)
    assert np.abs((other.coordinates - origin) / unit - result.coordinates).max() < 1e-4
    assert codes(other) == []


def test_repeated_ranges_in_both_directions_count_like_weights():
    twice = np.arange(len(FIELD.ranges)) % 3 == 0
    pairs = np.vstack([FIELD.pairs, FIELD.pairs[twice, ::-1]])
    repeated = FIELD._replace(pairs=pairs, ranges=np.append(FIELD.ranges, FIELD.ranges[twice]))
    weighted = mapped(FIELD, ranges_of(FIELD, weight=1.0 + twice), **ROBUST)
    assert np.abs(mapped(repeated, **ROBUST).coordinates - weighted.coordinates).max() < 1e-4


def test_without_anchors_the_map_lies_on_its_principal_axes():
    found = mapped(EXACT, anchors=None)
    assert pdist(found.coordinates) == pytest.approx(pdist(FIELD.points), abs=1e-6)
    variances = np.linalg.eigvalsh(np.cov(FIELD.points.T))[::-1]
    assert np.cov(found.coordinates.T) == pytest.approx(np.diag(variances), abs=1e-5)
    assert (found.summary["optimality"], codes(found)) == ("global", [])


@pytest.mark.parametrize("space", [2, 3])
def test_tags_that_range_only_to_anchors_are_placed(space):
    points = np.random.default_rng(space).random((26, space)) * 20
    pairs = np.array([(anchor, tag) for anchor in range(6) for tag in range(6, 26)])
    found = mapped(Survey(points, pairs, lengths(points, pairs), np.arange(6)))
    assert (np.abs(found.coordinates - points).max() < 1e-6, codes(found)) == (True, [])


def test_two_fields_with_no_range_between_them_are_tied_by_their_anchors():
    points, pairs = np.vstack([FIELD.points, 500 - FIELD.points]), FIELD.pairs
    pairs, anchors = np.vstack([pairs, pairs + 80]), np.append(FIELD.anchors, FIELD.anchors + 80)
    both = Survey(points, pairs, lengths(points, pairs), anchors)
    found = mapped(both)
    assert (both.error(found.coordinates) < 1e-6, codes(found)) == (True, [])
    assert "disconnected" in codes(mapped(both._replace(anchors=FIELD.anchors)))


@pytest.mark.parametrize(
    "keys",
    [
        {"gossip": "chebyshev"},
        {"link_failure": 0.2},
        {"holdout": 0.1},
        {"method": "tracking", "iterations": 3000},
        {"method": "dgd2", "iterations": 3000},
    ],
    ids=str,
)
def test_other_methods_and_networks_find_the_map(keys):
    survey = exact(square(30, 1, anchors=4, reach=25))
    found = mapped(survey, agents=3, **keys)
    assert (survey.error(found.coordinates) < 1e-4, codes(found)) == (True, [])


def test_a_start_that_is_folded_in_half_is_unfolded():
    start = np.abs(FIELD.points - [30, 0])
    assert FIELD.error(mapped(EXACT, init=start).coordinates) < 1e-6


def test_a_run_does_not_resume_with_other_anchors(tmp_path):
    mapped(FIELD, out=tmp_path, iterations=3)
    moved = anchors_of(FIELD) | {int(FIELD.anchors[0]): [0, 0]}
    with pytest.raises(dm.InputError, match="the anchors changed"):
        mapped(FIELD, out=tmp_path, resume=True, anchors=moved)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"space": 4}, "data.space"),
        ({"space": 3}, "data.space is 3, but the anchors have 2 coordinates"),
        ({"rank": 1}, "solver.rank is 1, but the points have 2"),
        ({"init": "spectral"}, "the start comes from landmarks"),
        ({"balance": True}, "data.balance does not go with data.space"),
        ({"method": "nuclear_norm"}, "nuclear_norm"),
        ({"loss": "likelihood"}, "needs counts"),
        ({"anchors": {"a": [1, np.nan]}}, "a needs 2 or 3 finite numbers"),
        ({"anchors": {"a": [1, 2], "b": [1, 2, 3]}}, "some have 2 coordinates, and some 3"),
        ({"anchors": "absent.csv"}, "absent.csv: no such file"),
    ],
    ids=str,
)
def test_what_cannot_go_with_a_space_is_refused_by_name(keys, message):
    with pytest.raises(dm.InputError, match=message):
        mapped(FIELD, **keys)


def test_other_measurements_have_no_space():
    data = dm.measurements("entries", i=[0, 1], j=[0, 1], y=[1.0, 1.0])
    with pytest.raises(dm.InputError, match=r"data\.space goes with data\.operator: distances"):
        dm.solve(data, nx.path_graph(2), space=2)


@pytest.fixture
def protein():
    table, atoms = (
        np.loadtxt(real_data(f"protein/{name}.csv"), delimiter=",", skiprows=1)
        for name in ("distances", "coordinates")
    )
    return Survey(atoms, table[:, :2].astype(int), table[:, 2], np.zeros(0, int))


@pytest.mark.parametrize("seed", range(3))
def test_the_protein_takes_few_iterations(protein, seed):
    found = mapped(protein, seed=seed)
    assert (found.status, codes(found)) == ("converged", [])
    assert (protein.error(found.coordinates) < 1e-5, found.summary["iterations"] <= 300) == (1, 1)


@pytest.mark.parametrize("seed", [0, 7, 18])
def test_doubled_distances_in_the_protein_are_set_aside_by_default(protein, seed):
    doubled = np.random.default_rng(seed).permutation(len(protein.ranges)) < 26
    found = mapped(protein._replace(ranges=protein.ranges * (1 + doubled)), seed=seed)
    assert (protein.error(found.coordinates) < 1e-4, codes(found)) == (True, [])
    assert found.summary["outliers"] == 26


@pytest.mark.slow
def test_soft_l1_withstands_doubled_distances_in_the_protein(protein):
    protein.ranges[np.random.default_rng(0).choice(len(protein.ranges), 26, replace=False)] *= 2
    assert protein.error(mapped(protein, loss="soft_l1", loss_scale=0.01).coordinates) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "seed"), [(square, 0), (c_shaped, 1)])
def test_fields_come_out_as_well_as_from_the_truth(shape, seed):
    survey = shape(300, seed, reach=22)
    found = mapped(survey, **ROBUST)
    assert survey.error(found.coordinates) < 1.5 * survey.error(from_the_truth(survey))
    assert (codes(found), found.summary["iterations"] <= 1000) == ([], True)


@pytest.mark.slow
@pytest.mark.parametrize(("reach", "seed"), [(10, 0), (15, 1)])
def test_a_chain_is_right_or_else_warned_of(reach, seed):
    survey = chain(60, seed, reach)
    found = mapped(survey)
    assert (survey.error(found.coordinates) < 0.01) != bool(codes(found))


def test_a_grid_whose_nodes_lie_in_many_lines_is_rigid():
    points = np.mgrid[:7, :7].reshape(2, -1).T * 10.0
    pairs = KDTree(points).query_pairs(23, output_type="ndarray")
    found = mapped(Survey(points, pairs, lengths(points, pairs), np.array([0, 6, 45])))
    assert (np.abs(found.coordinates - points).max() < 1e-6, codes(found)) == (True, [])
