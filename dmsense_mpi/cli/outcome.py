"""Results as people read them in a terminal."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dmsense_mpi.errors import Diagnostic, listed
from dmsense_mpi.experiment.remedies import with_conditions
from dmsense_mpi.limits import readable_size
from dmsense_mpi.settings import Experiment

EXIT_STATUS = {"converged": 0, "stalled": 0, "iteration_limit": 0, "diverged": 3, "interrupted": 4}
_HEADLINES = {
    "converged": "Converged after {iterations:,} iterations",
    "stalled": "Stalled after {iterations:,} iterations: do not trust this fit",
    "iteration_limit": "Reached the limit of {iterations:,} iterations",
    "diverged": "Diverged, and stopped at iteration {iterations:,}",
    "interrupted": "Stopped with a checkpoint at iteration {iterations:,}",
}
_FIGURES = {
    "loss": ("loss", ".4g"),
    "holdout_loss": ("held-out loss", ".4g"),
    "consensus_error": ("consensus error", ".2e"),
    "relative_error": ("relative error", ".2e"),
    "worst_error": ("worst agent's error", ".2e"),
    "loss_scale": ("loss scale", ".3g"),
    "ridge": ("ridge", ".4g"),
    "floor": ("floor", ".7g"),
    "noise": ("noise of an entry", ".3g"),
    "prediction_rmse": ("prediction RMSE", ".4g"),
    "exact_measurements": ("exact measurements", ","),
    "worst_violation": ("worst violation", ".2e"),
}
_OPTIMALITY = {
    "global": "global: no matrix of any rank was found to fit better",
    "local": "local: not shown to be the best of any rank, as is usual with noise",
}
_MOST_EIGENVALUES = 8


def describe(
    summary: dict[str, Any], experiment: Experiment, out: Path, resume_command: str
) -> str:
    """A summary for people."""
    status = summary["status"]
    rows = {} if status == "diverged" else _findings(summary)
    if "uncertainty" in summary:
        rows["bootstrap"] = "{resamples:,} resamples ({seconds:.3g} s)".format(
            **summary["bootstrap"]
        )
    elif summary.get("bootstrap", {}).get("seconds") and status == "interrupted":
        rows["bootstrap"] = "under way; the fit has ended"
    if lost := summary.get("lost_agents"):
        share = summary.get("lost_share")
        amount = "an unknown share" if share is None else f"{100 * share:.3g}%"
        names = [
            f"{n} (at iteration {at:,})" for n, at in zip(lost, summary["lost_at"], strict=True)
        ]
        rows["lost agents"] = f"{listed(names)}, with {amount} of the measurements"
    if faulty := summary.get("faulty_agents"):
        rows["faulty agents"] = f"{listed(faulty)}: left out of the errors and the estimate"
    traffic = readable_size(summary["bytes_sent"])
    rows["gossip"] = f"{summary['gossip_rounds']:,} rounds, {traffic} in all"
    if rounds := summary.get("setup_gossip_rounds"):
        traffic = readable_size(summary["setup_bytes_sent"])
        rows["of that, the set-up"] = f"{rounds:,} rounds, {traffic}"
    if simulated := summary.get("simulated_seconds"):
        rows["simulated time"] = f"{simulated:.4g} s"
    rows["results"] = str(out)
    headline = f"{_HEADLINES[status].format(**summary)} ({summary['seconds']:.3g} s)"
    lines = [table(headline, rows)]
    if status == "diverged":
        remedy = with_conditions(Diagnostic(status, _remedy(summary)), experiment)
        lines.append(f"{remedy} The metrics so far are kept.")
    if status == "interrupted":
        lines.append(f"Continue with: {resume_command}")
    return "\n".join(lines)


def _remedy(summary: dict[str, Any]) -> str:
    rounds = f"raise network.rounds (it was {summary['rounds_per_mix']})"
    remedies = [] if summary["gossip"] == "relay" else [rounds]
    if "step_size" in summary:
        step = f"lower solver.step_size (it was {summary['step_size']:.3g})"
        remedies = [step, *remedies, "use solver.method: auto"]
    else:
        remedies.append("change solver.init")
    text = ", or ".join(filter(None, [", ".join(remedies[:-1]), remedies[-1]]))
    return f"{text[0].upper()}{text[1:]}."


def _findings(summary: dict[str, Any]) -> dict[str, str]:
    from dmsense_mpi.bootstrap.bars import quoted
    from dmsense_mpi.experiment.application import all_applications

    figures = _FIGURES | {k: v for each in all_applications() for k, v in each.figures.items()}
    rows = {
        label: quoted(summary, key, style)
        for key, (label, style) in figures.items()
        if isinstance(summary.get(key), int | float)
    }
    if summary.get("worst_error") == summary.get("relative_error"):  # all agents have one factor
        rows.pop(_FIGURES["worst_error"][0], None)
    if shares := summary.get("explained_variance_ratio"):
        return rows | {"explained variance": _first([f"{share:.1%}" for share in shares])}
    if "loose_nodes" in summary:  # a map has no rank to report
        return rows | {"loose nodes": listed(summary["loose_nodes"]) or "none"}
    eigenvalues = _first([f"{value:.4g}" for value in summary["eigenvalues"]])
    spectrum = "singular values" if "shape" in summary else "eigenvalues"
    rows[spectrum] = f"{eigenvalues} (effective rank {summary['effective_rank']})"
    if bars := summary.get("uncertainty"):
        ends = zip(bars["eigenvalues"]["low"], bars["eigenvalues"]["high"], strict=True)
        rows["their intervals"] = _first([f"{low:.4g} to {high:.4g}" for low, high in ends])
    if summary["status"] == "converged" and "optimality" in summary:
        rows["optimality"] = _OPTIMALITY[summary["optimality"]]
    return rows


def _first(cells: list[str]) -> str:
    return ", ".join(cells[:_MOST_EIGENVALUES] + ["..."] * (len(cells) > _MOST_EIGENVALUES))


def table(headline: str, rows: Mapping[str, object]) -> str:
    """A headline, and under it labelled values in two columns."""
    width = max(map(len, rows))
    return "\n".join([headline, *(f"  {label:<{width}}  {text}" for label, text in rows.items())])
