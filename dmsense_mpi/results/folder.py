"""A results folder: what in it may be replaced, and writing it as an observer of the run."""

import itertools
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, Self

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, listed, reading
from dmsense_mpi.experiment.application import all_applications
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.experiment.truth import name_of
from dmsense_mpi.formats.writing import (
    LOCK,
    drafts_in,
    locked,
    make_folder,
    sync_folder,
    write_text,
    writing,
)
from dmsense_mpi.network.topology import Round
from dmsense_mpi.results import format1, result
from dmsense_mpi.results.membership import Membership, flags_without
from dmsense_mpi.results.observers import Record
from dmsense_mpi.results.result import write_answer
from dmsense_mpi.settings import FILE_KEYS, Experiment, Generated

_BEGUN = (result.METRICS, result.CONFIG, result.TOPOLOGY, result.ROUNDS, result.START)
_CHECKPOINTS = f"{result.CHECKPOINTS}/agent*-iteration*.npz*"
_JOURNALS = f"{result.CHECKPOINTS}/journal-agent*.npz*"


@dataclass
class Folder(Record):
    """With no `path`, a fresh folder under runs/ that is called after `name`."""

    path: Path | None = None
    name: str = "run"
    overwrite: bool = False
    _held: ExitStack = field(default_factory=ExitStack, init=False)
    _stale: dict[Path, int] = field(default_factory=dict, init=False)  # earlier results, by inode

    def flags(self) -> list[str]:
        """The options of `dmsense run` that stand for this folder."""
        flags = ["--out", str(self.path)] if self.path else []
        flags += ["--resume"] * self.resume + ["--overwrite"] * self.overwrite
        return flags + flags_without(self.without)

    def planned(self, plan: Plan) -> Plan:
        if self.resume and ((self.overwrite and not self.without) or self.path is None):
            raise InputError(
                "--resume needs the --out of the earlier run, and takes --overwrite only beside "
                "--without"
            )
        if self.path:
            with writing(self.path), locked(self.path) if _in_use(self.path) else nullcontext():
                self._require_replaceable(self.path)
            if self.resume and self.membership == Membership():
                self.membership = _membership_in(self.path)
        earlier = self._earlier()  # the checkpoints refuse a wrong guess of its gossip
        if earlier:
            from dmsense_mpi.experiment.planning import as_stored

            plan = as_stored(plan, earlier)
            plan = format1.with_gossip(plan, earlier.network.gossip)
            at_rest = self._summary().get("status") in ("converged", "stalled")
            experiment, notice = plan.application.resumed(earlier, at_rest)
            plan = plan.with_experiment(experiment)
            self.notices = [*self.notices, *[notice] * bool(notice)]
            if plan.experiment.solver.coarse is None:
                plan = plan.with_solver(coarse=earlier.solver.coarse)
        plan = self._for_its_members(plan)
        self._require_consent(plan)
        return plan

    def again(self, begun: Path | None = None) -> Self:
        """Until a run that overwrites has begun, the checkpoints there are an older one's."""
        path, overwrite = begun or self.path, self.overwrite and (self.resume or not begun)
        resume = bool(path) and (self.resume or not overwrite)
        return replace(self, path=path, resume=resume, overwrite=overwrite)

    def lose(self, names: Sequence[str]) -> None:
        """`on_failure: continue` allows the fit of the others to replace any earlier one."""
        super().lose(names)
        self.overwrite |= self.resume and bool(names)

    def open(self) -> Path:
        self.out = self.path or _fresh_folder(self.name)
        self._log = self.out / result.METRICS
        self.notices = [*self.notices, *self._held.enter_context(locked(self.out))]
        self._require_replaceable(self.out)  # another run may have come and gone meanwhile
        return self.out

    def close(self) -> None:
        self._held.close()

    def begin(self, plan: Plan, header: str, checkpoint: int | None) -> None:
        if self.resume:
            self._require_resumable(header, checkpoint, plan.experiment)
        self._require_spared(plan)
        if self.resume:
            self._stale = {path: path.stat().st_ino for path in _concluded(self.out)}
        else:
            clear(self.out)
        _cut_log(self._log, header, checkpoint or 0)
        self.membership.save(self.out / result.MEMBERS)
        self._write_config(plan)

    def log(self, rows: str, last: Mapping[str, float]) -> None:
        with writing(self._log), self._log.open("a", encoding="utf-8") as file:
            file.write(rows)

    def sync(self) -> None:
        with writing(self._log), self._log.open("a") as file:
            os.fsync(file.fileno())

    def end(self, outcome: result.Outcome) -> None:
        stale = (p for p, inode in self._stale.items() if p.exists() and p.stat().st_ino == inode)
        _write(self.out, outcome, stale)  # which is not what an agent has written anew

    def metrics(self) -> dict[str, Array]:
        return result.read_columns(self._log)

    def first_row(self) -> dict[str, float]:
        with suppress(OSError, ValueError), self._log.open(encoding="utf-8") as log:
            names, cells = (log.readline().rstrip().split(",") for _ in range(2))
            return dict(zip(names, map(float, cells), strict=True))
        return {}

    def _require_replaceable(self, path: Path) -> None:
        with writing(path):
            taken = [name for name in (*_outcomes(), *_BEGUN) if any(path.glob(name))]
            holds_a_run = _holds_a_run(path)
        if taken and not holds_a_run:
            raise InputError(
                f"{path} holds a {taken[0]} that no run wrote, and results would replace it. "
                "Choose another --out."
            )
        if holds_a_run and not (self.resume or self.overwrite):
            raise InputError(
                f"{path} already holds a run. Choose another --out, continue with --resume, "
                "or replace the results with --overwrite."
            )

    def _require_consent(self, plan: Plan) -> None:
        """A converged fit of all the data is worth more than one of fewer."""
        if not (self.resume and self.without and self.path) or self.overwrite:
            return
        summary = self._summary()
        newly_lost = {*plan.lost} - {*summary.get("lost_agents", ())}
        if summary.get("status") == "converged" and newly_lost:
            raise InputError(
                f"{self.path} holds a converged run, which a fit without {listed(self.without)} "
                "would replace. Pass --overwrite too, or resume a copy of the folder."
            )

    def _require_spared(self, plan: Plan) -> None:
        """Users may have files of their own by the names that only some runs write."""
        data = plan.experiment.data
        names = (
            result.LISTED if data.predict or {*plan.application.files} & {*result.LISTED} else ()
        )
        for path in (self.out / name for name in names):
            asked = path.resolve() == (plan.folder / str(data.predict)).resolve()
            if asked or (path.exists() and not _holds_a_run(self.out)):
                raise InputError(f"results would replace {path}. Choose another --out.")

    def _summary(self) -> dict[str, Any]:
        with suppress(InputError):
            return result.read_summary(self.path) if self.path else {}
        return {}

    def _earlier(self) -> Experiment | None:
        """The experiment of the run to resume, if that can be read."""
        if not (self.resume and self.path and (self.path / result.CONFIG).exists()):
            return None
        from dmsense_mpi.experiment.schema import read_experiment

        with suppress(InputError):
            return read_experiment(self.path / result.CONFIG, {})
        return None

    def _require_resumable(self, header: str, checkpoint: int | None, now: Experiment) -> None:
        if checkpoint is None and (self.out / result.SUMMARY).exists():
            raise InputError(
                f"cannot resume: {self.out} holds results, but no checkpoint that is whole for all "
                "agents. Start anew with --overwrite, or with another --out."
            )
        if checkpoint is not None and self._log.exists():
            _require_whole_log(self._log, header, checkpoint, (self._earlier() or now).log.every)
        elif checkpoint:
            missing = f"{self._log} is missing, so the log begins at the checkpoint."
            self.notices = [*self.notices, missing]
        if (checkpoint or 0) > (limit := now.solver.iterations or 0):
            raise InputError(
                f"cannot resume: the checkpoint is at iteration {checkpoint}, past "
                f"solver.iterations = {limit}. Raise that."
            )

    def _write_config(self, plan: Plan) -> None:
        """The experiment in a form that repeats the run from inside the results folder."""
        from dmsense_mpi.formats.yaml_files import format_yaml  # which only the leader needs

        config = asdict(plan.experiment)
        data, network = config["data"], config["network"]
        named = name_of(plan.experiment.data.truth) or plan.experiment.data.pooled_truth
        truth = {} if named else data["truth"] or {}
        paths = [(data, key) for key in FILE_KEYS]
        for section, key in *paths, *((truth, key) for key in truth):
            if isinstance(section[key], str):
                section[key] = str(plan.folder / section[key])
            elif isinstance(section[key], dict):
                section[key] = {
                    name: str(plan.folder / each) for name, each in section[key].items()
                }
        owners = {"method": config["solver"], "operator": data, "attack": network["faults"]}
        for key, section in owners.items():
            if (code := plan.code.get(key)) and code.file:
                section[key] = f"{code.place}:{code.name}"
        if plan.given is not None:
            config["solver"]["init"] = result.START
            write_answer(self.out / result.START, plan.given)
        elif isinstance(plan.earlier, Path):
            config["solver"]["init"] = str(plan.earlier)
        topology, copies = plan.founding, dict[str, Round]()
        if isinstance(network["sequence"], list):
            make_folder(self.out / result.ROUNDS)
            copies = {f"{result.ROUNDS}/{n}.yaml": each for n, each in enumerate(topology.sequence)}
            network["sequence"] = list(copies)
        if not isinstance(plan.experiment.network.topology, Generated):
            network["topology"], copies[result.TOPOLOGY] = result.TOPOLOGY, topology
        for name, links in copies.items():
            write_text(self.out / name, format_yaml(links.document(topology.names), compact=True))
        write_text(self.out / result.CONFIG, format_yaml(config))


def write_site(folder: Path, outcome: result.Outcome | None) -> None:
    """An agent's own answers, in place of those of any earlier run."""
    stale = [path for name in result.OF_A_SITE if (path := folder / name).exists()]
    if outcome:
        make_folder(folder)
        _write(folder, outcome, stale)
    elif (folder / result.SUMMARY).exists():
        with writing(folder):
            for path in stale:
                path.unlink()


def _write(folder: Path, outcome: result.Outcome, stale: Iterable[Path]) -> None:
    """The `stale` files stay until all the new ones are whole."""
    with drafts_in(folder) as drafts:
        try:
            for name, table in outcome.tables.items():
                write_answer(drafts / name, table)
            write_text(drafts / result.SUMMARY, json.dumps(outcome.summary, indent=2) + "\n")
        except InputError as error:
            raise InputError(str(error).replace(str(drafts), str(folder))) from None
        with writing(folder):
            for path in stale:
                path.unlink()
            for name in *outcome.tables, result.SUMMARY:
                (drafts / name).replace(folder / name)
    sync_folder(folder)


def clear(out: Path) -> None:
    """Remove what an earlier run concluded, and its checkpoints. Files that are no run's stay."""
    with writing(out):
        progress = (_CHECKPOINTS, _JOURNALS, result.MEMBERS)
        for path in *_concluded(out), *(path for each in progress for path in out.glob(each)):
            path.unlink()
    sync_folder(out)


def _concluded(out: Path) -> list[Path]:
    """The files of an earlier run's results, with any plot of them."""
    own = []
    with suppress(InputError):
        own = result.files_listed(result.read_summary(out))
    patterns = *_outcomes(), *own, *[result.PLOT] * _holds_a_run(out)
    return [*dict.fromkeys(path for pattern in patterns for path in out.glob(pattern))]


def _outcomes() -> list[str]:
    """The summary comes first: once it is gone, the folder no longer claims a finished run."""
    answers = [name for application in all_applications() for name in application.files]
    answers = [name for name in answers if name not in result.LISTED]
    answers += [f"{result.SITE.format('*')}/{name}" for name in result.OF_A_SITE]
    return [result.SUMMARY, result.ESTIMATE, result.FACTORS, result.RESAMPLES, *answers]


def _membership_in(folder: Path) -> Membership:
    if (folder / result.MEMBERS).exists():
        return Membership.load(folder / result.MEMBERS)
    with suppress(InputError):
        return Membership(measurements=format1.measurements_in(result.read_summary(folder)))
    return Membership()


def _in_use(folder: Path) -> bool:
    """Whether a run is writing here, or died while it was."""
    return (folder / LOCK).exists()


def _holds_a_run(folder: Path) -> bool:
    """Going by the log, which a run starts before any other file, or by its checkpoints."""
    with suppress(FileNotFoundError), (folder / result.METRICS).open("rb") as log:
        if b"iteration,gossip_rounds,".startswith(log.read(24)):
            return True
    return any(folder.glob(_CHECKPOINTS))


def _fresh_folder(name: str) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    make_folder(Path("runs"))
    with writing("runs"):
        while True:
            with suppress(FileExistsError):
                (path := next(paths)).mkdir()
                sync_folder(path.parent)
                return path


def _require_whole_log(path: Path, header: str, checkpoint: int, every: int) -> None:
    """The log reached the disk before the checkpoint did, with a row `every` so many iterations."""
    with reading(path, "a log"), path.open("rb") as file:
        found = file.readline()
        if found.endswith(b"\n") and found.rstrip() != header.encode().rstrip():
            raise InputError(
                "cannot resume: it has other columns. Keep solver.rank, data.truth, log.theory and "
                "the method's log_columns as they were."
            )
        last, gap = -1, 0
        for iteration, _ in _whole_rows(file, header):
            last, gap = iteration, iteration - last
        # A resume that has logged nothing yet may have lowered log.every.
        if checkpoint and (last < 0 or checkpoint - last > max(every, gap)):
            raise InputError(
                f"cannot resume: it is truncated or damaged "
                f"{f'after iteration {last}' if last >= 0 else 'from its start'}, but the "
                f"checkpoint is at iteration {checkpoint}. Copy it again, or remove it to go on "
                "without the earlier rows."
            )


def _cut_log(path: Path, header: str, checkpoint: int) -> None:
    """Begin the log, keeping the rows before the checkpoint."""
    with writing(path), path.open("a+b") as file:
        file.seek(0)
        kept = len(file.readline()) if checkpoint else 0
        for iteration, size in _whole_rows(file, header) if kept else ():
            if iteration >= checkpoint:
                break
            kept += size
        file.truncate(kept)
        if not kept:
            file.write(header.encode())


def _whole_rows(file: BinaryIO, header: str) -> Iterator[tuple[int, int]]:
    """Each row's iteration and bytes, up to the first that is damaged."""
    commas = header.count(",")
    for row in file:
        first = row.partition(b",")[0]
        whole = row.endswith(b"\n") and row.count(b",") == commas and b"\0" not in row
        if not (whole and first.isdigit()):
            return
        yield int(first), len(row)
