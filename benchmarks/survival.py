"""Kill or freeze a random rank at a random moment, under `on_failure`, and check how the run ends.

It uses the MPI of the environment that it runs in: `python -m benchmarks.survival [TRIALS [SEED]]`.
"""

import itertools
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import yaml
from scipy.optimize import least_squares

import dmsense_mpi
from benchmarks.faults import METHODS, outcome, rank_processes, rows_in
from dmsense_mpi.mpi.library import launcher_name, mpiexec

MOMENTS = ("set-up", "iteration", "checkpoint", "recovery", "collection")
NAMES = ("north", "east", "south", "west")  # on a ring, which two losses may cut
_DIMENSION, _RANK, _COUNTS, _NOISE = 8, 2, (150, 120, 180, 150), 0.1
_CLOSE = {"dgd2": 1e-4, "tracking": 1e-6, "auto": 1e-6}  # to the pooled fit
_ROUGH = {"tolerance": 1e-5}  # for dgd2, whose agents agree no better than that on noisy data
_EVERY = {"dgd2": 10, "tracking": 10, "auto": 3}  # iterations, for several checkpoints in any run
_SILENCE, _TIMEOUT, _START_UP = 2, 120, 2.5  # seconds
_DMSENSE = [sys.executable, "-m", "dmsense_mpi"]
_TEAM, _TRANSPORT = "dmsense_mpi.mpi.team", "dmsense_mpi.mpi.transport:MpiTransport"
_EXCHANGES = [f"{_TEAM}:MpiTeam collect", f"{_TEAM}:MpiTeam share"]
# Functions that the logger calls at a moment, and those that an agent does.
_PLACES = {
    "iteration": ([f"{_TEAM}:ReportChannel receive"], [f"{_TRANSPORT} {{mixing}}"]),
    "checkpoint": (["os fsync"], ["os fsync"]),
    "collection": ([*_EXCHANGES, "numpy save"], _EXCHANGES),
}
_LEAVING = "dmsense_mpi.cli joined"  # just before MPI ends


class Case(NamedTuple):
    launch: str  # "dmsense run", or a launcher of one's own: "mpirun", or "ulfm" with that flag
    mode: str
    method: str
    moment: str
    number: signal.Signals


class Trial(NamedTuple):
    hit: list[str]
    ending: str
    distance: float  # from SciPy's fit, if agents were lost
    right: bool
    output: str


def shares() -> list[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    truth = np.linalg.qr(rng.normal(size=(_DIMENSION, _RANK))).Q
    squares = (rng.normal(size=(count, _DIMENSION, _DIMENSION)) for count in _COUNTS)
    stacks = [(each + each.mT) / 2 for each in squares]
    return [(a, _values(a, truth) + _NOISE * rng.normal(size=len(a))) for a in stacks]


def pooled_fit(parts: Sequence[tuple[np.ndarray, np.ndarray]], rank: int = _RANK) -> np.ndarray:
    """SciPy's Z for these matrices and values."""
    matrices, y = map(np.concatenate, zip(*parts, strict=True))
    start = np.linalg.eigh(np.tensordot(y, matrices, 1)).eigenvectors[:, -rank:]
    found = least_squares(
        lambda u: _values(matrices, u.reshape(-1, rank)) - y,
        start.ravel(),
        lambda u: 2 * (matrices @ u.reshape(-1, rank)).reshape(len(y), -1),
        method="lm",
        ftol=1e-15,
        xtol=1e-15,
        gtol=1e-15,
    ).x.reshape(-1, rank)
    return found @ found.T


def experiment(folder: Path, method: str, mode: str) -> Path:
    for name, (matrices, y) in zip(NAMES, shares(), strict=True):
        np.savez(folder / f"{name}.npz", A=matrices, y=y)
    ring = {name: [NAMES[i - 1], NAMES[(i + 1) % len(NAMES)]] for i, name in enumerate(NAMES)}
    (folder / "ring.yaml").write_text(yaml.safe_dump({"neighbours": ring}, sort_keys=False))
    document = {
        "data": {"files": "{name}.npz"},
        "network": {"topology": "ring.yaml"},
        "solver": {"method": method, "rank": _RANK} | (_ROUGH if method == "dgd2" else {}),
        "checkpoint": {"every": _EVERY[method]},
        "timeout": _SILENCE,
        "on_failure": mode,
    }
    (path := folder / f"{method}-{mode}.yaml").write_text(yaml.safe_dump(document))
    return path


def trial(case: Case, folder: Path, rng: random.Random) -> Trial:
    """One run with its faults, and if that stops, the run that its message asks for."""
    config, reference = experiment(folder, case.method, case.mode), folder / case.method
    if not reference.exists():
        undisturbed = ["run", str(experiment(folder, case.method, "stop")), "--out", str(reference)]
        subprocess.run([*_DMSENSE, *undisturbed], capture_output=True, timeout=_TIMEOUT, check=True)
    run = _Run(case, config, Path(tempfile.mkdtemp(dir=folder)), rng)
    status, output = run.disturbed(rows_in(reference))
    ending = "went on" if not status else "stopped, and resumed"
    if status and (status := run.resumed(output)):
        return Trial(run.hit, f"FAILED with status {status}", np.nan, False, output)
    if run.left_behind():
        return Trial(run.hit, "LEFT PROCESSES", np.nan, False, output)

    result = dmsense_mpi.load(run.out)
    if not (lost := result.summary["lost_agents"]):
        ours, theirs = outcome(run.out), outcome(reference)
        # An agent that is hit once all is written need not be left out.
        due = (case.mode, ending) == ("continue", "went on") and case.moment != "collection"
        right = ours == theirs and not (due and set(run.hit) & set(NAMES))
        return Trial(run.hit, f"{ending}, bit for bit", np.nan, right, output)
    fit = pooled_fit(
        [share for name, share in zip(NAMES, shares(), strict=True) if name not in lost]
    )
    distance = float(np.linalg.norm(result.matrix() - fit) / np.linalg.norm(fit))
    right = case.mode == "continue" and set(lost) <= set(run.hit)
    right = right and distance < _CLOSE[case.method]
    return Trial(run.hit, f"{ending} with fewer agents", distance, right, output)


class _Run:
    def __init__(self, case: Case, config: Path, folder: Path, rng: random.Random) -> None:
        self.case, self.rng, self.out, self.hit = case, rng, folder / "out", list[str]()
        self._order, self._log = folder / "order", folder / "log"
        self._roles = ["the logger", *NAMES]
        ulfm = ["--with-ft", "ulfm"] * (case.launch == "ulfm")
        own = [*mpiexec(len(self._roles)), *ulfm] * (case.launch != "dmsense run")
        self._command = [*own, *_DMSENSE, "run", str(config), "--out", str(self.out)]

    def disturbed(self, iterations: int) -> tuple[int, str]:
        case, rng = self.case, self.rng
        rank = rng.randrange(len(self._roles))
        if case.moment != "set-up":
            self._sabotage(rank, iterations)
        path = os.pathsep.join([str(Path(__file__).parent / "saboteur"), *sys.path[:1]])
        variables = os.environ | {"PYTHONPATH": path, "SABOTAGE": str(self._order)}
        with self._log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(self._command, env=variables, **streams)
        try:
            if case.moment == "set-up":
                self._strike(process, {}, _START_UP, lambda: rows_in(self.out) > 0)
            elif case.moment == "recovery":
                self._strike_again(process, rank)
            status = process.wait(_TIMEOUT)
        except subprocess.TimeoutExpired:
            self.left_behind()
            return 1, f"HUNG\n{self._log.read_text()}"
        self.hit += [self._roles[rank]] * (case.moment != "set-up" and not self._order.exists())
        return status, self._log.read_text()

    def resumed(self, output: str) -> int:
        """The exit status of what the message says to do."""
        if output.startswith("HUNG") or not re.search("--resume|same command again", output):
            return -1
        told = re.search(r"Continue with: dmsense (.*)", output)
        command = [*_DMSENSE, *shlex.split(told[1])] if told else [*self._command, "--resume"]
        return subprocess.run(command, capture_output=True, timeout=_TIMEOUT).returncode

    def left_behind(self) -> list[psutil.Process]:
        """The processes of this run that outlive it. They are ended."""
        found = psutil.process_iter(["cmdline"])
        ours = [each for each in found if str(self.out) in (each.info["cmdline"] or ())]
        for each in (left := psutil.wait_procs(ours, timeout=3)[1]):
            with suppress(psutil.Error):
                each.kill()
        return left

    def _sabotage(self, rank: int, iterations: int) -> None:
        moment = "iteration" if self.case.moment == "recovery" else self.case.moment
        # No rank can see that another is frozen while MPI ends.
        seen = self.case.launch == "dmsense run" or self.case.number == signal.SIGKILL
        places = _PLACES[moment][rank > 0] + [_LEAVING] * (moment == "collection" and seen)
        most = 1 if moment == "collection" else iterations - 1
        calls = self.rng.randint(
            1, most if moment == "iteration" and rank else max(most // _EVERY[self.case.method], 1)
        )
        mixing = "relay" if self.case.method == "auto" else "gossip"
        place = self.rng.choice(places).format(mixing=mixing)
        self._order.write_text(f"{rank} {self.case.number:d} {calls} {place}")

    def _strike_again(self, process: subprocess.Popen[bytes], rank: int) -> None:
        """Among the ranks that go on in place, or else among those that are started next."""
        ranks: dict[int, psutil.Process] = {}
        while self._order.exists() and process.poll() is None:
            ranks |= rank_processes(process.pid)
            time.sleep(0.01)
        roles = self._roles
        if self.case.launch == "ulfm":
            self._strike(process, {rank: ranks.get(rank)}, 0.3, lambda: False, in_place=True)
            return
        if rank and self.case.mode == "continue":
            self._roles = roles[:rank] + roles[rank + 1 :]
        self._strike(process, ranks, _START_UP, lambda: False)
        self._roles = roles

    def _strike(
        self,
        process: subprocess.Popen[bytes],
        old: dict[int, psutil.Process | None],
        within: float,
        over: Callable[[], bool],
        in_place: bool = False,
    ) -> None:
        """A random rank, at most so many seconds after it has appeared, or once that is `over`."""
        rank = self.rng.choice([r for r in range(len(self._roles)) if not (in_place and r in old)])
        delay, due = self.rng.uniform(0, within), np.inf
        while process.poll() is None:
            with suppress(KeyError, psutil.Error):
                target = rank_processes(process.pid)[rank]
                if (parent := target.parent()) and parent.cmdline() == target.cmdline():
                    target = parent  # which has forked, to have MPI's start watched
                if target not in old.values() and target.cmdline()[1:3] == _DMSENSE[1:]:
                    due = min(due, time.monotonic() + delay)
                    if time.monotonic() >= due or over():
                        target.send_signal(self.case.number)
                        self.hit.append(self._roles[rank])
                        return
            time.sleep(0.02)


def cases(open_mpi: bool, rng: random.Random) -> list[Case]:
    """Every combination, in a random order. Most are of `dmsense run`."""
    ways = [("dmsense run", "restart"), ("dmsense run", "continue")]
    ways.append(("ulfm" if open_mpi else "mpirun", "continue"))
    signals = signal.SIGKILL, signal.SIGSTOP
    every = [
        Case(*way, *rest) for way in ways for rest in itertools.product(METHODS, MOMENTS, signals)
    ]
    # With no parent, only `timeout` finds a frozen rank, and only once the ranks have their plan.
    early = [c for c in every if c.launch != "dmsense run" and c.moment in ("set-up", "recovery")]
    every = [c._replace(number=signal.SIGKILL) if c in early else c for c in every]
    # A plain launcher has no recovery, and may end the job before any rank could say a word.
    every = [c for c in every if c.launch != "mpirun" or c.moment not in ("set-up", "recovery")]
    return rng.sample(every, len(every))


def _values(matrices: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return np.tensordot(matrices, factor @ factor.T, 2)


def main(trials: int = 100, seed: int = 0) -> None:
    library, rng = launcher_name(mpiexec(1)[0]), random.Random(seed)
    print(f"{trials} disturbed runs under {library}")
    order, done = itertools.cycle(cases(library.startswith("Open MPI"), rng)), []
    with tempfile.TemporaryDirectory() as folder:
        for case in itertools.islice(order, trials):
            while not (found := trial(case, Path(folder), rng)).hit and found.right:
                pass  # the signal came too late to count
            done.append((case, found))
            what = f"{case.number.name} to {' and '.join(found.hit)} in {case.moment}"
            verdict = "" if found.right else f" WRONG {found.distance:.1e}\n{found.output}"
            print(f"  {' '.join(case[:3])}, {what}: {found.ending}{verdict}", flush=True)
    for (launch, mode, ending), count in sorted(
        Counter((case.launch, case.mode, found.ending) for case, found in done).items()
    ):
        print(f"{count:>4}  {launch}, {mode}: {ending}")
    for method in METHODS:
        distances = [found.distance for case, found in done if case.method == method]
        print(f"{method}: within {np.nanmax([0, *distances]):.1e} of SciPy's fit of what remained")
    print(f"{sum(found.right for _, found in done)} of {trials} ended right")
    sys.exit(not all(found.right for _, found in done))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
