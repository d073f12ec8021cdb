import time

import pytest

from bandit_agents import SQLiteStore


class FakeClock:
    now = 1.8e9


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock


@pytest.fixture
def create_store(tmp_path):
    """Each call returns a new connection to the same file, as another process would have."""
    return lambda **options: SQLiteStore(tmp_path / "state.db", sync=False, **options)


@pytest.fixture(params=["memory", "log", "store"])
def backend_options(request, tmp_path, create_store):
    options = {"memory": {}, "log": {"log": tmp_path / "log.csv"}, "store": {"store": create_store()}}
    return options[request.param]
