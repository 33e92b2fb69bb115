"""Checkpoints: one .npz file for each agent and generation, written by that agent alone.

A file holds `facts` as JSON, and that agent's row of each array. The descents that have finished
since the last save go into a file of the journal, which later checkpoints only name. Among the
facts is the run's identity, so that a checkpoint is never taken up by another run.
"""

import hashlib
import json
import re
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dmsense_mpi.arrays import Array, builtin, copies
from dmsense_mpi.engine.journal import Entry, Origin, Position
from dmsense_mpi.engine.setup import Holding
from dmsense_mpi.errors import Diagnostic, InputError
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.formats.writing import replacing, writing
from dmsense_mpi.methods.strategies import Choices, Verdict
from dmsense_mpi.network.topology import Round, Topology
from dmsense_mpi.results import format1
from dmsense_mpi.results.facts import Counters
from dmsense_mpi.results.membership import typed_without
from dmsense_mpi.results.result import CHECKPOINTS, MEMBERS
from dmsense_mpi.settings import FREE_ON_RESUME, flattened

FORMAT = 2
_NAME = re.compile(r"agent(\d+)(?:-without(\d+))?-iteration(\d+)\.npz(\.partial)?")
_JOURNAL = re.compile(r"journal-agent(\d+)-\w+\.npz(\.partial)?")
_KEPT = 2  # whole generations, so that a damaged one can fall back to the one before

File = dict[str, Any]  # its arrays, and its "facts"

_OWNER = re.compile(r"the data of agent (\d+)")  # a key of the identity


class Generation(NamedTuple):
    """Of the files that belong together. A later one is greater."""

    lost: int  # how many agents were
    iteration: int


class Newest(NamedTuple):
    """What the leader needs to know of the generation that a process will go back to."""

    iteration: int  # at which the log ends
    lost: dict[str, int]  # each agent that was out by then, and from which iteration
    bytes_sent: int  # by the agents of that process
    edited: list[Diagnostic]  # warnings of the user's code that has changed since the run began


class Snapshot(NamedTuple):
    """With the journal, all that is needed to continue bit for bit."""

    counters: Counters
    origin: Origin  # of the strategy that is being followed
    choices: Choices
    verdict: Verdict | None  # once the fit has ended
    fitted: Counters | None  # as they were then, if a sequel has begun since

    # The descent that is under way, or else the last one.
    signature: Array | None
    best: Array | None  # as `Descent.best`
    patience: int | None  # what is left of it
    state: dict[str, Array]  # the method's, each with the k agents on its first axis
    streams: Array | None  # as in a `Position`
    header: Array  # the open ballot
    opened: int  # the round at which that opened
    copies: dict[str, list[Array]]  # `Links.saved`

    # These are only read.
    journal: Sequence[Entry] | None = ()  # None if it is damaged
    after_a_loss: bool = False  # whether agents have been lost since it was written


class Checkpoints:
    """The checkpoint files of the agents in this process."""

    def __init__(self, out: Path, plan: Plan, holding: Holding | None) -> None:
        self._folder, self._plan, self._holding = out / CHECKPOINTS, plan, holding
        self._identities = identities(holding) if holding else {}
        self._digests = plan.digests  # as the run first began
        self._lost: dict[str, int] = {}
        self._pending: list[Counters] = []  # written here, but perhaps not yet by all agents
        self._whole: list[Generation] = []
        self._unwritten: list[Entry] = []
        self._journal: dict[int, list[str]] = {agent: [] for agent in self._identities}
        self._named: dict[Generation, set[str]] = {}  # the journal's files that each one needs
        self.damaged: list[str] = []  # the files that have been passed over

    def record(self, entry: Entry) -> None:
        """Add to the journal. It reaches the disk with the next checkpoint."""
        self._unwritten.append(entry)

    def begin_journal(self) -> None:
        """For a strategy that begins at a new origin."""
        self._unwritten, self._journal = [], {agent: [] for agent in self._identities}

    def save(self, snapshot: Snapshot) -> None:
        generation, (facts, stacks) = self._generation(snapshot.counters), _packed(snapshot)
        facts |= {"format": FORMAT, "code": self._digests, "lost": self._lost}
        for row, (agent, identity) in enumerate(self._identities.items()):
            if self._unwritten:
                self._journal[agent].append(self._write_entries(agent, row))
            own = facts | {"identity": identity, "journal": self._journal[agent]}
            _write(self._path(agent, generation), own, {k: v[row] for k, v in stacks.items()})
        self._unwritten = []
        self._named[generation] = {name for names in self._journal.values() for name in names}
        self._pending.append(snapshot.counters)

    def ballot_closed(self, whole_up_to: int) -> None:
        """Every agent has voted since this round, so each has written all that was due by then."""
        while self._pending and self._pending[0].gossip_rounds <= whole_up_to:
            self._whole.append(self._generation(self._pending.pop(0)))
        while len(self._whole) > _KEPT:
            oldest = self._whole.pop(0)
            unneeded = self._named.pop(oldest, set()).difference(*self._named.values())
            for agent in self._identities:
                _remove(self._path(agent, oldest))
            for name in unneeded:
                _remove(self._folder / name)

    def readable(self) -> list[set[Generation]]:
        """For each agent here, its undamaged generations. A changed run is refused."""
        found = {generation for _, generation in self._files()}
        sound = {a: {each for each in found if self._read(a, each)} for a in self._identities}
        others = (self._path(a, each) for a in sound for each in sorted(found - sound[a]))
        self.damaged = [path.name for path in others if path.exists()]
        for agent, generations in sound.items():
            if generations and max(generations).lost > len(self._plan.lost):
                lost = self._read(agent, max(generations))["facts"]["lost"]
                raise InputError(
                    f"cannot resume: the run had lost agents, and {MEMBERS} is not there to say "
                    f"so. Add {typed_without(lost)}."
                )
        return list(sound.values())

    def newest(self, whole: Sequence[Generation]) -> list[Newest]:
        """Nothing, in a process with no agents."""
        if not (whole and self._holding):
            return []
        files = [self._read(agent, whole[-1]) for agent in self._identities]
        facts, rows = files[0]["facts"], len(files[0]["state.factor"])
        if rows != (needed := self._holding.problem.dimension):
            raise InputError(
                f"cannot resume: the checkpoints have {rows:,} rows, but the data that remain have "
                f"{needed:,}, and {MEMBERS} is not there to match them. "
                "Start anew with --overwrite."
            )
        names = (name for file in files for name in file["facts"]["journal"])
        self.damaged += [name for name in names if not _load(self._folder / name)]
        iteration = (facts["fitted"] or facts["counters"])["iteration"]
        sent, now = int(sum(file["counters.bytes_sent"] for file in files)), self._digests
        if now and facts["code"]:
            self._digests = facts["code"]
        return [Newest(iteration, facts["lost"], sent, _edited(self._digests, now))]

    def go_back(self, whole: Sequence[Generation], lost: dict[str, int]) -> Snapshot | None:
        """The newest of these generations. All others go, so that none mixes with new ones."""
        self._whole, self._lost, files = list(whole), lost, []
        for generation in whole:
            files = [self._read(agent, generation) for agent in self._identities]
            self._named[generation] = {name for file in files for name in file["facts"]["journal"]}
        for path, generation in self._files():
            if generation not in whole:
                _remove(path)
        needed = set[str]().union(*self._named.values())
        for path in self._folder.glob("journal-*"):
            own = (found := _JOURNAL.fullmatch(path.name)) and int(found[1]) in self._identities
            if own and path.name not in needed:
                _remove(path)
        if not whole:
            return None
        pairs = zip(self._identities, files, strict=True)
        self._journal = {agent: file["facts"]["journal"] for agent, file in pairs}
        snapshot = _unpacked(files[0]["facts"], _stacks_in(files))
        return snapshot._replace(journal=self._entries(), after_a_loss=whole[-1].lost < len(lost))

    def _write_entries(self, agent: int, row: int) -> str:
        """The file is named after its content, so it never replaces one that is still needed."""
        facts = [(each.at_rest, each.step_size, each.position.rounds) for each in self._unwritten]
        arrays, digest = {}, hashlib.sha256(repr(facts).encode())
        for n, entry in enumerate(self._unwritten):
            stacks: dict[str, Any] = {
                "signature": entry.signature,
                "factors": entry.factors,
                "streams": entry.position.streams,
            } | {f"state.{name}": stack for name, stack in entry.state.items()}
            for key, stack in stacks.items():
                arrays[f"{n}.{key}"] = stack[row]
                digest.update(np.ascontiguousarray(stack[row]).data)
        name = f"journal-agent{agent}-{digest.hexdigest()[:16]}.npz"
        _write(self._folder / name, facts, arrays)
        return name

    def _entries(self) -> list[Entry] | None:
        entries = []
        for names in zip(*self._journal.values(), strict=True):
            if not all(files := [_load(self._folder / name) for name in names]):
                return None
            stacks = _stacks_in(files)
            for n, (at_rest, step_size, rounds) in enumerate(files[0]["facts"]):
                position = Position(rounds, stacks[f"{n}.streams"])
                signature, factors = stacks[f"{n}.signature"], stacks[f"{n}.factors"]
                state = _under(f"{n}.state.", stacks)
                entries.append(Entry(signature, factors, at_rest, step_size, position, state))
        return entries

    def _generation(self, counters: Counters) -> Generation:
        return Generation(len(self._lost), counters.iteration)

    def _files(self) -> list[tuple[Path, Generation]]:
        matches = [(path, _NAME.fullmatch(path.name)) for path in self._folder.glob("agent*")]
        own = [(path, m) for path, m in matches if m and int(m[1]) in self._identities]
        return [(path, Generation(int(m[2] or 0), int(m[3]))) for path, m in own]

    def _path(self, agent: int, generation: Generation) -> Path:
        without = f"-without{generation.lost}" * bool(generation.lost)
        return self._folder / f"agent{agent}{without}-iteration{generation.iteration}.npz"

    def _read(self, agent: int, generation: Generation) -> File:
        """Nothing, if the file is missing, damaged or misnamed."""
        file = _load(path := self._path(agent, generation))
        if "header" not in file or not self._holding:
            return {}
        if file["facts"]["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer version of dmsense-mpi. Upgrade.")
        if file["facts"]["format"] < FORMAT:
            site = self._holding.sites[[*self._identities].index(agent)]
            problem = self._holding.problem
            file = format1.checkpoint(
                file, self._plan, site, problem.constrained, problem.dimension
            )
        facts = file["facts"]
        written = len(facts["lost"]), facts["counters"]["iteration"]
        if (owners(facts["identity"]), written) != ([agent], generation):
            return {}
        require_unchanged(facts["identity"], self._identities[agent])
        return file


def _packed(snapshot: Snapshot) -> tuple[dict[str, Any], dict[str, Any]]:
    """The facts that all agents have in common, and arrays with a row for each agent."""
    origin, verdict, agents = snapshot.origin, snapshot.verdict, len(snapshot.state["factor"])
    facts: dict[str, Any] = {
        "origin": origin.position.rounds,
        "verdict": verdict and verdict[1:],
        "patience": snapshot.patience,
        "opened": snapshot.opened,
    }
    stacks = {
        "origin.streams": origin.position.streams,
        "origin.inherited": origin.inherited,
        "verdict.factors": verdict and verdict.factors,
        "signature": snapshot.signature,
        "best": snapshot.best,
        "streams": snapshot.streams,
        "header": copies(snapshot.header, agents),
        **{f"state.{name}": stack for name, stack in snapshot.state.items()},
        **{f"copies.{name}": stack for name, stack in snapshot.copies.items()},
    }
    for key, counters in ("counters", snapshot.counters), ("fitted", snapshot.fitted):
        facts[key] = counters and counters._replace(bytes_sent=0)._asdict()
        stacks[f"{key}.bytes_sent"] = counters and np.broadcast_to(counters.bytes_sent, agents)
    for key, choices in ("choices", snapshot.choices), ("origin.choices", origin.choices):
        facts[key] = vars(choices) | {"violation_scales": None}
        stacks[f"{key}.violation_scales"] = choices.violation_scales
    return facts, {name: stack for name, stack in stacks.items() if stack is not None}


def _unpacked(facts: dict[str, Any], stacks: dict[str, Any]) -> Snapshot:
    def counters(key: str) -> Any:
        return facts[key] and Counters(**facts[key] | {"bytes_sent": stacks[f"{key}.bytes_sent"]})

    def choices(key: str) -> Choices:
        scales = stacks.get(f"{key}.violation_scales")
        return Choices(**facts[key] | {"violation_scales": None if scales is None else [*scales]})

    position, verdict = Position(facts["origin"], stacks.get("origin.streams")), None
    if facts["verdict"]:
        status, optimality, warnings = facts["verdict"]
        warnings = [Diagnostic(*each) for each in warnings]
        verdict = Verdict(stacks["verdict.factors"], status, optimality, warnings)
    return Snapshot(
        counters=counters("counters"),
        origin=Origin(position, choices("origin.choices"), stacks.get("origin.inherited")),
        choices=choices("choices"),
        verdict=verdict,
        fitted=counters("fitted"),
        signature=stacks.get("signature"),
        best=stacks.get("best"),
        patience=facts["patience"],
        state=_under("state.", stacks),
        streams=stacks.get("streams"),
        header=stacks["header"][0],
        opened=facts["opened"],
        copies=_under("copies.", stacks),
    )


def _under(prefix: str, stacks: dict[str, Any]) -> dict[str, Any]:
    return {k.removeprefix(prefix): v for k, v in stacks.items() if k.startswith(prefix)}


def _stacks_in(files: list[File]) -> dict[str, Any]:
    return {key: _stacked([file[key] for file in files]) for key in files[0] if key != "facts"}


def _write(path: Path, facts: Any, arrays: dict[str, Any]) -> None:
    with replacing(path) as file:
        np.savez(file, facts=json.dumps(builtin(facts)), **arrays)


def _load(path: Path) -> File:
    """Nothing, if the file is missing or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            if archive.zip.testzip():
                return {}
            return dict(archive) | {"facts": json.loads(archive["facts"].item())}
    except (OSError, EOFError, KeyError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return {}


def _remove(path: Path) -> None:
    with writing(path):
        path.unlink(missing_ok=True)


def whole_generations(readable: list[set[Generation]], topology: Topology) -> list[Generation]:
    """The generations that all agents have. Only a run that never finished its first has none."""
    whole, fullest = set.intersection(*readable), max(readable, key=len)
    if not whole and len(fullest) > 1:
        poorest = min(range(len(readable)), key=lambda agent: len(readable[agent] & fullest))
        flags = typed_without([topology.names[poorest]])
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


def _stacked(rows: list[Array]) -> Any:
    """One array, unless the agents' parts differ in shape."""
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else rows


def identities(holding: Holding) -> dict[int, dict[str, Any]]:
    """That of each agent held here, by its number."""
    plan, settings, found = holding.plan, _settings(holding.plan), {}
    for agent, (number, share, _) in zip(holding.agents, holding.sites, strict=True):
        # Synthetic values follow from the settings, but each processor rounds them its own way.
        synthetic, label = plan.experiment.data.synthetic, plan.topology.label(agent)
        data = f"{np.linalg.norm(share.y):.6g}" if synthetic else share.fingerprint()
        marks = _digest(np.flatnonzero(share.binding))
        found[number] = settings | {
            f"the data of {label}": data,
            f"the exact marks of {label}": marks,
        }
    return found


def owners(identity: dict[str, Any]) -> list[int]:
    """The number of the agent whose identity this is."""
    return [int(found[1]) for key in identity if (found := _OWNER.match(key))]


def require_unchanged(before: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse to resume another run. Keys that only a later version knows are not compared."""
    changes = [
        f"{key} changed" if key.startswith("the ") else f"{key} was {old} and is now {now[key]}"
        for key, old in before.items()
        if key in now and (now[key] or None) != (old or None)
    ]
    if changes:
        raise InputError(
            f"cannot resume: {'; '.join(changes)}. Undo that, or start anew with another --out."
        )


def _settings(plan: Plan) -> dict[str, Any]:
    """All that decides the iterates, but the data."""
    experiment, topology = plan.experiment, plan.founding
    settings, coding = flattened(asdict(experiment)), experiment.network.compression
    faults = experiment.network.faults
    kept = {key: value for key, value in settings.items() if not _is_free(key)}
    for field in fields(options) if is_dataclass(options := plan.method.Options) else ():
        kept[f"solver.options.{field.name}"] = experiment.solver.options.get(field.name, "unset")
    if "operator" not in plan.code:  # data in memory are known by their fingerprints alone
        del kept["data.operator"]
    for name, value in plan.application.identity().items():
        kept[name] = _digest(np.array(json.dumps(value, sort_keys=True)))
    return kept | {
        "the start": experiment.solver.init if plan.given is None else _digest(plan.given),
        "the topology": _digest(*(array for each in topology.rounds for array in _numbers(each))),
        "the links' own latency or bandwidth": topology.speeds
        and _digest(np.array(json.dumps(topology.speeds, sort_keys=True))),
        "network.compression": coding and {k: v for k, v in asdict(coding).items() if v},
        "network.faults": faults and asdict(faults),
    }


def _numbers(round_: Round) -> list[Array]:
    """The fastest weights follow from the links, but each processor rounds them its own way."""
    links = round_.links.astype("<i8")
    if round_.rule == "fastest":
        return [links]
    return [links, round_.weights, *([] if round_.shares is None else [round_.shares])]


def _digest(*arrays: Array) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def _is_free(key: str) -> bool:
    return any(f"{key}.".startswith(f"{free}.") for free in FREE_ON_RESUME)
