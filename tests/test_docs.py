"""The manual says what the product does. .ci/run runs the tutorial's commands."""

import re
import sys

import numpy as np
import pytest

import dmsense_mpi as dm
from dmsense_mpi.cli import COMMANDS
from dmsense_mpi.experiment.schema import KEYS, KEYWORDS
from tests.support import ROOT, dmsense

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
NOTES = sorted(ROOT.glob("dmsense_mpi/**/README.md"))


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def examples(name):
    return re.findall(r"```python\n(.*?)```", page(name), re.DOTALL)


def test_the_notebook_example_prints_what_it_says():
    assert dmsense(program=[sys.executable, "-c", examples("api.md")[0]]) == "converged 2\n"


@pytest.mark.launches
def test_the_mpi4py_example_finds_its_matrix():
    script = examples("api.md")[1] + "print(result.status)"
    assert dmsense(program=[sys.executable, "-c", script], ranks=3).count("converged") == 3


def test_the_table_example_predicts_its_entries():
    assert dmsense(program=[sys.executable, "-c", *examples("tables.md")]) == ""


def test_the_method_of_the_extending_page_runs_with_no_init():
    script, _ = examples("extending.md")
    assert "init=" not in script
    assert dmsense(program=[sys.executable, "-c", script]) == "converged True\n"


def test_the_architecture_page_has_every_part_and_names_no_file_that_is_gone():
    package, text = ROOT / "dmsense_mpi", page("architecture.md")
    parts = {f"{path.parent.name}/" for path in package.glob("*/__init__.py")}
    assert parts <= {*re.findall(r"(?m)^\| \[?`(\w+/)`", text)}
    files = re.findall(r"`([\w/]+\.py)`", text)
    assert [
        name for name in files if not (package / name).exists() and not (ROOT / name).exists()
    ] == []


def test_the_operator_of_the_extending_page_runs_from_its_experiment(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nimport dmsense_mpi as dm\n" + examples("extending.md")[-1]
    )
    truth = np.random.default_rng(0).normal(size=(5, 2))
    (tmp_path / "sites").mkdir()
    for agent, (a, b) in enumerate(np.random.default_rng(1).normal(size=(3, 2, 30, 5))):
        y = np.einsum("ji,ik,jk->j", a, truth @ truth.T, b)
        np.savez(tmp_path / f"sites/agent{agent}.npz", a=a, b=b, y=y)
    text = re.findall(r"```yaml\n(.*?)```", page("extending.md"), re.DOTALL)[-1]
    (tmp_path / "experiment.yaml").write_text(text)
    assert np.allclose(dm.run(tmp_path / "experiment.yaml").matrix(), truth @ truth.T)


def test_the_tables_of_keys_list_every_key_and_no_other():
    text = "".join(path.read_text("utf-8") for path in PAGES)
    tables = re.findall(r"(?m)^\| Key \| Default .*\n((?:\|.*\n)+)", text)
    listed = re.findall(r"(?m)^\| `([\w.]+)` \|", "".join(tables))
    sections = {key.rpartition(".")[0] for key in KEYS}
    assert set(listed) - sections == set(KEYS) - sections


def test_the_list_of_warnings_has_every_code_and_no_other():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("dmsense_mpi/**/*.py"))
    codes = {*re.findall(r'Diagnostic\(\s*"(\w+)"', source), "unknown"}
    cells = re.findall(r"(?m)^\| (`.*?) \|", page("warnings.md"))
    assert {*re.findall(r"\w+", " ".join(cells))} == codes


def test_every_command_export_and_keyword_is_documented():
    assert [name for name in COMMANDS if f"| `dmsense {name}" not in page("config.md")] == []
    named = re.findall(r"`(\w+)[`(]", page("api.md"))
    assert [name for name in (*dm.__all__, *KEYWORDS) if name not in named] == []


@pytest.mark.parametrize("path", PAGES + NOTES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", path.read_text("utf-8")):
        target = path.parent / file if file else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
