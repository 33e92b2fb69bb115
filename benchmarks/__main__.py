"""`python -m benchmarks [NAME...]` runs the `main()` of each named module, in a fresh process."""

import argparse
import compileall
import subprocess
import sys
import time

from benchmarks.processes import ROOT
from benchmarks.tables import machine

BESIDE_PEERS = ("command", "solve", "uses", "reading", "iteration", "gossip", "gradient")
DEFAULT = (*BESIDE_PEERS, "tomography", "scaling")
ACCURACY = (
    "rounds",
    "honesty",
    "applications",
    "low_rank",
    "completion",
    "localization",
    "uncertainty",
)
ON_REQUEST = (*ACCURACY, "faults", "survival", "endurance", "protection")
ONLY_MEASURED = ("protection",)  # times alone, which depend on the machine


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time dmsense-mpi and its peers in turn. The exit status is 1 if a run fails "
        "or an answer misses its threshold; a missed target of speed or size is only printed.",
        epilog=f"By default: {', '.join(DEFAULT)}. Only by name: {', '.join(ON_REQUEST)}.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    names = parser.parse_args().names or DEFAULT
    if unknown := set(names) - {*DEFAULT, *ON_REQUEST}:
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}. {parser.epilog}")

    for package in "dmsense_mpi", "benchmarks":  # as pip has done for the peers
        compileall.compile_dir(ROOT / package, quiet=1)
    print(machine(), flush=True)
    began, failed = time.perf_counter(), []
    for name in names:
        print(f"\n## {name}", flush=True)
        program = f"from benchmarks.{name} import main; raise SystemExit(main())"
        if subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode:
            failed.append(name)
    ran = [name for name in names if name not in failed]
    outcomes = {
        "Failed": failed,
        "Answers checked, and right": [name for name in ran if name not in ONLY_MEASURED],
        "Only measured": [name for name in ran if name in ONLY_MEASURED],
    }
    print(f"\nThat took {time.perf_counter() - began:.0f} s. No time is checked, only measured.")
    print(*(f"{outcome}: {', '.join(own)}." for outcome, own in outcomes.items() if own))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
