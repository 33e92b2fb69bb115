"""Synthetic problems, and shares that are unequal in size, in noise or in the rows they see."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dmsense_mpi as dm
from tests.support import dmsense, experiment, full_matrices, write_yaml

WINDOWED = ["dense", "rank_one", "entries", "distances"]
PROBLEM = {"dimension": 16, "rank": 2, "measurements": 400}
UNEQUAL = {"size": 5, "noise": 3, "rows": 0.5}


def drawn(operator="dense", agents=4, **keys):
    return dm.synthetic(operator, agents=agents, **PROBLEM | keys)


def values(shares):
    return np.concatenate([share.y for share in shares])


def errors(shares, truth):
    return [share.y - share.operator.measure(truth) for share in shares]


@pytest.mark.parametrize(
    ("size", "total", "expected"),
    [
        (8, 150, [10, 20, 40, 80]),
        (1 / 8, 150, [80, 40, 20, 10]),
        ([3, 1, 1, 2], 10, [4, 2, 1, 3]),
        ([0.1] * 4, 10, [3, 3, 2, 2]),
        ([1e308, 1e-308, 1e308, 1], 10, [5, 0, 5, 0]),
        (7, 10, [10]),
    ],
)
def test_sizes_are_in_proportion_and_sum_to_the_total(size, total, expected):
    shares, _ = drawn(agents=len(expected), measurements=total, shares={"size": size})
    assert [len(share.y) for share in shares] == expected


@pytest.mark.parametrize(
    ("operator", "keys"),
    [*((name, {"noise": 0.1}) for name in [*WINDOWED, "pauli"]), ("pauli", {"shots": 20})],
)
def test_sizes_only_move_the_cuts(operator, keys):
    equal, _ = drawn(operator, 1, measurements=1000, **keys)
    unequal, _ = drawn(operator, measurements=1000, shares={"size": 20}, **keys)
    assert np.array_equal(values(unequal), values(equal))


@pytest.mark.parametrize("operator", [*WINDOWED, "pauli"])
def test_shares_that_are_all_alike_change_no_bit(operator):
    alike, _ = drawn(operator, 3, noise=0.1, shares={"size": 1, "noise": 1, "rows": 1})
    for share, plain in zip(alike, drawn(operator, 3, noise=0.1)[0], strict=True):
        assert np.array_equal(share.y, plain.y)


def test_a_list_of_noise_scales_the_same_draws():
    factors = [0, 1, 2, 10]
    plain, scaled = (errors(*drawn(noise=0.1, shares=s)) for s in (None, {"noise": factors}))
    for factor, before, after in zip(factors, plain, scaled, strict=True):
        assert after == pytest.approx(factor * before, abs=1e-12)


def test_a_ratio_of_noise_keeps_the_mean_square_of_all_measurements():
    plain = errors(*drawn(noise=0.1, shares={"size": 5}))
    scaled = errors(*drawn(noise=0.1, shares={"size": 5, "noise": 8}))
    factors = [after / before for before, after in zip(plain, scaled, strict=True)]
    assert [each[0] / factors[0][0] for each in factors] == pytest.approx([1, 2, 4, 8])
    assert np.mean(np.concatenate(factors) ** 2) == pytest.approx(1)


@pytest.mark.parametrize("operator", WINDOWED)
def test_an_agent_measures_its_own_window_and_nothing_else(operator):
    shares, truth = drawn(operator, shares={"rows": 0.375})
    for agent, share in enumerate(shares):
        inside = np.roll(np.arange(16) < 6, 4 * agent)
        if operator in ("entries", "distances"):
            assert set(share.operator.pairs[:, 0]) == set(np.flatnonzero(inside))
        else:
            both = np.logical_and if operator == "rank_one" else np.logical_or
            assert np.array_equal(
                full_matrices(share.operator).any(axis=0), both.outer(inside, inside)
            )
        assert share.y == pytest.approx(
            np.tensordot(full_matrices(share.operator), truth @ truth.T)
        )


def entries_of(operator):
    """The real parts of A_j[a, b], by a, b and j."""
    units, measure = np.eye(operator.dimension, dtype=operator.dtype)[:, :, None], operator.measure
    return np.array([[measure(a + b) - measure(a - b) for a in units] for b in units]) / 4


@pytest.mark.parametrize("complex_valued", [False, True])
def test_windows_keep_the_pooled_scale_of_every_entry(complex_valued):
    keys = {"dimension": 7, "measurements": 40_000, "complex": complex_valued}
    shares = {"rows": 0.6, "size": 4}
    plain, windowed = (
        sum(np.square(entries_of(s.operator)).sum(axis=-1) for s in drawn(shares=each, **keys)[0])
        for each in (None, shares)
    )
    assert windowed == pytest.approx(plain, rel=0.1)
    operators = [share.operator for share in drawn("rank_one", shares=shares, **keys)[0]]
    total = sum(
        each.product(np.ones(each.count), np.eye(7, dtype=each.dtype)) for each in operators
    )
    assert total / 40_000 == pytest.approx(np.eye(7), abs=0.05)


@pytest.mark.parametrize(("operator", "total"), [("entries", 120), ("distances", 105)])
def test_windows_that_do_not_overlap_reach_every_pair_once(operator, total):
    shares, _ = drawn(operator, 3, dimension=15, measurements=total, shares={"rows": 1 / 3})
    assert len({frozenset(pair) for share in shares for pair in share.operator.pairs}) == total


@pytest.mark.parametrize(("dimension", "agents"), [(10, 3), (11, 11), (5, 8), (100, 7)])
def test_one_part_in_m_covers_the_rows(dimension, agents):
    keys = {"dimension": dimension, "measurements": dimension**2, "shares": {"rows": 1 / agents}}
    shares, _ = drawn("entries", agents, **keys)
    assert len({first for share in shares for first in share.operator.pairs[:, 0]}) == dimension


@pytest.mark.parametrize(
    ("operator", "keys"),
    [
        ("dense", {"shares": {"size": [1, 1e-9, 30, 3]}}),
        ("dense", {"shares": {"noise": 100}, "noise": 1e-7}),
        ("dense", {"shares": {"rows": 0.25}, "complex": True}),
        ("rank_one", {"shares": {"rows": 0.5}}),
        ("entries", {"shares": {"rows": 0.25}}),
        ("distances", {"shares": {"rows": 0.4, "size": 3}}),
    ],
)
def test_auto_recovers_the_truth(operator, keys):
    shares, truth = drawn(operator, **keys)
    result = dm.solve(shares, dm.topology("ring", 4), rank=2, method="auto", truth=truth)
    assert result.summary["relative_error"] < 1e-6


def test_the_usual_step_suits_windows():
    shares, truth = drawn(shares={"rows": 0.25})
    result = dm.solve(shares, dm.topology("ring", 4), rank=2, method="dgd2", truth=truth)
    assert result.summary["relative_error"] < 1e-6


@pytest.mark.parametrize(
    ("operator", "keys", "message"),
    [
        ("dense", {"shares": {"size": [1, 2]}}, "shares.size needs .* 4 in all, but lists 2"),
        ("dense", {"shares": {"noise": []}, "noise": 1}, "shares.noise needs .* lists 0"),
        ("dense", {"shares": {"noise": 2}}, "`noise`, which is 0"),
        ("pauli", {"shares": {"noise": 2}, "shots": 9}, "Remove shares.noise or `shots`"),
        ("pauli", {"shares": {"rows": 0.5}}, "operator pauli cannot keep to some of the rows"),
        ("dense", {"shares": {"rows": 0.15}}, "3 of the 16 rows.* nobody sees. Raise it to 0.25 "),
        (
            "entries",
            {"shares": {"rows": 0.25, "size": [1, 1e-9, 1, 1]}},
            r"nobody sees \(1 of the agents have no measurements\). Raise it to 0.5 ",
        ),
        ("rank_one", {"shares": {"rows": 0.3}}, "need 2 in common. Raise it to 0.375 "),
        ("distances", {"shares": {"rows": 0.5}, "dimension": 2, "rank": 1}, "no pair to measure"),
    ],
)
def test_what_cannot_work_is_refused_by_name(operator, keys, message):
    with pytest.raises(dm.InputError, match=message):
        drawn(operator, **keys)


def unequal_experiment(**solver):
    document = experiment(**solver)
    document["data"]["synthetic"] |= {"noise": 0.01, "shares": UNEQUAL | {"noise": [1, 0, 3]}}
    return document


def test_a_run_resumes_with_its_own_shares_and_no_others(tmp_path):
    whole = dm.run(unequal_experiment(iterations=20))
    dm.run(unequal_experiment(iterations=10), {"checkpoint.every": 5}, out=tmp_path)
    with pytest.raises(dm.InputError, match="shares"):
        other = {"data.synthetic.shares.rows": 0.75}
        dm.run(unequal_experiment(iterations=20), other, out=tmp_path, resume=True)
    resumed = dm.run(unequal_experiment(iterations=20), out=tmp_path, resume=True)
    assert np.array_equal(resumed.factors, whole.factors)


def test_check_takes_unequal_shares(command, tmp_path):
    assert "240 measurements" in command("check", write_yaml(tmp_path / "a", unequal_experiment()))


@pytest.mark.slow
@pytest.mark.launches
def test_ranks_draw_what_one_process_draws(tmp_path):
    document = unequal_experiment(iterations=20)
    dmsense("run", write_yaml(tmp_path / "a.yaml", document), "--out", tmp_path / "out", ranks=3)
    assert dm.load(tmp_path / "out").factors == pytest.approx(dm.run(document).factors, abs=1e-10)


def test_the_theory_is_logged_for_the_pooled_unequal_shares():
    problem = {"dimension": 8, "rank": 2, "measurements": 600, "shares": {"size": [1, 2, 5]}}
    documents = [
        experiment(iterations=0, step_size=0.1)
        | {"data": {"synthetic": keys}, "log": {"theory": True}}
        for keys in (problem, problem | {"shares": None}, problem | {"shares": {"rows": 0.4}})
    ]
    sized, equal, windowed = (dm.run(each).metrics["misalignment"][0] for each in documents)
    assert sized == equal != windowed


@pytest.mark.parametrize(
    ("operator", "keys"),
    [
        *[(name, {"complex": flag}) for name in ("dense", "rank_one") for flag in (False, True)],
        *[(name, {}) for name in ("entries", "distances", "pauli")],
        ("dense", {"noise": 0.1}),
        ("pauli", {"shots": 10**8, "dimension": 4}),
    ],
    ids=str,
)
@pytest.mark.parametrize(("agents", "total"), [(30, 23), (4, 5000)])  # of several random streams
def test_any_number_of_agents_splits_the_same_problem(operator, keys, agents, total):
    pooled, _ = drawn(operator, 1, measurements=total, **keys)
    shares, truth = drawn(operator, agents, measurements=total, **keys)
    assert np.array_equal(values(shares), values(pooled))
    noise = np.concatenate(errors(shares, truth)).std()
    assert noise == pytest.approx(keys.get("noise", 0), rel=0.5, abs=1e-4)


def test_the_truth_has_its_condition_number_whatever_is_measured():
    _, truth = drawn(condition_number=4)
    assert_allclose(np.linalg.svdvals(truth), [1, 0.25])
    assert np.array_equal(drawn(measurements=99, condition_number=4)[1], truth)
    assert np.linalg.norm(drawn("pauli")[1]) == pytest.approx(1)


@pytest.mark.parametrize("complex_valued", [False, True])
def test_dense_measurements_keep_the_norm_on_average(complex_valued):
    shares, _ = drawn(dimension=8, measurements=20_000, complex=complex_valued)
    assert np.mean(values(shares) ** 2) == pytest.approx(2, rel=0.04)


@pytest.mark.parametrize(
    ("operator", "keys"),
    [
        ("entries", {"dimension": 8, "measurements": 36}),
        ("distances", {"dimension": 8, "measurements": 28}),
        ("distances", {"dimension": 7, "measurements": 21}),
        ("pauli", {"dimension": 8, "measurements": 64}),
        ("pauli", {"dimension": 8, "measurements": 27, "shots": 5}),
    ],
)
def test_nothing_is_measured_twice_until_everything_has_been(operator, keys):
    matrices = np.concatenate([full_matrices(s.operator) for s in drawn(operator, 3, **keys)[0]])
    assert len(np.unique(matrices.round(9), axis=0)) == len(matrices) >= keys["measurements"]


@pytest.mark.parametrize(
    ("operator", "keys", "message"),
    [
        ("dense", {"rank": 17}, "allows at most 16"),
        ("dense", {"shots": 5}, "needs the operator pauli"),
        ("entries", {"complex": True}, "is real"),
        ("pauli", {"dimension": 6}, "needs 2"),
        ("dense", {"measurements": 10**14}, "memory"),
        ("entries", {"dimension": 10**14}, "memory"),
    ],
)
def test_an_impossible_problem_is_refused(operator, keys, message):
    with pytest.raises(dm.InputError, match=message):
        drawn(operator, **keys)
