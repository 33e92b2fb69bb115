import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """pytest-mpi takes a folder or a parameter with the name `mpi` for its mark, and skips it."""
    if hidden := [item.nodeid for item in items if "mpi" in item.keywords]:
        raise pytest.UsageError(f"give these another id, or pytest-mpi skips them: {hidden}")
