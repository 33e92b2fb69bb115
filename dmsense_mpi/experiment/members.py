"""A plan for fewer agents than its experiment has."""

from collections.abc import Iterable
from dataclasses import replace

from dmsense_mpi.errors import InputError, blaming, listed, located, suggestion
from dmsense_mpi.experiment.networks import require_suited
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.network.remainder import remainder
from dmsense_mpi.network.topology import Topology


def without(plan: Plan, names: Iterable[str]) -> Plan:
    """The plan without these agents too. The method chooses its rounds anew."""
    founding = plan.founding
    lost = sorted({_agent_called(name, founding) for name in (*plan.lost, *names)})
    if len(lost) == len(plan.lost):
        return plan
    with located(f"cannot go on without {listed([*map(founding.label, lost)])}"):
        topology = remainder(founding, lost)
        with blaming(plan.code["method"].file):
            schedule = plan.method.schedule(topology, plan.experiment.network)
        require_suited(plan.method, plan.experiment, schedule)
    return replace(plan, schedule=schedule, first=founding)


def _agent_called(word: str, topology: Topology) -> int:
    """By its name; or else by that in another letter case, by its label, or by its number."""
    names = list(topology.names)
    if word in names:
        return names.index(word)
    typed = word.strip().casefold()
    alike = [agent for agent, name in enumerate(names) if name.casefold() == typed]
    # Beside names that are numbers, such as 1 to m, a number is no agent's place.
    places = not any(name.isdecimal() for name in names)
    for agent in range(topology.agents):
        if typed == topology.label(agent).casefold() or (places and typed == str(agent)):
            alike.append(agent)
    if len(alike) != 1:
        hint = suggestion(word, names) if len(names) <= 20 else f"It has {listed(names)}."
        raise InputError(f"--without: the topology has no agent '{word}'. {hint}")
    return alike[0]
