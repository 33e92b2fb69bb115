"""Checkpoints: one .npz file for each agent and generation, written by that agent alone."""

import json
import re
import shlex
import zipfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, builtin
from dmsense_mpi.engine.identity import identities, owners, require_unchanged
from dmsense_mpi.engine.problem import Problem
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.formats.writing import replacing, writing
from dmsense_mpi.methods.method import Conclusion, Stage
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.results.facts import Counters
from dmsense_mpi.results.lost import flags_without
from dmsense_mpi.results.result import CHECKPOINTS, MEMBERS

FORMAT = 1
_NAME = re.compile(r"agent(\d+)(?:-without(\d+))?-iteration(\d+)\.npz(\.partial)?")
_KEPT = 2  # whole generations, so that a damaged one can fall back to the one before


class Generation(NamedTuple):
    """Of the files that belong together. A later one is greater."""

    lost: int  # how many agents were
    iteration: int


class Newest(NamedTuple):
    """What the leader needs to know of the generation that a process will go back to."""

    iteration: int  # at which the log ends. A bootstrap logs nothing.
    lost: dict[str, int]  # each agent that was out by then, and from which iteration
    bytes_sent: int  # by the agents of that process
    edited: list[Diagnostic]  # warnings of the user's code that has changed since the run began


class Snapshot(NamedTuple):
    """All that is needed to continue bit for bit."""

    state: dict[str, Array]  # the method's, each with the k agents on its first axis
    counters: Counters
    header: Array  # the ballot under way
    opened: int  # the round at which that opened
    converged: bool
    conclusion: Conclusion | None  # the first release wrote none
    fitted: Counters | None  # as they were when the fit ended, if a bootstrap has begun since
    stage: Stage  # with the patience that is left
    terms: Stage  # of the objective, which outlast a stage
    streams: list[Any]  # the states of the method's shared random stream, and of each agent's
    copies: dict[str, list[Array]]  # on each agent's links, under compression
    inherited: bool = False  # whether agents have been lost since, so that only factors carry over


class Checkpoints:
    """The checkpoint files of the agents in this process."""

    def __init__(
        self, out: Path, plan: Plan, agents: Sequence[int], problem: Problem | None
    ) -> None:
        self._folder = out / CHECKPOINTS
        # Files count the numbers sent over one link. This is a number's bytes on all of them.
        self._numbers = [*map(plan.topology.number, agents)]
        self._link_bytes = 8 * plan.founding.degrees[self._numbers].clip(1)
        self._problem, self._left_out = problem, plan.lost
        self._identities = identities(problem)
        self._digests = plan.digests  # as the run first began
        self._pending: list[Counters] = []  # written here, but perhaps not yet by all agents
        self._whole: list[Generation] = []
        self._lost: dict[str, int] = {}
        self.damaged: list[str] = []  # the files that `readable` passed over

    def save(self, snapshot: Snapshot) -> None:
        counters = snapshot.counters._asdict()
        numbers = counters.pop("bytes_sent") / self._link_bytes
        for row, (agent, identity) in enumerate(self._identities.items()):
            facts = {
                "format": FORMAT,
                "identity": identity,
                "counters": counters | {"numbers_sent": numbers[row]},
                "stage": _without_arrays(snapshot.stage),
                "terms": _without_arrays(snapshot.terms),
                "conclusion": snapshot.conclusion,
                "fitted": _of_agent(snapshot.fitted, row, len(self._numbers)),
                "streams": [snapshot.streams[0], snapshot.streams[1 + row]],
                "code": self._digests,
                "opened": snapshot.opened,
                "converged": snapshot.converged,
                "lost": self._lost,
            }
            arrays: dict[str, Any] = {f"state.{k}": v[row] for k, v in snapshot.state.items()}
            arrays |= {f"stage.{k}": v[row] for k, v in snapshot.stage.arrays.items()}
            arrays |= {f"terms.{k}": v[row] for k, v in snapshot.terms.arrays.items()}
            arrays |= {f"copies.{k}": v[row] for k, v in snapshot.copies.items()}
            with replacing(self._path(agent, self._generation(snapshot.counters))) as file:
                np.savez(file, facts=json.dumps(builtin(facts)), header=snapshot.header, **arrays)
        self._pending.append(snapshot.counters)

    def ballot_closed(self, whole_up_to: int) -> None:
        """Every agent has voted since this round, so each has written all that was due by then."""
        while self._pending and self._pending[0].gossip_rounds <= whole_up_to:
            self._whole.append(self._generation(self._pending.pop(0)))
        while len(self._whole) > _KEPT:
            oldest = self._whole.pop(0)
            for agent in self._identities:
                self._remove(self._path(agent, oldest))

    def readable(self) -> list[set[Generation]]:
        """For each agent here, its undamaged generations. A changed run is refused."""
        found = {generation for _, generation in self._files()}
        sound = {a: {each for each in found if self._read(a, each)} for a in self._identities}
        others = (self._path(a, each) for a in sound for each in sorted(found - sound[a]))
        self.damaged = [path.name for path in others if path.exists()]
        for agent, generations in sound.items():
            if generations and max(generations).lost > len(self._left_out):
                lost = self._read(agent, max(generations))["facts"]["lost"]
                raise InputError(
                    f"cannot resume: the run had lost agents, and {MEMBERS} is not there to say "
                    f"so. Add {shlex.join(flags_without(lost))}."
                )
        return list(sound.values())

    def newest(self, whole: Sequence[Generation]) -> list[Newest]:
        """Nothing, in a process with no agents."""
        files = [self._read(agent, whole[-1]) for agent in self._identities if whole]
        if not files:
            return []
        facts, rows = files[0]["facts"], len(files[0]["state.factor"])
        if self._problem and rows != self._problem.totals.model.rows:
            raise InputError(
                f"cannot resume: the checkpoints have {rows:,} rows, but the data that remain have "
                f"{self._problem.totals.model.rows:,}, and {MEMBERS} is not there to match them. "
                "Start anew with --overwrite."
            )
        fitted = facts.get("fitted") and Counters(*facts["fitted"])
        iteration, sent = (fitted or whole[-1]).iteration, int(self._bytes_sent(files).sum())
        now = self._digests
        self._digests = facts.get("code", now) if now else now
        return [Newest(iteration, facts.get("lost", {}), sent, _edited(self._digests, now))]

    def go_back(self, whole: Sequence[Generation], lost: dict[str, int]) -> Snapshot | None:
        """The newest of these generations. All others go, so that none mixes with new ones."""
        for path, generation in self._files():
            if generation not in whole:
                self._remove(path)
        self._whole, self._lost = list(whole), lost
        if not whole:
            return None
        files = [self._read(agent, whole[-1]) for agent in self._identities]
        first, facts = files[0], files[0]["facts"]
        state, arrays, terms, copies = (
            {k.removeprefix(part): [file[k] for file in files] for k in first if k.startswith(part)}
            for part in ("state.", "stage.", "terms.", "copies.")
        )
        counters = {k: v for k, v in facts["counters"].items() if k != "numbers_sent"}
        streams = [file["facts"]["streams"] for file in files if "streams" in facts]
        return Snapshot(
            state={name: _stacked(rows) for name, rows in state.items()},
            counters=Counters(**counters, bytes_sent=self._bytes_sent(files)),
            header=first["header"],
            opened=facts["opened"],
            converged=facts["converged"],
            conclusion=_conclusion(*facts["conclusion"]) if facts.get("conclusion") else None,
            fitted=_of_all([file["facts"].get("fitted") for file in files]),
            stage=Stage(**facts.get("stage", {}), arrays=arrays),
            terms=Stage(**facts.get("terms", {}), arrays=terms),
            streams=[pair[0] for pair in streams[:1]] + [pair[1] for pair in streams],
            copies=copies,
            inherited=whole[-1].lost < len(lost),
        )

    def _bytes_sent(self, files: list[dict[str, Any]]) -> Array:
        numbers = [file["facts"]["counters"]["numbers_sent"] for file in files]
        return np.rint(numbers * self._link_bytes).astype(np.int64)

    def _generation(self, counters: Counters) -> Generation:
        return Generation(len(self._lost), counters.iteration)

    @cached_property
    def _first_identities(self) -> dict[int, dict[str, Any]]:
        """The first release, which wrote no stage, held all counts in full."""
        return identities(self._problem, in_full=True)

    def _files(self) -> list[tuple[Path, Generation]]:
        matches = [(path, _NAME.fullmatch(path.name)) for path in self._folder.glob("agent*")]
        own = [(path, m) for path, m in matches if m and int(m[1]) in self._identities]
        return [(path, Generation(int(m[2] or 0), int(m[3]))) for path, m in own]

    def _path(self, agent: int, generation: Generation) -> Path:
        without = f"-without{generation.lost}" * bool(generation.lost)
        return self._folder / f"agent{agent}{without}-iteration{generation.iteration}.npz"

    def _remove(self, path: Path) -> None:
        with writing(path):
            path.unlink(missing_ok=True)

    def _read(self, agent: int, generation: Generation) -> dict[str, Any]:
        """A file's arrays and facts. Nothing, if it is missing, damaged or misnamed."""
        path = self._path(agent, generation)
        try:
            with path.open("rb") as file, np.load(file) as archive:
                if archive.zip.testzip() or "header" not in archive:
                    return {}
                facts, arrays = json.loads(archive["facts"].item()), dict(archive)
        except (OSError, EOFError, KeyError, ValueError, NotImplementedError, zipfile.BadZipFile):
            return {}
        if facts["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer version of dmsense-mpi. Upgrade.")
        written = len(facts.get("lost", ())), facts["counters"]["iteration"]
        if (owners(facts["identity"]), written) != ([agent], generation):
            return {}
        now = self._identities if "stage" in facts else self._first_identities
        require_unchanged(facts["identity"], now[agent])
        return arrays | {"facts": facts}


def whole_generations(readable: list[set[Generation]], topology: Topology) -> list[Generation]:
    """The generations that all agents have. Only a run that never finished its first has none."""
    whole, fullest = set.intersection(*readable), max(readable, key=len)
    if not whole and len(fullest) > 1:
        poorest = min(range(len(readable)), key=lambda agent: len(readable[agent] & fullest))
        flags = shlex.join(flags_without([topology.names[poorest]]))
        raise InputError(
            f"cannot resume: others have checkpoints up to iteration {max(fullest).iteration}, but "
            f"those of {topology.label(poorest)} are missing or damaged. Run it on the host that "
            f"has them, go on with {flags}, or start anew with --overwrite."
        )
    return sorted(whole)


def _edited(before: dict[str, str], now: dict[str, str]) -> list[Diagnostic]:
    """Only warnings, since mending the code must not cost the run."""
    return [
        Diagnostic(
            "code_changed",
            f"the file of {label} has changed since this run began, so its earlier iterations "
            "may come from other code. For a run that repeats, start anew.",
        )
        for label, digest in now.items()
        if before.get(label, digest) != digest
    ]


def _conclusion(status: Any, optimality: Any, warnings: list[Any]) -> Conclusion:
    return Conclusion(status, optimality, Diagnostic.all_in(warnings))


def _without_arrays(stage: Stage) -> dict[str, Any]:
    return {name: value for name, value in vars(stage).items() if name != "arrays"}


def _of_agent(counters: Counters | None, row: int, agents: int) -> list[Any] | None:
    if counters is None:
        return None
    return [*counters._replace(bytes_sent=np.broadcast_to(counters.bytes_sent, agents)[row])]


def _of_all(saved: list[Any]) -> Counters | None:
    sent = np.array([Counters(*each).bytes_sent for each in saved if each])
    return Counters(*saved[0])._replace(bytes_sent=sent) if saved[0] else None


def _stacked(rows: list[Array]) -> Any:
    """One array, unless the agents' parts differ in shape."""
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else rows
