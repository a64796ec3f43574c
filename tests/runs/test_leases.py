import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import Failure
from recsys_spark.runs import leases
from recsys_spark.runs.leases import Busy, Lease
from tests.redis_servers import wait_for


@pytest.fixture
def lease(no_spark, tmp_path):
    folder = Location(no_spark, str(tmp_path))
    return lambda name="a": Lease(folder, name)


def test_contenders_take_turns(lease):
    inside = []

    def work(_):
        with lease().held():
            inside.append(1)
            time.sleep(0.1)
            crowd = len(inside)
            inside.pop()
            return crowd

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [1] * 8


def test_a_dead_process_frees_its_lock_at_once_and_a_silent_host_later(lease, tmp_path):
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    (tmp_path / f"a@{leases._machine()}@{ended.pid}@x").touch()
    remote = tmp_path / f"b@elsewhere@{ended.pid}@x"
    remote.touch()
    assert (lease("a").is_taken(), lease("b").is_taken()) == (False, True)
    with pytest.raises(Busy), lease("b").held(wait=False):
        pass

    os.utime(remote, (0, time.time() - leases.STALE_SECONDS - 1))
    with lease("a").held(wait=False), lease("b").held(wait=False):
        assert len(list(tmp_path.iterdir())) == 2


def test_a_holder_keeps_beating_and_notices_when_it_is_replaced(lease, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.3)
    with lease().held() as first:
        (file,) = tmp_path.iterdir()
        os.utime(file, (0, 0))
        wait_for(lambda: file.stat().st_mtime)
        monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 1000)
        time.sleep(0.6)
        os.utime(file, (0, 0))
        with lease().held(wait=False), pytest.raises(Failure, match="stalled"):
            first.check()
