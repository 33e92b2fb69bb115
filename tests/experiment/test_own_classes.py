"""Methods and operators that an experiment names by their file or module."""

import csv
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import io

import dmsense_mpi as dm
from benchmarks.faults import outcome
from tests.support import codes, dmsense, relative_distance, write_yaml

MINE = """\
from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

import dmsense_mpi as dm


class Bilinear(dm.Operator):
    def __init__(self, left, right):
        self.a, self.b, self.dtype = left, right, left.dtype
        self.count, self.dimension = left.shape

    def measure(self, factor):
        return np.sum((self.a @ factor) * (self.b @ factor), axis=1)

    def product(self, weights, block):
        a, b = self.a, self.b
        return ((a.T * weights) @ (b @ block) + (b.T * weights) @ (a @ block)) / 2

    def select(self, indices):
        return Bilinear(self.a[indices], self.b[indices])


class Sums(dm.Operator):
    dtype = np.dtype(float)

    def __init__(self, i, j, dimension, scale=1.0):
        self.rows = np.reshape(scale, (-1, 1)) * (np.eye(dimension)[i] + np.eye(dimension)[j])
        self.count, self.dimension = self.rows.shape

    def measure(self, factor):
        return np.square(self.rows @ factor).sum(axis=1)

    def product(self, weights, block):
        return (self.rows.T * weights) @ (self.rows @ block)


@dataclass(frozen=True, eq=False)
class Stepping(dm.State):
    step_size: np.ndarray


class Descent(dm.Method[Stepping]):
    @dataclass(frozen=True)
    class Options:
        batch: int = 50
        L: float = 1.0
        cap: float | None = 9.0
        ceiling: float = np.inf
        order: Literal["first", "last"] = "first"
        loud: bool = False
        label: str = ""
        band: tuple[int, int] = (1, 2)
        floor: float = None

        def __post_init__(self):
            if self.L < 0:
                raise ValueError("L is a size")
            object.__setattr__(self, "label", self.label + "!")

    def start(self, given):
        factor, step_size = self.start_and_step(given)
        return Stepping(factor, self.objective.value(factor), step_size)

    def step(self, state):
        loss, gradient = self.minibatch(state.factor, self.options.batch)
        factor = self.mix(state.factor - state.step_size / self.options.L * gradient)
        return Stepping(factor, loss, state.step_size)
"""
TRUTH = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 2))).Q


@pytest.fixture
def config(tmp_path, monkeypatch):
    """An experiment with both classes, in a folder that is not the current one."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "study").mkdir()
    (folder / "mine.py").write_text(MINE)
    for agent, (a, b) in enumerate(np.random.default_rng(1).normal(size=(3, 2, 60, 5))):
        y = np.sum((a @ TRUTH) * (b @ TRUTH), axis=1)
        np.savez(folder / f"agent{agent}.npz", Left=a, right=b, y=y, note=[1])
    document = {
        "data": {"files": "agent{agent}.npz", "operator": "mine.py:Bilinear"},
        "network": {"topology": {"generator": "path", "agents": 3}, "rounds": 4},
        "solver": {"method": "mine.py:Descent", "rank": 2, "options": {"batch": 40}},
    }
    return write_yaml(folder / "experiment.yaml", document)


def edit(config, old, new):
    """Change mine.py, and give the number of the line."""
    assert old in MINE
    config.with_name("mine.py").write_text(MINE.replace(old, new, 1))
    return MINE[: MINE.index(old)].count("\n") + 1


def test_both_classes_solve_resume_and_repeat_from_the_stored_config(config):
    result = dm.run(config, out="whole")
    assert relative_distance(result.matrix(), TRUTH @ TRUTH.T) < 1e-8
    names = result.summary["method"], result.summary["operator"]
    assert names == ("mine.py:Descent", "mine.py:Bilinear")
    dm.run(config, {"solver.iterations": 9}, out="parts")
    dm.run("parts/config.yaml", {"solver.iterations": 1000}, out="parts", resume=True)
    dm.run("whole/config.yaml", out="again")
    assert outcome(Path("parts")) == outcome(Path("again")) == outcome(Path("whole"))


@pytest.mark.launches
@pytest.mark.slow
def test_ranks_go_on_as_one_process_would(config):
    dm.run(config, {"solver.iterations": 9}, out="out")
    dmsense("run", "out/config.yaml", "--out", "out", "--resume", "--set", "solver.iterations=30")
    local = dm.run(config, {"solver.iterations": 30})
    np.testing.assert_allclose(dm.load("out").factors, local.factors, rtol=1e-9)


def test_a_module_and_a_file_that_imports_its_neighbour_do_as_well(config, monkeypatch):
    expected = dm.run(config).factors
    monkeypatch.setattr(sys, "path", [*sys.path])
    (package := config.with_name("lab_of_this_test")).mkdir()
    (package / "solvers.py").write_text(MINE)
    config.with_name("thin.py").write_text("from lab_of_this_test.solvers import Descent")
    for name in "thin.py:Descent", "lab_of_this_test.solvers:Descent":
        assert np.array_equal(dm.run(config, {"solver.method": name}).factors, expected)


def test_options_are_read_like_any_section_and_text_stays_text(config):
    seen = "return Stepping(factor, self.objective.value(factor), step_size)"
    edit(config, seen, "raise dm.InputError(repr(self.options))")
    options = {"BATCH": "7", "l": 2, "cap": None, "order": "LAST", "loud": "true", "label": "Auto"}
    shown = "batch=7, L=2.0, cap=None, ceiling=inf, order='last', loud=True, label='Auto!'"
    for source, settings in (config, {"solver.options": options}), ("out/config.yaml", {}):
        with pytest.raises(dm.InputError, match=re.escape(shown)):
            dm.run(source, settings, out="out", overwrite=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver.options.bach": 1}, "unknown key 'solver.options.bach'. Did you mean 'batch'"),
        ({"solver.options.batch": 0.5}, "solver.options.batch is '0.5', but should be a valid int"),
        ({"solver.options.L": -1}, "solver.options: L is a size"),
        ({"solver.options": 3}, "solver.options is '3'"),
        ({"solver.method": "dgd2"}, "has 'batch', but dgd2 takes no options"),
        ({"solver.method": "mine.py"}, "as in mine.py:MyClass"),
        ({"solver.method": "mine_of_this_test:Descent"}, "write mine_of_this_test.py:Descent"),
        ({"solver.method": "yours.py:Descent"}, "yours.py: no such file"),
        ({"solver.method": "mine.py:Decent"}, "no 'Decent'. Did you mean 'Descent'"),
        ({"solver.method": "mine.py:Sums"}, "line 27: Sums is no subclass of dmsense_mpi.Method"),
        ({"data.operator": "mine.py:Sums"}, "needs i and j and y, but found"),
        ({"data.index_base": 1}, "Bilinear takes no index_base"),
        (
            {"data": {"files": None, "synthetic": {"dimension": 4, "rank": 1, "measurements": 9}}},
            "mine.py:Bilinear has no synthetic problem",
        ),
    ],
)
def test_a_bad_name_or_option_is_refused_before_anything_is_written(config, settings, message):
    with pytest.raises(dm.InputError, match=message):
        dm.run(config, settings, out="out")
    assert not Path("out").exists()


MISTAKES = {  # the text, its replacement, the line named if it is another, and the cause
    "syntax": ("def select(self, indices):", "def select(self, indices)", "", "SyntaxError"),
    "import": ("import numpy as np", "import nunpy as np", "", "ModuleNotFoundError"),
    "exit": ("import numpy as np", "raise SystemExit(3)", "", "SystemExit"),
    "constructor": ("= left.shape", "= left.shap", "", "in __init__: AttributeError"),
    "attribute": ("self.count, self.dim", "_, self.dim", "class Bil", "must set self.count"),
    "measure": ("factor), axis=1)", "factor), axis=0)", "def measure", r"of shape \(60,\)"),
    "adjoint": ("(a @ block)) / 2", "(a @ block))", "def product", "not the adjoint"),
    "asymmetric": ("(b.T * weights) @ (a", "(a.T * weights) @ (b", "def product", "not the adj"),
    "abstract": ("def step(", "def stpe(", "class Descent", "needs a method step"),
    "step": ("self.options.L *", "self.options.M *", "", "in step: AttributeError"),
    "in our code": ("minibatch(state.factor,", "minibatch(state.factor[0],", "", "in step"),
    "no return": ("return Stepping(factor, loss,", "Stepping(factor, loss,", "def step", "nothing"),
    "shape": ("Stepping(factor, loss,", "Stepping(factor[0], loss,", "def step", "factor of shape"),
    "scalar": ("loss, state.step_size)", "loss, 0.1)", "def step", "`step_size` an array"),
    "column": (
        "    def start(",
        "    log_columns = ('pace',)\n    def start(",
        "class Desc",
        "pace",
    ),
    "taken": (
        "    def start(",
        "    log_columns = ('loss',)\n    def start(",
        "class Desc",
        "taken",
    ),
    "option": ("label: str", "label: np.ndarray", "    @dataclass(frozen=True)\n", "what YAML can"),
    "signature": ("def start(self, given)", "def start(self)", "", r"start\(self, given\)"),
    "select": ("self.b[indices])", "self.b[indices - 1])", "def select", "of those rows"),
    "fused": (
        "def select(",
        "def loss_and_gradient(*_): pass\n    def select(",
        "",
        "must return the loss",
    ),
    "dtype": ("right, left.dtype", "right, 'real'", "class Bil", "to a NumPy type"),
    "default": (
        "    def start(",
        "    init = 'spectrall'\n    def start(",
        "class Desc",
        "'spectral'",
    ),
    "gossip": ("    def start(", "    gossip = 'cheby'\n    def start(", "class Desc", "cheby"),
    "case": ("label: str", "l: str", "    @dataclass(frozen=True)\n", "their letter case"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_with_its_file_and_line(command, config, mistake):
    old, new, where, cause = MISTAKES[mistake]
    line = edit(config, where, where) if where else edit(config, old, old)
    edit(config, old, new)
    for arguments in ["check"], ["run", "--backend", "local"]:
        with pytest.raises(dm.InputError, match=rf"study/mine\.py, line {line}\b.*{cause}"):
            command(*arguments, config)


@pytest.mark.launches
@pytest.mark.parametrize("mistake", ["constructor", "step"])
@pytest.mark.slow
def test_ranks_that_all_meet_a_mistake_report_it_once(config, mistake):
    line = edit(config, *MISTAKES[mistake][:2])
    output = dmsense("run", config, status=2)
    assert output.count(f"mine.py, line {line}, in ") == output.count("error:") == 1
    assert "Traceback" not in output


@pytest.mark.launches
@pytest.mark.slow
@pytest.mark.parametrize("iterations", [3, 10**6])
def test_agents_that_mix_a_different_number_of_times_do_not_hang(config, iterations):
    once = "        return Stepping(factor, loss,"
    edit(config, once, f"        if self.mix.agents[0]:\n            self.mix(factor)\n{once}")
    output = dmsense("run", config, "--set", f"solver.iterations={iterations}", status=2)
    assert output.count("different calls to mix") == 1


@pytest.mark.launches
def test_a_rank_that_finds_another_version_of_the_file_refuses(config):
    """Rank 0 changes the file as it plans, which stands for a host with an older copy."""
    edit(config, "import numpy as np", "import numpy as np; print('#', file=open(__file__, 'a'))")
    output = dmsense("run", config, status=None, ranks=3)
    assert output.count("Every host needs the same file") == 1


def test_a_resume_refuses_other_options_and_warns_of_other_code_from_then_on(config):
    def resume(iterations, **settings):
        return dm.run(config, {"solver.iterations": iterations, **settings}, out="out", resume=True)

    resume(3)
    assert resume(6).summary["warnings"] == []
    with pytest.raises(dm.InputError, match=r"solver.options.batch was 40 and is now 41"):
        resume(9, **{"solver.options.batch": 41})
    with pytest.raises(dm.InputError, match=r"solver.options.ceiling was unset and is now 2"):
        resume(9, **{"solver.options.ceiling": 2})
    edit(config, "self.options.L *", "self.options.L / 2 *")
    for iterations in 9, 12:
        with pytest.warns(UserWarning, match="mine.py"):
            assert {*codes(resume(iterations))} == {"code_changed"}


def test_a_state_type_that_cannot_resume_is_named_by_check_and_by_the_resume(command, config):
    edit(config, "dm.Method[Stepping]", "dm.Method")
    dm.run(config, {"solver.iterations": 3}, out="out")
    for call in lambda: command("check", config), lambda: dm.run(config, out="out", resume=True):
        with pytest.raises(dm.InputError, match="its state_type is State"):
            call()


def test_check_measures_the_traffic_of_a_method_that_does_not_declare_it(command, config):
    once = "        return Stepping(factor, loss,"
    edit(config, once, f"        self.mix(factor, gradient)\n{once}")
    sent = dm.run(config, {"solver.iterations": 2}).metrics["bytes_sent"]
    size, unit = re.search(
        r"8 rounds; .* ([\d.]+) (kB|KiB) in all", command("check", config)
    ).groups()
    forecast = float(size) * (1000 if unit == "kB" else 1024)
    assert forecast == pytest.approx(sent[2] - sent[1], rel=0.01)


def test_results_load_and_plot_without_running_the_file(command, plotted, config):
    sweep = {"experiment": str(config), "grid": {"solver.options.batch": [30, 40]}}
    command("sweep", write_yaml(Path("batches.yaml"), sweep), "--out", "sweep", "--jobs", 1)
    dm.run(config, out="out")
    edit(config, "import numpy as np", "open('ran', 'w').close()")
    assert dm.load("out").status == "converged"
    assert plotted("out", "--y", "network").axes and plotted("sweep", "--y", "network").axes
    assert not Path("ran").exists()
    with pytest.raises(dm.InputError):
        dm.run(config)
    assert Path("ran").exists()


def test_a_sweep_takes_no_run_from_another_version_of_the_file(command, config):
    def swept(*seeds):
        sweep = {"experiment": str(config), "set": {"solver.iterations": 5}}
        path = write_yaml(Path("seeds.yaml"), sweep | {"grid": {"seed": list(seeds)}})
        command("sweep", path, "--out", "sweep", "--jobs", 1)
        return next(csv.DictReader(Path("sweep/sweep.csv").read_text().splitlines()))["loss"]

    first = swept(0)
    edit(config, "self.options.L *", "self.options.L / 2 *")
    assert swept(0) != first
    start = "        factor, step_size ="
    edit(config, start, f"        print('#', file=open(__file__, 'a'), flush=True)\n{start}")
    with pytest.raises(dm.InputError, match="has changed since the sweep began"):
        swept(0, 1)


@pytest.mark.parametrize("suffix", ["csv", "mat"])
def test_an_operator_gets_columns_as_numbers_after_a_split(command, config, suffix):
    i, j = np.triu_indices(5)
    y = np.square(1.5 * (TRUTH[i] + TRUTH[j])).sum(axis=1)
    rows = [f"{a};{b}.0;1,5;{value}".replace(".", ",") for a, b, value in zip(i, j, y, strict=True)]
    Path("pooled.csv").write_text("\n".join(["Sums", "I;J;scale;value", *rows]))
    io.savemat("pooled.mat", {"i": i, "j": j, "scale": np.full(15, 1.5), "y": y})
    with config.with_name("mine.py").open("a") as file:
        file.write("\n\nclass Five(Sums):\n    def __init__(self, i, j, **arrays):\n")
        file.write("        super().__init__(i, j, 5, **arrays)\n")
    flags = ["--agents", 3, "--out", "study/sites", "--operator", "study/mine.py:Five"]
    command("split", f"pooled.{suffix}", *flags)
    data = {"files": f"sites/agent{{agent}}.{suffix}", "operator": "mine.py:Sums", "dimension": 5}
    result = dm.run(config, {"data": data, "solver": {"method": "auto", "options": {}}})
    assert relative_distance(result.matrix(), TRUTH @ TRUTH.T) < 1e-7


def test_files_in_two_folders_each_get_their_own_neighbour(config):
    for version in "12":
        (folder := config.with_name(f"v{version}")).mkdir()
        (folder / "constants_of_this_test.py").write_text(f"LIMIT = {version}")
        text = "    iterations = LIMIT\n    def start("
        source = MINE.replace("    def start(", text)
        source = source.replace(
            "import numpy", "from constants_of_this_test import *\nimport numpy"
        )
        (folder / "mine.py").write_text(source)
        summary = dm.run(config, {"solver.method": f"v{version}/mine.py:Descent"}).summary
        assert summary["iterations"] == int(version)


def test_a_mistake_in_the_package_above_a_module_is_named(config, monkeypatch):
    (package := Path("broken_of_this_test")).mkdir()
    (package / "__init__.py").write_text("import absent_of_this_test")
    (package / "solvers.py").write_text(MINE)
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(dm.InputError, match=r"__init__\.py, line 1: ModuleNotFoundError"):
        dm.run(config, {"solver.method": "broken_of_this_test.solvers:Descent"})


def test_a_split_that_would_cut_what_all_agents_need_is_refused(command, config):
    old, new = "left, right, left.dtype", "left, right[: len(left)] + right.mean(0), left.dtype"
    config.with_name("mine.py").write_text(MINE.replace(old, new).replace("def select", "def pick"))
    flags = ["--agents", 2, "--out", "sites", "--operator", "study/mine.py:Bilinear"]
    with pytest.raises(dm.InputError, match="would not measure what the whole file does"):
        command("split", "study/agent0.npz", *flags)
    assert not list(Path("sites").iterdir())


@pytest.mark.launches
@pytest.mark.slow
def test_agents_that_mix_other_shapes_are_asked_about_them(config):
    once = "        return Stepping(factor, loss,"
    edit(config, once, f"        self.mix(np.ones((1, 1 + self.mix.agents[0])))\n{once}")
    assert dmsense("run", config, status=1).count("arrays of the same shapes") == 1
