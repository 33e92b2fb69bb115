"""Checkpoints: one .npz file for each agent and generation, written by that agent alone."""

import hashlib
import json
import re
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.experiment.schema import flattened
from dmsense_mpi.formats.writing import replacing, writing
from dmsense_mpi.methods.stage import Stage
from dmsense_mpi.network.topology import Topology
from dmsense_mpi.results.facts import Counters
from dmsense_mpi.results.result import CHECKPOINTS

FORMAT = 1
_NAME = re.compile(r"agent(\d+)-iteration(\d+)\.npz(\.partial)?")
_KEPT = 2  # whole generations, so that a damaged one can fall back to the one before
# Keys that a resumed run may change. Files may move: their contents are compared instead.
_FREE_KEYS = re.compile(
    r"(solver\.iterations|log|checkpoint|timeout"
    r"|data\.files|data\.truth|network\.topology|solver\.init)(\..*)?"
)


class Snapshot(NamedTuple):
    """All that is needed to continue bit for bit."""

    state: dict[str, Array]  # the method's, each with the k agents on its first axis
    counters: Counters
    header: Array  # the ballot under way
    opened: int  # the round at which that opened
    converged: bool
    stage: Stage


class Checkpoints:
    """The checkpoint files of the agents in this process."""

    def __init__(
        self, out: Path, plan: Plan, agents: Sequence[int], fingerprints: Sequence[str]
    ) -> None:
        self._folder = out / CHECKPOINTS
        self._link_bytes = 8 * np.maximum(plan.topology.degrees, 1)  # of a number on all its links
        settings = _settings(plan)
        self._identities = {
            agent: settings | {f"the data of {plan.topology.label(agent)}": fingerprint}
            for agent, fingerprint in zip(agents, fingerprints, strict=True)
        }
        self._pending: list[Counters] = []  # written here, but perhaps not yet by all agents
        self._whole: list[int] = []

    def save(self, snapshot: Snapshot) -> None:
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        for row, (agent, identity) in enumerate(self._identities.items()):
            counters = snapshot.counters._asdict()
            sent = np.broadcast_to(counters.pop("bytes_sent"), len(self._identities))[row]
            facts = {
                "format": FORMAT,
                "identity": identity,
                "counters": counters | {"numbers_sent": sent / self._link_bytes[agent]},
                "stage": {"settings": snapshot.stage.settings, "notes": snapshot.stage.notes},
                "opened": snapshot.opened,
                "converged": snapshot.converged,
            }
            arrays: dict[str, Any] = {f"state.{k}": v[row] for k, v in snapshot.state.items()}
            arrays |= {f"stage.{k}": v[row] for k, v in snapshot.stage.arrays.items()}
            with replacing(self._path(agent, snapshot.counters.iteration), durable=True) as file:
                np.savez(file, facts=json.dumps(facts), header=snapshot.header, **arrays)
        self._pending.append(snapshot.counters)

    def ballot_closed(self, whole_up_to: int) -> None:
        """Every agent has voted since this round, so each has written all that was due by then."""
        while self._pending and self._pending[0].gossip_rounds <= whole_up_to:
            self._whole.append(self._pending.pop(0).iteration)
        while len(self._whole) > _KEPT:
            oldest = self._whole.pop(0)
            for agent in self._identities:
                self._remove(self._path(agent, oldest))

    def readable(self) -> list[set[int]]:
        """For each agent here, its undamaged generations. A changed run is refused."""
        iterations = {iteration for _, iteration in self._files()}
        return [{i for i in iterations if self._read(agent, i)} for agent in self._identities]

    def load(self, iteration: int) -> Snapshot:
        """A generation that is readable for all agents here."""
        parts = [cast(Snapshot, self._read(agent, iteration)) for agent in self._identities]
        first = parts[0]
        state = {key: np.stack([part.state[key] for part in parts]) for key in first.state}
        arrays = {k: [part.stage.arrays[k][0] for part in parts] for k in first.stage.arrays}
        sent = np.array([part.counters.bytes_sent for part in parts])
        counters, stage = (
            first.counters._replace(bytes_sent=sent),
            replace(first.stage, arrays=arrays),
        )
        return first._replace(state=state, counters=counters, stage=stage)

    def keep_only(self, iterations: Sequence[int]) -> None:
        """Remove every other generation, so that none from an earlier job mixes with new ones."""
        for path, iteration in self._files():
            if iteration not in iterations:
                self._remove(path)
        self._whole = list(iterations)

    def _files(self) -> list[tuple[Path, int]]:
        matches = [(path, _NAME.fullmatch(path.name)) for path in self._folder.glob("agent*")]
        return [(path, int(m[2])) for path, m in matches if m and int(m[1]) in self._identities]

    def _path(self, agent: int, iteration: int) -> Path:
        return self._folder / f"agent{agent}-iteration{iteration}.npz"

    def _remove(self, path: Path) -> None:
        with writing(path):
            path.unlink(missing_ok=True)

    def _read(self, agent: int, iteration: int) -> Snapshot | None:
        """None for a missing file, or one whose checksums fail."""
        path = self._path(agent, iteration)
        try:
            with path.open("rb") as file, np.load(file) as archive:
                if archive.zip.testzip():
                    return None
                facts, header = json.loads(archive["facts"].item()), archive["header"]
                state, arrays = (
                    {
                        key.removeprefix(part): archive[key]
                        for key in archive
                        if key.startswith(part)
                    }
                    for part in ("state.", "stage.")
                )
        except (OSError, EOFError, KeyError, ValueError, NotImplementedError, zipfile.BadZipFile):
            return None
        if facts["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer version of dmsense-mpi. Upgrade.")
        _require_unchanged(facts["identity"], self._identities[agent])
        sent = round(facts["counters"].pop("numbers_sent") * self._link_bytes[agent])
        counters = Counters(**facts["counters"], bytes_sent=sent)
        stage = Stage(**facts.get("stage", {}), arrays={k: [v] for k, v in arrays.items()})
        return Snapshot(state, counters, header, facts["opened"], facts["converged"], stage)


def whole_generations(readable: list[set[int]], topology: Topology) -> list[int]:
    """The generations that all agents have. Only a run that never finished its first has none."""
    whole, fullest = set.intersection(*readable), max(readable, key=len)
    if not whole and len(fullest) > 1:
        poorest = min(range(len(readable)), key=lambda agent: len(readable[agent] & fullest))
        raise InputError(
            f"cannot resume: others have checkpoints up to iteration {max(fullest)}, but those of "
            f"{topology.label(poorest)} are missing or damaged. Run it on the host that has them, "
            "or start anew with --overwrite."
        )
    return sorted(whole)


def _require_unchanged(before: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse to resume another run. Keys that only a later version knows are not compared."""
    changes = [
        f"{key} changed" if key.startswith("the ") else f"{key} was {old} and is now {now[key]}"
        for key, old in before.items()
        if key in now and now[key] != old
    ]
    if changes:
        raise InputError(
            f"cannot resume: {'; '.join(changes)}. Undo that, or start anew with another --out."
        )


def _settings(plan: Plan) -> dict[str, Any]:
    """All that decides the iterates, but the data."""
    experiment, topology = plan.experiment, plan.topology
    settings = flattened(asdict(experiment))
    kept = {key: value for key, value in settings.items() if not _FREE_KEYS.fullmatch(key)}
    if "operator" not in plan.code:  # data in memory are known by their fingerprints alone
        del kept["data.operator"]
    return kept | {
        "the start": experiment.solver.init if plan.given is None else _digest(plan.given),
        "the topology": _digest(topology.links.astype("<i8"), topology.weights),
    }


def _digest(*arrays: Array) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
