"""DecisionRecord, and its conversion to and from a store's event."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Bools
from ..core.records import Proposal
from ..core.state import Stateful, get_stored_fields, register_state
from ..encoding.parsing import ParsedRequest
from ..storage.serialization import convert_decoding_errors, deserialize_value, serialize_value
from .store import Event

_ARRAY_PREFIX = b"array "
_JSON_TYPES = frozenset({type(None), bool, int, float, str})
_PROPOSAL_FIELDS = [name for name in get_stored_fields(Proposal) if name != "children"]
_encode_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@register_state("decision_record")
@dataclass(slots=True)
class DecisionRecord(Stateful):
    """What the agent needs in order to learn from a decision.

    Attributes:
        obs: the observation, or the ParsedRequest that it is encoded from.
        action: the action as the agent knows it; an index if the actions have names.
        proposal: None if uniform exploration chose the action.
        allowed: the allowed actions, if they were counted.
        deadline: the Unix time at which the decision gets ``default_reward``.
    """

    obs: Any
    action: Any
    learner_index: int | None
    probability: float
    proposal: Proposal | None
    action_name: str | int | None = None
    allowed: Bools | None = None
    deadline: float | None = None
    default_reward: float | None = None


def create_decision_event(
    record: DecisionRecord,
    time: float,
    token: str,
    request_id: str | None,
    allow_pickle: bool,
) -> Event:
    obs, action_index = record.obs, record.action if type(record.action) is int else None
    is_request = type(obs) is ParsedRequest
    return Event(
        kind="decision",
        time=time,
        reward=record.default_reward,
        deadline=record.deadline,
        token=token,
        request_id=request_id,
        action=action_index if record.action_name is None else record.action_name,
        action_index=action_index,
        probability=record.probability,
        learner_index=record.learner_index,
        allowed=None if record.allowed is None else record.allowed.tobytes(),
        context=obs.context_json if is_request else None,
        actions=obs.actions_json if is_request else None,
        observation=None if is_request else _encode_observation(obs, allow_pickle),
        payload=_encode_payload(record, allow_pickle),
    )


def read_decision_record(event: Event, allow_pickle: bool) -> DecisionRecord:
    action, children = _decode_payload(event.payload, allow_pickle)
    if event.action_index is not None:
        action = event.action_index
    assert event.probability is not None
    return DecisionRecord(
        read_observation(event, allow_pickle),
        action,
        event.learner_index,
        event.probability,
        None if children is None else Proposal(action, event.learner_index, children=children or None),
        event.action,
        deadline=event.deadline,
        default_reward=event.reward,
    )


def is_array_observation(event: Event) -> bool:
    return event.observation is not None and event.observation.startswith(_ARRAY_PREFIX)


def read_observation(event: Event, allow_pickle: bool = False) -> Any:
    if event.observation is None:
        assert event.context is not None and event.actions is not None
        return ParsedRequest(event.context, event.actions)
    if not is_array_observation(event):
        return deserialize_value(event.observation, allow_pickle=allow_pickle, name="an observation")
    header, _, data = event.observation.partition(b"\n")
    _, dtype, *shape = header.decode().split()
    return np.frombuffer(data, dtype).reshape(list(map(int, shape))).copy()


def _encode_observation(obs: Any, allow_pickle: bool) -> bytes:
    if type(obs) is np.ndarray and obs.dtype.kind in "biuf":
        return _ARRAY_PREFIX + f"{obs.dtype.str} {' '.join(map(str, obs.shape))}\n".encode() + obs.tobytes()
    return serialize_value(obs, allow_pickle=allow_pickle, name="obs")


def _encode_payload(record: DecisionRecord, allow_pickle: bool) -> bytes | None:
    """Return a JSON line with the action and the selectors' proposals, then any values that are not scalars.

    Most proposals hold only scalars, and skipping the general encoder for them saves a fifth of a round.
    """
    proposal, values = record.proposal, []
    if type(record.action) is int and proposal is not None and not proposal.children:
        return None  # the other columns determine the proposal of a lone learner

    def encode_value(value: Any) -> Any:
        if type(value) in _JSON_TYPES:
            return value
        values.append(value)
        return [len(values) - 1]

    def encode_children(parent: Proposal) -> list[Any]:
        return [
            [
                int(index),
                {name: encode_value(getattr(child, name)) for name in _PROPOSAL_FIELDS},
                encode_children(child),
            ]
            for index, child in (parent.children or {}).items()
        ]

    line = _encode_json([encode_value(record.action), proposal and encode_children(proposal)]).encode()
    return (
        line + b"\n" + serialize_value(values, allow_pickle=allow_pickle, name="proposal") if values else line
    )


def _decode_payload(payload: bytes | None, allow_pickle: bool) -> tuple[Any, dict[int, Proposal] | None]:
    """Return the action, and the proposals of the selectors, or None after uniform exploration."""
    if payload is None:
        return None, {}
    line, _, data = payload.partition(b"\n")
    values = deserialize_value(data, allow_pickle=allow_pickle, name="a decision") if data else []

    def decode_value(node: Any) -> Any:
        return values[node[0]] if type(node) is list else node

    def decode_children(nodes: list[Any]) -> dict[int, Proposal]:
        return {
            index: Proposal(
                **{name: decode_value(node) for name, node in fields.items()},
                children=decode_children(children) or None,
            )
            for index, fields, children in nodes
        }

    with convert_decoding_errors("a decision"):
        action, children = json.loads(line)
        return decode_value(action), None if children is None else decode_children(children)
