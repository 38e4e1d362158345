"""The limits that containers and batch schedulers put on memory."""

import pytest

from gpudr._runtime import host_memory, memory
from gpudr._runtime.devices import device

VERSIONS = {
    1: ("5:cpu:/other\n4:memory:{}\n0::/\n", "memory", "limit_in_bytes", "usage_in_bytes"),
    2: ("0::{}\n", "", "max", "current"),
}


@pytest.fixture(params=VERSIONS)
def join(request, tmp_path, monkeypatch):
    """Put the process in a group, given the (limit, use) of some groups."""
    membership, mount, limit_file, use_file = VERSIONS[request.param]
    unlimited = "max" if request.param == 2 else 2**63 - 4096
    reclaimable = "inactive_file" if request.param == 2 else "total_inactive_file"
    monkeypatch.setattr(host_memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host_memory, "_MOUNT", tmp_path)

    def join(own, groups):
        (tmp_path / "membership").write_text(membership.format(own))
        for name, (limit, use) in groups.items():
            (group := tmp_path / mount / name).mkdir(parents=True, exist_ok=True)
            (group / f"memory.{limit_file}").write_text(f"{limit or unlimited}\n")
            (group / f"memory.{use_file}").write_text(f"{use}\n")
            (group / "memory.stat").write_text(f"anon 9\n{reclaimable} 500\n")

    return join


@pytest.mark.parametrize("own", ["/", "/docker/a:name:outside"])
def test_a_containers_limit_counts(join, own):
    join(own, {"": (5000, 3000)})
    assert host_memory.free_host() == 2500


@pytest.mark.parametrize("tightest", ["slurm", "slurm/job", "slurm/job/step/task"])
def test_the_tightest_of_a_batch_jobs_limits_counts(join, tightest):
    groups = {
        "": (None, 9000),
        "slurm": (90_000, 8000),
        "slurm/another_job": (1000, 1000),
        "slurm/job": (20_000, 3000),
        "slurm/job/step": (None, 100),
        "slurm/job/step/task": (20_000, 100),
    }
    join("/slurm/job/step/task", groups | {tightest: (5000, 3000)})
    assert memory.memory_limit(device.HOST) == 1250


def test_without_control_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "_MEMBERSHIP", tmp_path / "missing")
    assert host_memory.free_host() > 1e6
