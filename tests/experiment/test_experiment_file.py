"""Experiment files as people type them."""

import pytest
import yaml

from dmsense_mpi import InputError

CLEAN = """\
data:
  synthetic: {dimension: 8, rank: 2, measurements: 100}
network:
  topology: {generator: ring, agents: 3}
solver:
  method: dgd2
  rank: 4
  init_scale: 8e-6
"""


@pytest.fixture
def read(tmp_path, command):
    """The experiment as a run has understood it, from the config.yaml that it writes."""

    def write_and_read(text, *assignments, encoding="utf-8"):
        (tmp_path / "x.yaml").write_text(text, encoding, newline="")
        flags = [word for each in ("solver.iterations=0", *assignments) for word in ("--set", each)]
        command("run", "x.yaml", "--backend", "local", "--out", "out", "--overwrite", *flags)
        return yaml.safe_load((tmp_path / "out/config.yaml").read_text())

    return write_and_read


def test_8e_minus_6_is_a_number_in_the_file_and_after_set(read):
    assert read(CLEAN)["solver"]["init_scale"] == 8e-6
    assert read(CLEAN, "solver.init_scale=1E-3")["solver"]["init_scale"] == 1e-3


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.upper(), "utf-8"),
        (f"---\n# Ångström\n{CLEAN}log:\n", "utf-8"),
        (CLEAN.replace("100", "1e2"), "utf-8"),
    ],
)
def test_a_file_as_editors_save_it_reads_like_a_clean_one(read, text, encoding):
    assert read(text, encoding=encoding) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "  rank: 5\n", "line 9: the key 'rank' is repeated"),
        (CLEAN + "  iteration: 5\n", "unknown key 'solver.iteration'. Did you mean 'iterations'"),
        (CLEAN + "iterations: 5\n", "Did you mean solver.iterations"),
        (CLEAN + "\ttolerance: 0\n", "line 9.*tab"),
        (CLEAN.replace("  rank: 4\n", ""), "solver.rank is missing"),
        (CLEAN + "seed: !!python/object/apply:os.getpid []\n", "line 9"),
        ("data:\n  files: {name}.csv\n", "quote text that starts with {"),
        ("", "is not an experiment"),
    ],
)
def test_a_fault_in_the_file_is_named(read, text, message):
    with pytest.raises(InputError, match=f"x.yaml: .*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["solver.rank=0"], "solver.rank is '0', but should be greater than or equal to 1"),
        (["solver.rank=2.5"], "solver.rank"),
        (["solver.step_size=0,25"], "solver.step_size is '0,25'"),
        (["solver.tolerance=nan"], "solver.tolerance"),
        (["solver.method=dgd22"], "Did you mean 'dgd2'"),
        (["solver.init=spectrall"], "Did you mean 'spectral'"),
        (["solver.rank"], "KEY=VALUE"),
        (["data.files={agent}.npz"], "both 'synthetic' and 'files'"),
        (["network.rounds=2", "network.target_rho=0.5"], "Remove one"),
        (["network.link_failure=0.1", "network.gossip=chebyshev"], "plain only"),
        (["network.topology=absent.yaml"], "absent.yaml: no such file"),
        (["network.topology.agents=5000"], "4096"),
    ],
)
def test_a_bad_setting_is_named(read, assignments, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, *assignments)


ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(9)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ALIASES, "1,000,000 values"),
        ("[" * 40 + "]" * 40, "32 levels"),
        ("a: &a [*a]", "contains itself"),
        ("#" * 5_000_000, "4 MiB"),
    ],
    ids=["aliases", "depth", "cycle", "size"],
)
def test_a_file_past_a_limit_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_section_is_merged_and_a_topology_is_replaced(read):
    assert read(CLEAN, "solver={method: auto}") == read(CLEAN, "solver.method=auto")
    random = CLEAN.replace("generator: ring", "generator: erdos_renyi, probability: 0.9")
    assert read(random, "network.topology={generator: ring, agents: 3}") == read(CLEAN)
