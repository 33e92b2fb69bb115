"""A rectangular Z: its measurements, its names, its predictions and its warnings."""

import tracemalloc

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.textbook import Cells
from tests.low_rank import (
    PATH,
    REAL_OR_COMPLEX,
    entries,
    from_files,
    small_table,
    write_rows,
)
from tests.support import codes, gaussian, message, relative_distance, write_yaml

pytestmark = pytest.mark.filterwarnings("error")
TABLE, CELLS = small_table()


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "dtype"), REAL_OR_COMPLEX)
def test_every_method_completes_a_table(keys, dtype):
    table, cells = small_table(dtype)
    result = dm.solve(entries(cells), PATH, 2, truth=table, **keys)
    error = relative_distance(result.matrix(), table)
    assert result.status == "converged" and error < 1e-6
    assert result.summary["relative_error"] == pytest.approx(error, abs=1e-10)
    assert result.summary["eigenvalues"] == pytest.approx(np.linalg.svd(table).S[:2])
    assert np.allclose(result.left.conj().T @ result.left, np.diag(result.summary["eigenvalues"]))


def test_the_error_from_a_truth_is_that_of_the_table():
    other = TABLE + np.outer(np.arange(14), np.ones(10))
    result = dm.solve(entries(CELLS), PATH, 2, truth=other)
    assert result.summary["relative_error"] == pytest.approx(relative_distance(TABLE, other))


@pytest.mark.parametrize(
    ("shape", "form"), [((6, 4), "complex"), ((5, 5), "real"), ((1, 7), "real parts")]
)
def test_dense_matrices_of_any_shape_are_split_and_fitted(save, archive, command, rng, shape, form):
    dtype = float if form == "real" else complex
    table = gaussian(rng, (shape[0], 1), dtype) @ gaussian(rng, (1, shape[1]), dtype)
    matrices = gaussian(rng, (90, *shape), dtype)
    y = np.einsum("jab,ab->j", matrices.conj(), table)
    stack = np.moveaxis(matrices, 0, 2) if archive.endswith(".mat") else matrices
    path = save(archive, A=stack, y=y.real if form == "real parts" else y)
    assert "data.shape" in command("split", path, "--agents", 3, "--out", "s", "--shape", *shape)
    document = from_files("s", 3, path.suffix[1:], "dense", {"rank": 1}, shape=shape)
    assert relative_distance(dm.run(document).matrix(), table) < 1e-8


@pytest.mark.parametrize(
    "form", ["{0.real}{0.imag:+}j", "({0.real}{0.imag:+}j)", "{0.real} {0.imag:+}i"]
)
def test_complex_entries_are_read_and_written_as_text(tmp_path, form):
    table, cells = small_table(complex)
    write_rows(tmp_path / "agent0.csv", "i,j,value", *cells[:2], map(form.format, cells.value))
    wanted = write_rows(tmp_path / "wanted.csv", "i,j", [3, 0], [9, 1])
    dm.run(from_files(tmp_path, 1, shape=[14, 10], predict=str(wanted)), out=tmp_path / "out")
    assert dm.load(tmp_path / "out").predictions == pytest.approx(table[[3, 0], [9, 1]])


def test_a_table_that_counts_from_one_is_split(tmp_path, command):
    write_rows(tmp_path / "all.csv", "i,j,value", CELLS.i + 1, CELLS.j + 1, CELLS.value)
    flags = "--shape", 14, 10, "--index-base", 1
    assert "data.index_base: 1" in command("split", "all.csv", "--agents", 3, "--out", ".", *flags)
    assert dm.run(from_files(".", shape=[14, 10], index_base=1)).matrix() == pytest.approx(TABLE)


def test_one_agents_real_values_have_the_imaginary_part_zero_beside_complex_ones():
    shares = [entries(Cells([0], [0], [value]), (1, 1)) for value in (1.0, 1 + 2j)]
    empty = entries(Cells([], [], []), (1, 1))
    assert dm.solve([*shares, empty], PATH, 1).predict(0, 0) == pytest.approx(1 + 1j)


def test_a_shape_may_be_given_to_solve_and_implies_auto():
    result = dm.solve(dm.measurements("entries", **CELLS._asdict()), PATH, 2, shape=TABLE.shape)
    assert result.summary["method"] == "auto" and np.allclose(result.matrix(), TABLE)


def test_rows_and_columns_have_names_of_their_own_which_stay_text(tmp_path, command):
    names = np.array([f"n{k}" for k in range(13)] + ["=1+1"])
    write_rows(tmp_path / "all.csv", "i,j,value", names[CELLS.i], names[9 - CELLS.j], CELLS.value)
    write_rows(tmp_path / "wanted.csv", "j,i", ["n0", "n9"], ["=1+1", "n2"])
    command("split", "all.csv", "--agents", 3, "--out", ".")
    dm.run(from_files(".", shape=[14, 10], predict="wanted.csv"), out="out")
    result = dm.load("out")
    assert result.predictions == pytest.approx(TABLE[[13, 2], [9, 0]])
    assert result.predict(names[:, None], names[9::-1]) == pytest.approx(TABLE)
    assert (result.names, result.column_names) == ([*np.roll(names, 1)], [*names[:10]])
    assert "\n'=1+1,n0," in (tmp_path / "out/predictions.csv").read_text()
    with pytest.warns(UserWarning, match="1 of the 2 entries .* nobody measured column n12"):
        assert result.predict("n2", ["n9", "n12"]) == pytest.approx([TABLE[2, 0], TABLE[2].mean()])
    assert np.array_equal(dm.run("out/config.yaml").predictions, result.predictions)


def test_one_agents_names_make_names_of_the_others_numbers():
    shares = [
        dm.measurements("entries", i=i, j=j, value=value)
        for i, j, value in [([7, 7], [70, 80], [1, 2]), (["a", "a"], [70, 80], [2, 4])]
    ]
    result = dm.solve(shares, nx.path_graph(2), 1, shape=(2, 2))
    assert result.predict([7, "a"], 80) == pytest.approx([2, 4])


def test_a_square_matrix_may_have_names_too():
    data = dm.measurements("entries", i=[*"aab"], j=[*"abb"], value=[1, 2, 4])
    result = dm.solve(data, PATH, 1, method="auto")
    assert result.names == ["a", "b"] and result.predict("b", "a") == pytest.approx(2)


def test_a_typing_error_that_turns_indices_into_names_is_told():
    _, cells = small_table(shape=(4, 3))
    typed = cells._replace(i=np.array(["1O", *cells.i[1:]]))
    with pytest.warns(UserWarning):
        result = dm.solve(entries(typed, (5, 3)), PATH, 2, iterations=0)
    assert "1O" in message(result, "stray_names")


@pytest.mark.parametrize("keys", [{}, {"method": "tracking", "init_scale": 0.1, "iterations": 500}])
def test_what_nobody_measured_is_reported_and_predicted_as_zero(tmp_path, keys):
    counted_from_1 = CELLS._replace(i=CELLS.i + 1, j=CELLS.j + 1)
    data = entries(counted_from_1, (15, 10), weight=CELLS.j != 4, index_base=1)
    with pytest.warns(UserWarning):
        dm.solve(data, PATH, 2, ridge=1e-3, out=tmp_path, **keys)
    result = dm.load(tmp_path)
    assert codes(result) == ["unmeasured_rows"] * 2
    assert (result.summary["unmeasured_rows"], result.summary["unmeasured_columns"]) == ([15], [5])
    assert not (result.matrix()[14].any() or result.matrix()[:, 4].any())
    with pytest.warns(UserWarning, match="2 of the 3 entries .* row 15, column 5"):
        found = result.predict([15, 1, 1], [1, 5, 1])
    assert found.tolist() == [0, 0, pytest.approx(TABLE[0, 0], abs=0.01)]


def test_an_unmeasured_row_of_a_square_matrix_is_predicted_as_zero():
    data = dm.measurements("entries", i=[0, 0, 1], j=[0, 1, 1], value=[1, 2, 4], dimension=3)
    with pytest.warns(UserWarning):
        result = dm.solve(data, PATH, 1, init_scale=0.1)
        assert result.estimate[2].any() and result.predict([2, 0], 1) == pytest.approx([0, 2])


@pytest.mark.slow
def test_predictions_form_no_full_matrix():
    size = 20_000
    data = entries(Cells(*[np.arange(size)] * 2, np.ones(size)), (size, size))
    tracemalloc.start()
    with pytest.warns(UserWarning, match="20,000 blocks"):
        result = dm.solve(data, PATH, 1, ridge=0.5)
    assert result.predict(size - 1, size - 1) == pytest.approx(0.5)
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < 8 * size**2 / 20


@pytest.mark.parametrize(
    ("problem", "rank", "code"),
    [
        ({"share": 0.6, "shape": (30, 20), "dtype": complex, "noise": 1e-4}, 4, "spare_column"),
        ({"share": 0.4, "shape": (30, 20), "noise": 1}, 4, "large_entries"),
    ],
)
def test_a_completion_that_the_entries_do_not_determine_is_warned_of(problem, rank, code):
    table, cells = small_table(**problem)
    with pytest.warns(UserWarning):
        result = dm.solve(entries(cells, table.shape), PATH, rank, ridge=0, iterations=600)
    assert code in codes(result) and relative_distance(result.matrix(), table) > 0.01


def test_a_row_with_fewer_entries_than_the_rank_needs_a_ridge():
    data = entries(CELLS.only(slice(np.count_nonzero(CELLS.i == 0) - 1, None)))
    with pytest.warns(UserWarning):
        assert "row 0" in message(dm.solve(data, PATH, 2, ridge=0), "thin_rows")
    assert dm.solve(data, PATH, 2, ridge=0.1).status == "converged"


@pytest.mark.parametrize("seed", range(3))
def test_a_well_measured_noisy_table_draws_no_warning(seed):
    table, cells = small_table(share=0.6, noise=0.1, shape=(30, 20), seed=seed)
    assert relative_distance(dm.solve(entries(cells, table.shape), PATH, 2).matrix(), table) < 0.1


def test_spare_columns_do_not_change_an_exact_table():
    table, cells = small_table(complex, share=0.6, shape=(30, 20))
    result = dm.solve(entries(cells, table.shape), PATH, 4)
    assert (result.status, codes(result)) == ("converged", [])
    assert relative_distance(result.matrix(), table) < 1e-7


def test_a_holdout_and_error_bars_take_both_parts_of_a_value():
    table, cells = small_table(complex, noise=0.1, shape=(30, 20))
    keys = {"holdout": 0.2, "uncertainty": {"resamples": 40, "level": 0.9}}
    summary = dm.solve(entries(cells, table.shape), PATH, 2, **keys).summary
    assert summary["holdout_loss"] == pytest.approx(0.1**2 / 4, rel=0.7)
    deviations = np.array(summary["uncertainty"]["eigenvalues"]["std"])
    assert deviations == pytest.approx([0.17, 0.14], rel=0.3)  # the scatter of 60 such experiments


def test_a_users_own_predictions_in_the_folder_are_kept(tmp_path):
    data = dm.synthetic(dimension=4, rank=1, measurements=40)[0][0]
    mine = write_rows(tmp_path / "predictions.csv", "i,j", [0], [1])
    with pytest.raises(dm.InputError, match="results would replace"):
        dm.solve(data, PATH, 1, out=tmp_path, predict=mine)
    for _ in range(2):
        dm.solve(data, PATH, 1, out=tmp_path, overwrite=True)
    assert dm.load(tmp_path).predictions is None and mine.read_text() == "i,j\n0,1\n"


def test_a_later_run_removes_the_files_of_a_table(tmp_path):
    dm.solve(entries(CELLS), PATH, 2, out=tmp_path)
    dm.solve(
        dm.synthetic(dimension=4, rank=1, measurements=40)[0][0],
        PATH,
        1,
        out=tmp_path,
        overwrite=True,
    )
    assert not (tmp_path / "left.npy").exists()


def test_a_finished_run_predicts_other_entries_on_a_resume(tmp_path):
    first = dm.solve(entries(CELLS), PATH, 2, out=tmp_path / "out")
    wanted = write_rows(tmp_path / "wanted.csv", "i,j", [1], [2])
    again = dm.solve(entries(CELLS), PATH, 2, out=tmp_path / "out", resume=True, predict=wanted)
    assert again.predictions.tolist() == [first.predict(1, 2)]


def test_check_reads_the_entries_to_predict(tmp_path, command):
    write_rows(tmp_path / "agent0.csv", "i,j,value", *CELLS)
    config = write_yaml(tmp_path / "e.yaml", from_files(".", 1, shape=[14, 10], predict="w.csv"))
    write_rows(tmp_path / "w.csv", "i,j", [1], [2])
    assert "a 14 × 10 table" in command("check", config)
    write_rows(tmp_path / "w.csv", "i,j", [1], [""])
    with pytest.raises(dm.InputError, match=r"w.csv: row 2: j is empty"):
        command("check", config)
