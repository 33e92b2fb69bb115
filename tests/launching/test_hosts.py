"""A run on three hosts, which are network namespaces that this test makes and joins by TCP."""

import json
import os
import shlex
import shutil
import subprocess

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.faults import rank_processes
from benchmarks.survival import pooled_fit
from dmsense_mpi.mpi.library import mpiexec
from tests.running import OPEN_MPI, only_open_mpi, wait_until
from tests.support import (
    DMSENSE,
    dense_problem,
    dmsense,
    finished,
    measured,
    relative_distance,
    started,
    write_yaml,
)

pytestmark = [pytest.mark.launches, pytest.mark.slow]

HOSTS = {"north": 3, "middle": 2, "south": 2}  # and their ranks; north has the logger
PREFIX = f"dmsense{os.getpid()}-"


def ip(line):
    return subprocess.run(["ip", *line.split()], check=True, capture_output=True, timeout=30).stdout


def bytes_sent_by(host):
    return json.loads(ip(f"-n {PREFIX}{host} -s -j link show eth0"))[0]["stats64"]["tx"]["bytes"]


@pytest.fixture
def network():
    """The switch has a namespace of its own, so the machine's own network is never touched."""
    switch = f"{PREFIX}switch"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", switch]).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    try:
        ip(f"-n {switch} link add name lan up type bridge")
        for number, host in enumerate(HOSTS, start=1):
            ip(f"netns add {PREFIX}{host}")
            ip(f"-n {switch} link add {host} type veth peer name eth0 netns {PREFIX}{host}")
            ip(f"-n {switch} link set {host} master lan up")
            ip(f"-n {PREFIX}{host} address add 192.0.2.{number}/24 dev eth0")
            ip(f"-n {PREFIX}{host} link set eth0 up")
            ip(f"-n {PREFIX}{host} link set lo up")
        yield
    finally:
        for name in ("switch", *HOSTS):
            subprocess.run(["ip", "netns", "delete", PREFIX + name], capture_output=True)


@pytest.fixture
def ssh(network, tmp_path):
    """A stand-in for ssh. Each host has its name, its /dev/shm, and its own files in disks/."""
    names = "".join(f"192.0.2.{number} {host}\n" for number, host in enumerate(HOSTS, start=1))
    (tmp_path / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
    for host in HOSTS:
        (tmp_path / "disks" / host).mkdir(parents=True)
    (tmp_path / "home").mkdir()
    script = tmp_path / "enter"
    script.write_text(f"""#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
export host="$1" base={shlex.quote(str(tmp_path))}
shift
exec ip netns exec {PREFIX}$host unshare --uts --mount sh -ec '
    hostname $host
    mount -t tmpfs tmpfs /dev/shm
    mount --bind "$base/hosts" /etc/hosts
    if mountpoint -q "$base/disks"; then umount "$base/disks"; fi  # as the calling host hid them
    mount --bind "$base/disks/$host" "$base/home"
    mount -t tmpfs tmpfs "$base/disks"
    cd "$base/home"
    exec sh -c "$0"' "$*"
""")
    script.chmod(0o755)
    return script


def over_tcp(ssh, *more):
    launcher, *flags = mpiexec(sum(HOSTS.values()))
    places = ",".join(f"{host}:{ranks}" for host, ranks in HOSTS.items())
    if OPEN_MPI:
        own = f"--host {places} --mca plm_ssh_agent {ssh} --mca pml ob1 --mca btl tcp,self"
        own += " --mca plm_ssh_no_tree_spawn 1"
    else:
        own = f"-hosts {places} -launcher ssh -launcher-exec {ssh} -iface eth0"
        own += " -genv UCX_TLS tcp,self"
    return [launcher, *own.split(), *more, *flags]


def spread(disks, graph, shares, **experiment):
    """Each agent's file on its own host, and the rest on the first."""
    for agent, (matrices, y) in enumerate(shares):
        np.savez(disks / list(HOSTS)[agent // 2] / f"agent{agent}.npz", A=matrices, y=y)
    write_yaml(disks / "north/graph.yaml", {"neighbours": nx.to_dict_of_lists(graph)})
    common = {
        "data": {"files": "agent{agent}.npz"},
        "network": {"topology": "graph.yaml", "rounds": 6},
    }
    write_yaml(disks / "north/experiment.yaml", common | experiment)


def test_three_hosts_that_each_see_only_their_own_files(ssh, tmp_path):
    disks, (_, shares) = tmp_path / "disks", dense_problem([200] * 6, dimension=40)
    solver, graph = {"rank": 4, "step_size": 0.2, "iterations": 40}, nx.path_graph(6)
    spread(disks, graph, shares, solver=solver, log={"every": 100})
    command = [*over_tcp(ssh), *DMSENSE, "run", "experiment.yaml", "--out", "out"]
    dmsense("north", shlex.join(command), program=[ssh])

    # South has one link to another host, of the ten ends of links in all.
    gossip = dm.load(disks / "north/out").summary["bytes_sent"] / 10
    assert gossip < bytes_sent_by("south") < 1.5 * gossip < shares[5][0].nbytes / 2
    saved = {path.name[:6] for path in disks.glob("south/out/checkpoints/agent*")}
    assert saved == {"agent4", "agent5"}

    resume = [*command, "--resume", "--set", "solver.iterations=60"]
    assert "resuming from iteration 40" in dmsense("north", shlex.join(resume), program=[ssh])
    local = dm.solve(measured(shares), graph, 4, rounds=6, step_size=0.2, iterations=60)
    assert np.abs(dm.load(disks / "north/out").factors - local.factors).max() < 1e-12


@pytest.mark.open_mpi
@only_open_mpi
def test_under_open_mpi_the_others_finish_when_the_first_hosts_ranks_are_killed(ssh, tmp_path):
    disks, (_, shares) = tmp_path / "disks", dense_problem([100] * 6, dimension=8, noise=0.1)
    solver = {"method": "tracking", "rank": 2, "step_size": 0.03}
    keys = {"solver": solver, "checkpoint": {"every": 20}, "on_failure": "continue"}
    spread(disks, nx.cycle_graph(6), shares, **keys)
    launcher = over_tcp(ssh, "--with-ft", "ulfm")
    command = [*launcher, *DMSENSE, "run", "experiment.yaml", "--out", "out"]
    with started("north", shlex.join(command), program=[ssh]) as job:
        wait_until(lambda: any(disks.glob("south/out/checkpoints/*iteration40.npz")), job)
        theirs = map(int, ip(f"netns pids {PREFIX}north").split())
        ranks = [each for pid in theirs for each in rank_processes(pid).items()]
        for rank, process in dict(ranks).items():
            if rank < HOSTS["north"]:
                process.kill()
        finished(job, 0)

    result = dm.load(disks / "middle/out")
    assert sorted(result.summary["lost_agents"]) == ["0", "1"]
    assert min(result.summary["lost_at"]) >= 20
    assert result.summary["lost_share"] == pytest.approx(1 / 3)
    assert relative_distance(result.matrix(), pooled_fit(shares[2:])) < 1e-6
