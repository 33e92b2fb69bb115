"""Who competes with whom: each swept key tells a problem, a method, a setting or a seed."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from dmsense_mpi.errors import InputError, suggestion
from dmsense_mpi.results import result
from dmsense_mpi.settings import flattened
from dmsense_mpi.studies.runs import Run, distinct, keys_of, seeds_joined, short, swept_key

Labels = tuple[tuple[str, str], ...]
_METHOD, _FOLDER = "solver.method", "run"
# The rank, the loss and the ridge change what is solved, and the limits how far.
_TUNING = re.compile(
    r"solver\.(step_size|init|init_scale|init_iterations|options(\..+)?)"
    r"|network\.(rounds|gossip|target_rho)",
    re.IGNORECASE,
)


class Contestant(NamedTuple):
    """One method on one problem."""

    problem: Labels
    method: str
    settings: dict[Labels, list[Run]]  # the seeds of each
    unlike: str = ""  # the problem's first method, if its data or its network are not these


def contestants(
    runs: Sequence[Run], tune: Sequence[str] = (), methods: str | None = None
) -> list[Contestant]:
    """Problem by problem, in the order of the runs.

    `tune` names the tuned keys in place of the usual ones, and `methods` the key whose values
    are the methods.
    """
    runs = [replace(run, labels=_spelled_out(run.labels)) for run in seeds_joined(runs)]
    naming = _naming_keys(runs, methods)
    tuned = _tuned_keys(runs, tune, {"seed", _FOLDER, _METHOD, *naming.values()})
    found: dict[Labels, dict[tuple[str, str], dict[Labels, list[Run]]]] = {}
    for run in runs:
        labels = dict(run.labels)
        folder = labels.pop(_FOLDER)
        method = labels.pop(naming[folder], None) or _method_of(run)
        labels.pop("seed", None)
        setting = tuple((key, labels.pop(key)) for key in tuned if key in labels)
        entered = found.setdefault(tuple(labels.items()), {})
        entered.setdefault((method, folder), {}).setdefault(setting, []).append(run)

    entries = []
    for problem, entered in found.items():
        apart = _folders_differ(entered)
        entrants = Counter(method for method, _ in entered)
        firsts: dict[str, tuple[str, Run]] = {}  # of each folder
        for (method, folder), settings in entered.items():
            first, theirs = firsts.setdefault(folder, (method, own := _sample(settings)))
            by_case = naming[folder] == "case" and not methods
            entries.append(
                Contestant(
                    ((_FOLDER, folder), *problem) if apart else problem,
                    f"{method} ({folder})" if entrants[method] > 1 and not apart else method,
                    {setting: distinct(seeds) for setting, seeds in settings.items()},
                    first if by_case and _problem_of(own) != _problem_of(theirs) else "",
                )
            )
    return entries


def described(labels: Labels) -> str:
    """Keys and their values in a line."""
    keys = [key for key, _ in labels]
    return ", ".join(
        value if key in ("run", "case") else f"{short(key, keys)} = {value or 'default'}"
        for key, value in labels
    )


def _spelled_out(labels: dict[str, str]) -> dict[str, str]:
    """A section that is one value of the grid, such as {rounds: 2}, as the keys in it."""
    keys: dict[str, str] = {}
    for key, text in labels.items():
        section = None
        if text.startswith("{") and key not in ("case", _FOLDER):
            with suppress(ValueError):  # a pattern of files may begin so too
                section = flattened(json.loads(text), f"{key}.")
        keys |= {key: text} if section is None else {k: str(v) for k, v in section.items()}
    return {_METHOD if key.lower() == _METHOD else key: text for key, text in keys.items()}


def _naming_keys(runs: Sequence[Run], asked: str | None) -> dict[str, str]:
    """For each folder, the key that names its methods. Cases do if they differ in the method."""
    key = asked and swept_key(runs, asked)
    if asked and key in (None, "seed", _FOLDER):
        known = keys_of(runs, "seed", _FOLDER)
        raise InputError(f"--methods: '{asked}' cannot name them. {suggestion(asked, known)}")
    folders: dict[str, list[Run]] = {}
    for run in runs:
        folders.setdefault(run.labels[_FOLDER], []).append(run)
    naming = {}
    for folder, own in folders.items():
        swept = keys_of(own)
        by_case = "case" in swept and _METHOD not in swept and len({*map(_method_of, own)}) > 1
        naming[folder] = key if key and key in swept else "case" if by_case else _METHOD
    return naming


def _tuned_keys(runs: Sequence[Run], asked: Sequence[str], never: set[str]) -> list[str]:
    """A name stands for a key, for its last part, or for all keys of a section."""
    keys = keys_of(runs, *never)
    if not asked:
        return [key for key in keys if _TUNING.fullmatch(key)]
    tuned = set()
    for name in (name for name in asked if name != "none"):
        full = swept_key(runs, name)
        if not (named := {key for key in keys if key == full or key.startswith(f"{name}.")}):
            raise InputError(
                f"--tune: '{name}' is not swept, or is the method or the seed. "
                + suggestion(name, [*keys, "none"])
            )
        tuned |= named
    return [key for key in keys if key in tuned]


def _method_of(run: Run) -> str:
    return run.summary.get("method", "")


def _folders_differ(entered: dict[tuple[str, str], dict[Labels, list[Run]]]) -> bool:
    """Whether folders with the same labels hold different data or networks."""
    samples = {folder: _sample(own) for (_, folder), own in entered.items()}
    return len(samples) > 1 and len({*map(_problem_of, samples.values())}) > 1


def _sample(settings: dict[Labels, list[Run]]) -> Run:
    return next(iter(settings.values()))[0]


def _problem_of(run: Run) -> tuple[str, bytes]:
    network = replace(run.experiment.network, rounds="auto", gossip=None, target_rho=None)
    return repr((run.experiment.data, network)), run.copy_of(result.TOPOLOGY)
