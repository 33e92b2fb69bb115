"""`python -m benchmarks [NAME...]` runs the `main()` of each named module, in a fresh process."""

import argparse
import compileall
import subprocess
import sys
import time

from benchmarks.processes import ROOT
from benchmarks.tables import machine

DEFAULT = ("command", "solve", "uses", "iteration", "gossip", "gradient", "tomography", "scaling")
ON_REQUEST = (
    "rounds", "honesty", "applications", "low_rank", "localization", "uncertainty", "faults",
    "endurance",
)  # fmt: skip


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time dmsense-mpi and its peers in turn. The exit status is 1 if a run fails "
        "or two answers differ; a missed target is only printed.",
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
    outcome = f"Failed: {', '.join(failed)}." if failed else "Every check passed."
    print(f"\n{outcome} That took {time.perf_counter() - began:.0f} s.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
