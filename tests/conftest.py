"""Needs only pytest, so that the GPU tests run on a machine that has little else."""

import importlib.util
import os
import signal

import pytest

from samestep.common.processes import identity
from samestep.run import sharing

if importlib.util.find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """Workers do not wait for each other's timed jobs, and nothing leaves the machine."""
    # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAMESTEP_MACHINE_LOCK", str(tmp_path_factory.mktemp("lock") / "machine"))
        patch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path_factory.mktemp("dvc")))
        # All of a worker's commands then share one import of torch.
        patch.setenv(sharing.OWNER_VARIABLE, identity(os.getpid()))
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "test")
            patch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
        yield


@pytest.fixture(scope="session")
def compare(tmp_path_factory):
    from comparisons import Comparer

    base = tmp_path_factory.getbasetemp()
    return Comparer((base.parent if base.name.startswith("popen-") else base) / "comparisons")
