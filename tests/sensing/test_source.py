"""Which file each agent reads."""

import pytest

import dmsense_mpi as dm
from tests.support import write_yaml


def run(folder, files, names, **options):
    write_yaml(folder / "net.yaml", {"neighbours": {names[0]: names[1:], names[1]: names[:1]}})
    document = {
        "data": {"operator": "entries", "files": files},
        "network": {"topology": "net.yaml"},
        "solver": {"method": "auto", "rank": 1},
    }
    return dm.run(write_yaml(folder / "e.yaml", document), **options)


@pytest.mark.filterwarnings("ignore::UserWarning")  # of the lost agent
def test_an_agent_opens_its_own_file_and_no_other(tmp_path):
    (folder := tmp_path / "{agent}").mkdir()
    (folder / "{x}01_{name}.csv").write_text("i,j,value\n0,0,2\n")
    sites = folder, "{x}{agent:02d}_{name}.csv", ["oslo", "{name}"]
    assert run(*sites, without="oslo").predict(0, 0) == pytest.approx(2)
    with pytest.raises(dm.InputError, match=r"00_oslo\.csv: no such file"):
        run(*sites)


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ("pooled.csv", "oslo", "dmsense split"),
        ("{name}.csv", "../other", "cannot be part of a file name"),
        ("{name:02d}.csv", "oslo", "not a format"),
    ],
)
def test_a_pattern_must_give_each_agent_a_plain_name_of_its_own(tmp_path, files, name, message):
    with pytest.raises(dm.InputError, match=message):
        run(tmp_path, files, [name, "bergen"])
