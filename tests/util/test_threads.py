"""The default number of threads."""

import os
import sys
from types import SimpleNamespace

import pytest

from fastbpe._util import threads


def test_default_threads_follow_the_affinity_and_are_one_in_a_loaders_worker(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 4}, raising=False)
    for quotas, count in [([], 3), ([8, 2], 2)]:
        monkeypatch.setattr(threads, "_quotas", lambda *_, quotas=quotas: quotas)
        assert threads.default_threads() == count
    monkeypatch.setitem(sys.modules, "torch.utils.data", SimpleNamespace(get_worker_info=object))
    assert threads.default_threads() == 1


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/pod/job", {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "max 100000"}, [3]),
        ("2:cpu:/\n1:memory:/", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, [1]),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        (
            "3:cpuset:/job\n2:cpuacct,cpu:/job",
            {
                "cpuset/job/cpuset.cpus": "0-63",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "400000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            },
            [4],
        ),
    ],
)
def test_control_group_quotas(tmp_path, membership, files, quotas):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert list(threads._quotas(str(tmp_path / "membership"), str(tmp_path))) == quotas
