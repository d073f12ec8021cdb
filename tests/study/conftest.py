import shutil
from pathlib import Path

import pytest

from bandit_agents.study import run_study
from bandit_agents.study.reporting import plots


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """A working directory that holds only the user's module `custom`."""
    shutil.copy(Path(__file__).with_name("user_module.py"), tmp_path / "custom.py")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_small_study(directory):
    def run(agents, env=None, out=None, jobs=1, scheduler=None, run_timeout=None, **keys):
        environments = [{"id": "custom:LinearRewardEnv", **(env or {})}]
        study = {"horizon": 12, "seeds": 2, "environments": environments, "agents": agents, **keys}
        return run_study(study, out, jobs=jobs, scheduler=scheduler, run_timeout=run_timeout, progress=False)

    return run


@pytest.fixture
def skip_plots(monkeypatch):
    monkeypatch.setattr(plots, "create_plots", lambda results: [])
