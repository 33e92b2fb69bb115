"""The memory that this process may have: its machine's, unless a cgroup or a ulimit allows less."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")
_LIMIT_FILES = {"cgroup": "memory.limit_in_bytes", "cgroup2": "memory.max"}


def ceiling() -> tuple[int, str]:
    """The least of the limits in bytes, and whose it is, as the start of a clause."""
    import psutil

    limits = [(psutil.virtual_memory().total, "this machine has")]
    with suppress(OSError, ValueError):  # there is no /proc
        limits += [(size, "this job's cgroup allows") for size in _cgroup_limits()]
    with suppress(ImportError):
        import resource

        for kind, flag in (resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d"):
            if (size := resource.getrlimit(kind)[0]) > 0:
                limits.append((size, f"this process's limit (ulimit {flag}) is"))
    return min(limits)


def _cgroup_limits() -> Iterator[int]:
    """Those of our cgroup and of all above it: Slurm sets a job's two levels up from its task."""
    groups = {}
    for line in (PROCESS / "cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in (PROCESS / "mountinfo").read_text().splitlines():
        place, _, kind = (part.split() for part in line.partition(" - "))
        (root, mount), system = place[3:5], kind[0]
        if system in groups and groups[system].is_relative_to(root):
            below = groups[system].relative_to(root)
            for level in below, *below.parents:
                with suppress(OSError, ValueError):  # another controller's, or "max"
                    yield int(Path(mount, level, _LIMIT_FILES[system]).read_text())
