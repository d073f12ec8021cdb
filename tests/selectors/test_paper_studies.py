import pytest

from bandit_agents.study import run_study


@pytest.mark.parametrize(
    "name", ["balancing-figure-1", "misspecified", "adversarial", "linear-mdp", "arm-subsets"]
)
def test_study_runs_selectors_and_standalone_learners(name):
    results = run_study(name, seeds=1, horizon=50, jobs=1, progress=False)
    assert results.failures.empty
    assert set(results.runs["alone"]) == {False, True}
    assert "DynamicBalancing" in set(results.runs["agent"])
