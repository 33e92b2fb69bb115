"""Errors of the readout, as part of the model."""

from functools import reduce

import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.states import as_measurements, effects, noisy_state, words
from tests.quantum import case, density, fitted, likeliest
from tests.support import CASES, dmsense, full_matrices, write_yaml

FILE = CASES / "readout/readout.csv"
HEADER = "qubit,prob_meas1_prep0,prob_meas0_prep1\n"
RATES = [[[0.02, 0.15], [0.0, 0.04]], [[0.1, 0.01], [0.2, 0.08]]]  # by site and qubit
COUNTS = np.arange(1, 37).reshape(9, 4)


def recorded(rates):
    """The effects of the recorded outcomes, by the whole confusion matrix."""
    confusion = reduce(np.kron, [[[1 - a, b], [a, 1 - b]] for a, b in rates[::-1]])
    return np.einsum("ro,soab->srab", confusion, effects(2))


def site_counts(site):
    chances = np.einsum("soab,ba->so", recorded(RATES[site]), noisy_state(2, 0.9)[1]).real
    return np.random.default_rng(site).multinomial(1000, chances)


def sites_on_disk(folder):
    for site, rates in enumerate(RATES):
        rows = zip(words("XYZ", 2), site_counts(site), strict=True)
        table = "".join(f"{word},{','.join(map(str, row))}\n" for word, row in rows)
        (folder / f"counts{site}.csv").write_text("setting,00,01,10,11\n" + table)
        lines = "".join(f"{qubit},{a},{b}\n" for qubit, (a, b) in enumerate(rates))
        (folder / f"readout{site}.csv").write_text(HEADER + lines)
    document = case("readout", readout="readout{agent}.csv", files="counts{agent}.csv", truth=None)
    document["network"]["topology"]["agents"] = 2
    return write_yaml(folder / "sites.yaml", document)


def pooled_fit():
    both = np.array([recorded(rates) for rates in RATES])
    return likeliest(both, np.array([site_counts(0), site_counts(1)]))


@pytest.mark.parametrize(("readout", "fidelity"), [(None, 0.843790), (str(FILE), 0.954830)])
def test_the_calibration_restores_the_fidelity(readout, fidelity):
    summary = dm.run(case("readout", rank=8, readout=readout)).summary
    assert summary["fidelity"] == pytest.approx(fidelity, abs=1e-6)
    assert (summary["optimality"], summary["warnings"]) == ("global", [])


@pytest.mark.slow
@pytest.mark.launches
def test_each_rank_reads_its_own_calibration(tmp_path):
    dmsense("run", sites_on_disk(tmp_path), "--out", tmp_path / "out")
    assert density(dm.load(tmp_path / "out").state) == pytest.approx(pooled_fit(), abs=1e-6)


def test_python_gives_it_to_the_measurements_or_to_solve(tmp_path):
    sites_on_disk(tmp_path)
    own = [as_measurements(site_counts(s), readout=np.array(RATES[s])) for s in (0, 1)]
    bare = [as_measurements(site_counts(s)) for s in (0, 1)]
    for result in fitted(own, 4), fitted(bare, 4, readout=tmp_path / "readout{agent}.csv"):
        assert density(result.state) == pytest.approx(pooled_fit(), abs=1e-6)
    for result in fitted(own[0], 4, 3), fitted(bare[0], 4, 3, readout=np.array(RATES[0])):
        alone = likeliest(recorded(RATES[0]), site_counts(0))
        assert density(result.state) == pytest.approx(alone, abs=1e-6)
    with pytest.raises(dm.InputError, match="a readout of their own"):
        fitted(own, 4, readout=RATES[0])


def test_the_stored_experiment_repeats_and_another_calibration_does_not_resume(tmp_path):
    first = dm.run(config := sites_on_disk(tmp_path), out=tmp_path / "out")
    assert np.array_equal(dm.run(tmp_path / "out/config.yaml").state, first.state)
    (tmp_path / "readout1.csv").write_text(HEADER + "0,0.1,0.01\n1,0.2,0.09\n")
    with pytest.raises(dm.InputError, match="the data of agent 1 changed"):
        dm.run(config, out=tmp_path / "out", resume=True)


@pytest.mark.parametrize(
    "text",
    [
        "Monday\n\nQubit;Prob meas0 prep1;T1 (us);Prob meas1 prep0\n1;0,04;9;0\n0;0,15;8;0,02\n",
        "qubit\tprob_meas1_prep0 (%)\tprob_meas0_prep1 [%]\n0\t2\t15\n1\t0\t4\n",
        "qubit,prob_meas1_prep0 (Percent),prob_meas0_prep1 (fraction)\n0,2,0.15\n1,0,0.04\n",
    ],
    ids=["a device's table", "in percent", "units in words"],
)
def test_a_calibration_as_it_is_saved_gives_the_same_model(save, text):
    found = as_measurements(COUNTS, readout=save("readout.csv", text)).operator
    assert full_matrices(found) == pytest.approx(recorded(RATES[0]).reshape(-1, 4, 4))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,0.1,0.1\n2,0.1,0.1\n", "lists the qubits 1, 2, but .* List 0 to 1"),
        ("0,0.1,0.1\n0,0.1,0.1\n", "lists the qubits 0, 0"),
        ("0,0.1,0.1\n", "lists the qubits 0, but the settings have 2"),
        ("", "lists the qubits .none."),
        ("0,0.1,0.1\n1,2,4\n", "row 3: prob_meas1_prep0 is '2', .* 0.02 for 2%"),
        ("0,0.98,0.95\n1,0,0\n", "row 2: .* chances of a wrong reading"),
        ("0,0.1,-0.1\n1,0,0\n", "row 2: prob_meas0_prep1 is '-0.1', but cannot be negative"),
    ],
)
def test_a_faulty_calibration_is_refused_with_its_file_and_cause(save, rows, message):
    with pytest.raises(dm.InputError, match=f"readout.csv: .*{message}"):
        as_measurements(COUNTS, readout=save("readout.csv", HEADER + rows))


def test_an_unknown_unit_is_not_taken_for_fractions(save):
    text = "qubit,prob_meas1_prep0 (‰),prob_meas0_prep1 (‰)\n0,0.1,0.2\n1,0.1,0.2\n"
    with pytest.raises(dm.InputError, match=r"readout\.csv: the unit of 'prob_meas1_prep0 .‰.'"):
        as_measurements(COUNTS, readout=save("readout.csv", text))


def test_pooled_counts_take_no_calibration_by_agent(tmp_path):
    sites_on_disk(tmp_path)
    with pytest.raises(dm.InputError, match="do not say which agent took them"):
        fitted(as_measurements(COUNTS), 4, 2, readout=tmp_path / "readout{agent}.csv")


@pytest.mark.parametrize(
    ("readout", "fault"),
    [([0.01, 0.04], "'0.01', but should be a valid list$"), ([["a", "b"]], "'a', .* number$")],
)
def test_faulty_rows_in_the_experiment_are_refused_by_their_first_item(readout, fault):
    with pytest.raises(dm.InputError, match=f"an item of data.readout is {fault}"):
        dm.run(case("readout", readout=readout))


def test_a_readout_is_refused_where_it_has_no_meaning():
    with pytest.raises(dm.InputError, match="a row for each qubit"):
        as_measurements(COUNTS, readout=[0.1, 0.1])
    with pytest.raises(dm.InputError, match="counts by setting and outcome only"):
        dm.measurements("pauli", pauli=["Z"], value=[1], readout=[[0.1, 0.1]])
    with pytest.raises(dm.InputError, match="readout does not go with the operator projectors"):
        dm.run(case("photons", operator="projectors", readout=str(FILE)))
    synthetic = {"dimension": 8, "rank": 1, "measurements": 27, "shots": 10}
    with pytest.raises(dm.InputError, match=r"Remove data\.readout"):
        dm.run(case("readout", files=None, truth=None, synthetic=synthetic, readout=str(FILE)))
