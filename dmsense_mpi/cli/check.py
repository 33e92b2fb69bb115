"""`dmsense check`."""

from pathlib import Path

import click

from dmsense_mpi.cli import options
from dmsense_mpi.cli.outcome import table
from dmsense_mpi.gossip.settings import Network
from dmsense_mpi.limits import readable_size


@click.command()
@click.argument("config", type=options.PATH)
@options.assignments
def check(config: Path, assignments: tuple[str, ...]) -> None:
    """Validate the experiment in CONFIG and all its data, and show what a run would cost."""
    from dmsense_mpi.methods.dgd2 import Dgd2
    from dmsense_mpi.results.theory import RIP_SAMPLES
    from dmsense_mpi.studies.check import forecast

    plan = options.plan(config, assignments)
    cost, topology, schedule = forecast(plan), plan.topology, plan.schedule
    totals, solver, agents = cost.totals, plan.experiment.solver, topology.agents
    per_link, bound = cost.rounds_per_iteration * cost.message_bytes, agents**-6.0
    needed = Dgd2.schedule(topology, Network(gossip=schedule.gossip)).rounds
    rows = {
        "method": f"{solver.method}, rank {solver.rank}, at most {solver.iterations:,} iterations",
        "data": f"{totals.measurements:,} measurements, d = {totals.dimension}, "
        + ("complex" if totals.complex_valued else "real"),
        "network": f"{agents} agents, {len(topology.links)} links, diameter {topology.diameter}, "
        f"rho = {topology.rho:.4g}",
        "mixing step": f"K = {schedule.rounds:,} ({schedule.gossip}), rho = {cost.mixing_rho:.3g}",
        "condition (12)": f"rho <= m^-6 = {bound:.3g} is "
        + ("met" if cost.mixing_rho <= bound else f"not met; dgd2 needs K = {needed:,} for it"),
        "traffic per iteration": f"{cost.rounds_per_iteration:,} rounds; "
        f"{readable_size(per_link * topology.degrees.max())} from the busiest agent, "
        f"{readable_size(per_link * topology.degrees.sum())} in all",
        "memory per agent": f"{readable_size(cost.data_bytes)} of data and at most "
        f"{readable_size(cost.working_bytes)} of iterates, besides Python and MPI",
    }
    if known := cost.guarantees:
        ratio = totals.measurements / known.talk_measurements
        rows |= {
            "N / (r d kappa^2)": f"{ratio:.3g}, with the true rank and the kappa of Z",
            "RIP constant": f"at least {known.rip_lower_bound:.3g} for rank {known.rip_rank}: a "
            f"lower bound, from {RIP_SAMPLES} random symmetric matrices",
            "in-network tolerance": f"{known.in_network_tolerance:.3g} (Lemma 1, at that constant)",
        }
    click.echo(table(f"{config} is valid", rows))
    for warning in totals.warnings:
        click.echo(f"warning: {warning}", err=True)
