import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from bandit_agents import D3RB, OFUL, AutoSelect, LinTS, pools

RNG = np.random.default_rng(0)
FRAME = pd.get_dummies(pd.DataFrame({"age": RNG.random(60), "city": RNG.choice(["north", "south"], 60)}))
MATRIX = FRAME.to_numpy(float)
AGENT_FACTORIES = {
    "OFUL": lambda **shape: OFUL(seed=0, **shape),
    "LinTS": lambda **shape: LinTS(seed=0, **shape),
    "D3RB": lambda **shape: D3RB(pools.nested(3, seed=0, **shape), seed=0),
    "AutoSelect": lambda **shape: AutoSelect(pools.nested(3, seed=0, **shape), seed=0),
}
ROW_GETTERS = {
    "pandas": FRAME.iloc.__getitem__,
    "object array": FRAME.to_numpy().__getitem__,
    "csr_matrix": scipy.sparse.csr_matrix(MATRIX).__getitem__,
    "csr_array": scipy.sparse.csr_array(MATRIX).__getitem__,
}


def list_actions(agent, observations):
    actions = []
    for index, obs in enumerate(observations):
        actions.append(agent.act(obs))
        agent.update(obs, actions[-1], float(actions[-1] == index % 3))
    return actions


@pytest.mark.parametrize("create_agent", AGENT_FACTORIES.values(), ids=AGENT_FACTORIES)
@pytest.mark.parametrize("get_rows", ROW_GETTERS.values(), ids=ROW_GETTERS)
def test_input_type_gives_same_actions_as_float_array(create_agent, get_rows):
    for indices, shape in [(range(60), {"n_actions": 3}), ([slice(i, i + 3) for i in range(50)], {})]:
        expected = list_actions(create_agent(**shape), [MATRIX[index] for index in indices])
        assert list_actions(create_agent(**shape), map(get_rows, indices)) == expected


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        (pd.Series([0.5, "1"]), "real numbers"),
        (pd.Series([0.5, True, None]), "real numbers"),
        (pd.Series([np.nan, True]), "NaN"),
        ([10**400, 1], "exceeds"),
        (scipy.sparse.csr_array((1, 10**9)), "sparse observation"),
    ],
)
def test_invalid_row_is_rejected(obs, message):
    with pytest.raises(ValueError, match=message):
        OFUL(n_actions=2).act(obs)
