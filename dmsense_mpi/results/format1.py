"""The upgrade of what format 1 stored, on loading.

`experiment/format1.py` has that of a stored experiment. No other module knows the format.

Format 1 saved each search as the notes of a state machine, which a replay cannot follow. So only a
fit's first descent goes on where it was. A later one gets a signature that no descent has, and its
search starts afresh with the best fit so far. So does a descent with a `base`, whose gradient came
from a rounded copy of the data. A finished fit stays finished.

Keys came one by one, so the earliest files lack some.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dmsense_mpi.settings import GossipName, Network, flattened

if TYPE_CHECKING:  # a result loads without the methods
    from dmsense_mpi.experiment.application import Site
    from dmsense_mpi.experiment.plan import Plan

_NO_DESCENT = np.full(1, -1.0)
# A run had the default of every key of the network that its checkpoint does not list.
_UNSET = flattened(vars(Network()), "network.") | {"the links' own latency or bandwidth": None}
_CODES = {  # of the warnings that a verdict could hold, by how they began
    "the rank is too low": "rank_too_low",
    "this fit may be a poor local minimum": "unconfirmed_minimum",
    "the loss still falls": "ill_conditioned",
    "the fit removes less": "negligible_fit",
    "the fit came to rest before": "site_ignored",
    "the fit came to rest where": "gradient_not_zero",
    "the anchors contradict": "anchors_contradict",
    "the map may be folded:": "map_unconfirmed",
}


def summary(saved: dict[str, Any]) -> dict[str, Any]:
    """With a code for each warning. Most are no longer known."""
    return {"warning_codes": [*map(_code_of, saved.get("warnings", ()))]} | saved


def columns_kept(names: Sequence[str], stored: Collection[str]) -> list[str]:
    """A log that goes on gets none of the columns that have come since, if it has `stored` ones."""
    later = {"simulated_seconds", "worst_error"} - {*stored} if stored else ()
    return [name for name in names if name not in later]


def measurements_in(saved: dict[str, Any]) -> int | None:
    """The count of all agents' measurements, from the summary of a folder that lists no members."""
    return None if saved.get("lost_agents") else saved.get("measurements")


def with_gossip(plan: "Plan", earlier: GossipName | None) -> "Plan":
    """`auto` once took Chebyshev gossip by default, and such a run goes on with it."""
    if plan.gossip_named or plan.schedule.gossip != "relay" or earlier is None:
        return plan
    network = replace(plan.experiment.network, gossip=earlier)
    plan = replace(plan, experiment=replace(plan.experiment, network=network))
    return replace(plan, schedule=plan.method.schedule(plan.topology, network))


def checkpoint(
    old: dict[str, Any], plan: "Plan", site: "Site", constrained: bool, width: int
) -> dict[str, Any]:
    """One agent's file in format 2. `constrained` says whether the run has exact measurements.

    `width` is the number of columns of a table whose rows are now eliminated.
    """
    facts, stage = old["facts"], old["facts"].get("stage", {})
    outer = facts.get("terms", {}).get("notes", {})  # of the ridge path and the multipliers
    file = {key: array for key, array in old.items() if key.startswith(("state.", "copies."))}
    file["header"] = old["header"]
    if "streams" in facts:
        file["streams"] = np.array(json.dumps(facts["streams"]))

    counters, fitted = dict(facts["counters"]), facts.get("fitted")
    link_bytes = 8 * max(plan.founding.degrees[site.number], 1)
    file["counters.bytes_sent"] = np.rint(counters.pop("numbers_sent") * link_bytes).astype(int)
    if fitted:
        iteration, rounds, evaluations, sent, seconds = fitted
        file["fitted.bytes_sent"] = np.array(sent)
        fitted = {"iteration": iteration, "gossip_rounds": rounds, "seconds": seconds}
        fitted["gradient_evaluations"] = evaluations
        # Refits under way have other noise and another preconditioner now, so they take a new
        # gradient and forget their curvature.
        del file["state.apart"]
        file["state.pairs"] = np.zeros_like(file["state.pairs"])
        file["state.steps"] = np.zeros_like(file["state.steps"])

    ridge = facts.get("terms", {}).get("settings", {}).get("ridge")
    chosen = ridge is not None and outer["phase"] != "ridges"
    choices = {"ridge": ridge, "ridge_path": outer.get("tried"), "ridge_chosen": chosen}
    if "terms.scale" in old:
        file["origin.choices.violation_scales"] = old["terms.scale"]

    verdict, best = facts.get("conclusion"), old.get("stage.answer", old["state.factor"])
    if facts["converged"] and not verdict and not plan.method.searches:
        verdict = "converged", None, []
    if constrained and not outer:  # this fit has ignored the column `exact`
        verdict = None
    if plan.experiment.data.rows:  # a path of ridges, which goes on as the Bayesian fit
        verdict, best = None, np.zeros((width, 1))
        file["state.factor"], file["signature"], file["best"] = best, _NO_DESCENT, best
        choices = {}
    elif verdict:
        verdict = *verdict[:2], [(_code_of(message), message) for message in verdict[2]]
        file["verdict.factors"] = best
    elif (
        constrained
        or outer
        or "state.base" in old
        or not _is_first_descent(stage.get("notes", {}), old)
    ):
        file["signature"], file["best"] = _NO_DESCENT, best

    return file | {
        "facts": {
            "identity": _identity(facts, plan, site),
            "code": facts.get("code"),
            "lost": facts.get("lost", {}),
            "journal": [],
            "counters": counters,
            "fitted": fitted,
            "origin": counters["gossip_rounds"] if verdict else 0,
            "origin.choices": choices if verdict else {},
            "choices": choices,
            "verdict": verdict,
            "patience": stage.get("patience"),
            "opened": facts["opened"],
        }
    }


def _is_first_descent(notes: dict[str, Any], old: dict[str, Any]) -> bool:
    rank_chosen = notes.get("choosing") and notes["phase"] != "first"
    searching = rank_chosen or notes.get("evened") or notes.get("began", np.inf) < np.inf
    return not (searching or any(key.startswith("stage.") for key in old))


def _identity(facts: dict[str, Any], plan: "Plan", site: "Site") -> dict[str, Any]:
    """Files with no stage are from before compression, and held a row for every outcome."""
    identity = _UNSET | facts["identity"]
    if identity.get("solver.loss") == "soft_l1":
        identity["solver.loss_scale"] = identity.get("solver.loss_scale") or 1.0
    if plan.experiment.data.rows:  # that fit begins afresh, and numbers the rows in its own way
        identity = {key: value for key, value in identity.items() if key != "solver.loss"}
        now = site.fitted.fingerprint()
        return {k: now if k.startswith("the data") else v for k, v in identity.items()}
    if "stage" in facts or plan.experiment.data.synthetic:
        return identity
    in_full, now = site.fitted.in_full().fingerprint(), site.fitted.fingerprint()
    return {key: now if value == in_full else value for key, value in identity.items()}


def _code_of(message: str) -> str:
    return next((code for start, code in _CODES.items() if message.startswith(start)), "unknown")
