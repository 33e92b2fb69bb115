"""Counts in kets, at an unknown intensity."""

from functools import reduce

import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.states import noisy_state, words
from tests.quantum import case, density, fitted, likeliest
from tests.support import CASES, codes, write_yaml

H, V = np.eye(2)
KETS = {"H": H, "V": V, "D": H + V, "A": H - V, "R": H + 1j * V, "L": H - 1j * V}
STATE = noisy_state(2, 0.85)[1]


def kets_of(names):
    kets = np.array([reduce(np.kron, map(KETS.get, name)) for name in names])
    return kets / np.linalg.norm(kets, axis=1, keepdims=True)


def counts_in(kets, intensity=5000):
    means = intensity * np.einsum("ja,ab,jb->j", kets.conj(), STATE, kets).real
    return np.random.default_rng(0).poisson(means)


def lettered(names):
    return dm.measurements("projectors", projector=names, count=counts_in(kets_of(names)))


def test_photon_counts_are_split_and_fitted_with_only_a_rank_given(tmp_path, command):
    pooled = CASES / "photons/counts.csv"
    assert "projectors" in command("split", pooled, "--agents", 2, "--out", tmp_path)
    document = case("photons", operator="projectors", files="agent{agent}.csv")
    document["network"]["topology"]["agents"], document["solver"] = 2, {"rank": 4}
    config = write_yaml(tmp_path / "e.yaml", document)
    output = command("run", config, "--backend", "local", "--out", "out")
    result = dm.load(tmp_path / "out")
    assert result.summary["fidelity"] == pytest.approx(0.927714, abs=1e-6)
    assert result.summary["purity"] == pytest.approx(np.linalg.norm(density(result.state)) ** 2)
    assert sum(result.summary["eigenvalues"]) == pytest.approx(1)
    assert result.summary["relative_error"] < 0.1
    assert "intensity" in output and not codes(result)


def test_all_six_letters_mean_their_kets():
    names = words("HVDARL", 2)[3:]
    result, kets = fitted(lettered(names), 4), kets_of(names)
    expected = likeliest(density(kets[:, :, None]), counts_in(kets))
    assert density(result.state) == pytest.approx(expected, abs=1e-6)
    assert result.summary["warnings"] == []


def test_any_kets_with_exposures_give_the_poisson_fit(rng, save, archive):
    kets = rng.normal(size=(30, 4, 2)) @ [1, 1j] + [2, 0, 0, 0]  # far from summing to the identity
    kets, exposure = kets / np.linalg.norm(kets, axis=1)[:, None], rng.uniform(0.5, 20, 30)
    counts = counts_in(kets * exposure[:, None] ** 0.5) + 0.5
    path = save(archive, a=kets, count=counts, exposure=exposure)
    result = dm.run(case("photons", operator="projectors", files=str(path)))
    expected = likeliest(exposure[:, None, None] * density(kets[:, :, None]), counts)
    assert density(result.state) == pytest.approx(expected, abs=1e-6)
    assert result.summary["intensity"] == pytest.approx(5000, rel=0.03)
    assert result.summary["warnings"] == []


@pytest.mark.parametrize(
    ("names", "rank", "expected"),
    [
        (words("HVDA", 2), 1, ["real_kets"]),
        ([a + b for a in "HVDR" for b in "HVDA"], 4, ["incomplete_span"]),
        (words("HVDR", 2), 4, []),
        (words("HVDR", 2)[:-1], 1, []),
    ],
)
def test_projectors_that_leave_the_state_open_draw_a_warning(names, rank, expected):
    assert codes(fitted(lettered(names), rank, iterations=0)) == expected


def test_sites_of_unequal_intensity_draw_a_warning_unless_exposures_say_so():
    names = words("HVDARL", 2)

    def sites(exposure):
        counts = counts_in(kets_of(names[::2]), 5000), counts_in(kets_of(names[1::2]), 6000)
        return [
            dm.measurements("projectors", projector=names[i::2], count=counts[i], exposure=time)
            for i, time in enumerate([1, exposure])
        ]

    assert codes(fitted(sites(1), 4)) == ["beyond_shot_noise"]
    assert fitted(sites(1.2), 4).summary["warnings"] == []


def test_projectors_join_no_other_kind():
    other = dm.measurements("pauli", pauli=["ZZ"], value=[1])
    with pytest.raises(dm.InputError, match="cannot be fitted together with pauli"):
        fitted([lettered(words("HVDR", 2)), other], 4)


def test_kets_of_unequal_length_and_error_bars_on_rates_draw_warnings():
    kets = kets_of(words("HVDR", 2))

    def warned(a, count, **keys):
        data = dm.measurements("projectors", a=a, count=count)
        return codes(fitted(data, 4, iterations=0, **keys))

    assert warned(kets / np.abs(kets).max(axis=1)[:, None], counts_in(kets)) == [
        "kets_not_normalized"
    ]
    assert not warned(kets.round(3) / 2, counts_in(kets) / 7)
    assert "fractional_counts" in warned(kets, counts_in(kets) / 7, uncertainty={})
    assert "fractional_counts" not in warned(kets, counts_in(kets), uncertainty={})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"projector": ["H", "X"], "count": [1, 1]}, "one of the letters D, A, R, L, H, V"),
        ({"projector": ["H", "V"], "count": [1, -2]}, "cannot be negative"),
        ({"projector": ["H", "V"], "count": [1, 1], "exposure": [1, 0]}, "its exposure is 0"),
        ({"a": [[1, 0], [0, 0]], "count": [1, 1]}, "its ket is zero"),
        ({"a": [[1, 0]], "count": [1, 1, 1]}, "the 3 values of count need"),
    ],
)
def test_faulty_counts_are_refused_with_the_cause(arrays, message):
    with pytest.raises(dm.InputError, match=message):
        dm.measurements("projectors", **arrays)
