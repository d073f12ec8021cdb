"""Agents that together hold every built-in state tag, for the format fixture and the mutation test."""

import annotationlib
import re

import numpy as np

from bandit_agents import ED2RB, OFUL, AutoSelect, LiveAgent, RawRequestAgent, RequestAgent, Stateful, pools
from bandit_agents.core.state import get_stored_fields
from bandit_agents.storage.registry import resolve_state_tag

from .registry import AGENT_CASES, Problem


class CaseRunner:
    """Plays a case of the registry. Between calls, an action awaits its reward."""

    def __init__(self, case):
        self._problem = Problem(case)

    def create_agent(self):
        return self._problem.create_agent()

    def play_steps(self, agent, steps, pending_action=None):
        problem, actions = self._problem, [pending_action]
        for step in steps:
            if step:
                agent.update(*problem.get_transition(step - 1, actions[-1]))
            actions.append(agent.act(problem.get_observation(step), problem.get_mask(step)))
        return [np.asarray(action).tolist() for action in actions[1:]]


class LiveRunner:
    """Plays a LiveAgent whose rewards come two decisions late."""

    def __init__(self, create_agent, get_request):
        self.create_agent, self._get_request = create_agent, get_request

    def play_steps(self, agent, steps, pending_action=None):
        actions = []
        for step in steps:
            actions.append(agent.decide(**self._get_request(step)).action)
            for decision in agent.pending[:-2]:
                agent.resolve(decision, step % 3)
        return actions


class ClickRunner:
    """Plays a LiveAgent that gets only successes, and holds them until earlier decisions time out."""

    def create_agent(self):
        return LiveAgent(OFUL(), reward_timeout=1e9, default_reward=0, seed=0)

    def play_steps(self, agent, steps, pending_action=None):
        actions = []
        for step in steps:
            decisions = [agent.decide(**get_array_request(step)) for _ in range(2)]
            if step % 4 == 3:
                agent.resolve(decisions[0], 1.0)
            actions.append(decisions[0].action)
        return actions


class RequestRunner:
    """Plays a RequestAgent."""

    def create_agent(self):
        return RequestAgent(OFUL(seed=0))

    def play_steps(self, agent, steps, pending_action=None):
        actions = [pending_action]
        for step in steps:
            if step:
                agent.update(get_raw_request(step - 1)["obs"], actions[-1], step % 3)
            actions.append(agent.act(**get_raw_request(step)))
        return actions[1:]


def get_array_request(step):
    return {"obs": Problem("OFUL").get_observation(step)}


def get_raw_request(step):
    context = {"country": ["DE", "FR", None][step % 3], "income": 1000.0 * step}
    return {"obs": context, "actions": {f"sku-{i}": {"price": 5.0 * i} for i in range(step % 2, 4)}}


def get_named_request(step):
    return get_raw_request(step) | {"actions": ["red", "green", "blue"], "request_id": step}


def create_live_selector():
    learners = {"constant": np.ndim, "raw": RawRequestAgent(OFUL()), "nested": AutoSelect(pools.nested(6))}
    return LiveAgent(ED2RB(learners), exploration=0.2, seed=0)


RUNNERS = {case: CaseRunner(case) for case in AGENT_CASES} | {
    "LiveAgent": LiveRunner(create_live_selector, get_array_request),
    "LiveAgent attributes": LiveRunner(lambda: LiveAgent(AutoSelect([OFUL()]), seed=0), get_raw_request),
    "LiveAgent names": LiveRunner(
        lambda: LiveAgent(OFUL(n_actions=3), reward_timeout=1e9, default_reward=0, seed=0), get_named_request
    ),
    "LiveAgent clicks": ClickRunner(),
    "RequestAgent": RequestRunner(),
}


def find_stateful_objects(value, visited=None):
    """Yield each Stateful object that ``value`` holds, once."""
    visited = {} if visited is None else visited
    if id(value) in visited:
        return
    visited[id(value)] = value
    if isinstance(value, Stateful):
        yield value
        value = value.get_state()
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from find_stateful_objects(item, visited)


def get_tag_schema(tag):
    """Return the state version of a tag and the types of its fields, without module paths."""
    cls = resolve_state_tag(tag)
    fields = {
        name.lstrip("_"): re.sub(r"(\w+\.)+", "", annotationlib.type_repr(annotation))
        for name, annotation in get_stored_fields(cls).items()
    }
    return {"version": cls.state_version, "fields": fields}
