import numpy as np
import pandas as pd
import pytest

from bandit_agents.data import load_classification, read_labelled_table, read_log
from bandit_agents.evaluation import classification

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"noise": RNG.random(40), "label": np.repeat(["a", "b"], 20)})


def test_features_have_known_values():
    frame = pd.DataFrame({"n": [1, 3, None, None], "c": list("aaba"), "y": [0, 1, 0, 1]})
    # constant, z-score, missing, is a, is b; the mean squared length before scaling is 3
    expected = np.array([[1, -1, 0, 1, 0], [1, 1, 0, 1, 0], [1, 0, 1, 0, 1], [1, 0, 1, 1, 0]]) / np.sqrt(3)
    np.testing.assert_allclose(load_classification(frame, "y")[0], expected)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("row", np.arange(40) * 3),
        ("No.", np.arange(1, 41)),
        ("passengerid", np.arange(1, 41)),
        ("Case Number", np.arange(501, 541)),
        ("userId", RNG.integers(10**6, size=40)),
        ("Unnamed: 0", RNG.permutation(100)[:40]),
        ("name", [f"user {index}" for index in range(40)]),
    ],
)
def test_identifier_is_left_out_with_note(name, values):
    table = read_labelled_table(FRAME.assign(**{name: values}), "label")
    assert table.columns == ["noise"]
    assert table.notes[0].startswith(f"Left out {name!r}")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("income", np.cumsum(RNG.integers(1, 900, 40))),
        ("year", np.arange(1980, 2020)),
        ("dose", np.arange(40)),
        ("rank", RNG.permutation(40)),
        ("paid", np.cumsum(RNG.integers(2, 900, 40))[::-1]),
        ("index", RNG.random(40)),
        ("price index", np.cumsum(RNG.integers(2, 9, 40))),
        ("Id", RNG.random(40)),
    ],
)
def test_numeric_feature_is_kept(name, values):
    table = read_labelled_table(FRAME.assign(**{name: values}), "label", ignore=["noise"])
    assert table.features.shape == (40, 2)
    np.testing.assert_array_equal(np.argsort(table.features[:, 1]), np.argsort(values))


def test_context_named_by_user_is_no_row_number():
    frame = pd.DataFrame({"action": [0, 1] * 20, "reward": RNG.random(40), "index": range(40)})
    assert read_log(frame, context=["index"], encode=True).observation_shape == (2,)
    assert read_log(frame, context=["*"], encode=True).observation_shape == (1,)


def test_repeated_identifier_is_categorical():
    table = read_labelled_table(FRAME.assign(shop_id=[7, 30, 12, 7] * 10), "label", ignore=["noise"])
    assert table.features.shape == (40, 4)
    np.testing.assert_array_equal(table.encoder.context.encode_context({"shop_id": 30}), table.features[1])


def test_rare_categories_are_dropped_and_long_tables_sampled(monkeypatch):
    monkeypatch.setattr(classification, "MAX_FEATURE_VALUE_COUNT", 3000)
    frame = pd.DataFrame({"shop": [f"s{index % 100}" for index in range(1000)], "y": np.repeat([0, 1], 500)})
    features, labels = load_classification(frame, "y")
    assert features.shape == (100, 30)
    assert 0.3 < labels.mean() < 0.7
