"""Bandit and RL agents, and selectors that do about as well as the best of them in one run."""

lazy from . import adapters, data, pools, presets, study
lazy from .adapters.checker import check_agent
lazy from .core.loop import RunResult, run_agent
lazy from .core.protocols import (
    AcceptsSeed,
    Agent,
    BoundsRegret,
    BoundsReward,
    Observes,
    PredictsReward,
    Snapshots,
    SubAgentError,
)
lazy from .core.records import Proposal, Transition
lazy from .core.requests import RawRequestAgent
lazy from .core.state import Stateful, register_state
lazy from .decisions.sqlite import SQLiteStore
lazy from .decisions.store import DecisionStore, StoreError
lazy from .encoding.agent import RequestAgent
lazy from .encoding.requests import RequestEncoder
lazy from .exploration import InverseGapWeighting, UpperConfidenceBound
lazy from .learners.ball import BallLinTS, BallOFUL
lazy from .learners.explore_first import ExploreThenCommit, ExploreThenSelect
lazy from .learners.lints import LinTS
lazy from .learners.lsvi import LSVIUCB
lazy from .learners.model_based import KernelLearner, LeastSquaresLearner, LogisticLearner, TreeLearner
lazy from .learners.oful import OFUL, Greedy
lazy from .learners.self_testing import SelfTestingOFUL
lazy from .learners.ucb import UCB
lazy from .learners.uniform import Uniform
lazy from .live.agent import LiveAgent
lazy from .live.pending import Decision
lazy from .selectors.adversarial_balancing import AdversarialBalancing
lazy from .selectors.alexp import ALEXP
lazy from .selectors.auto.select import AutoSelect
lazy from .selectors.base import Selector
lazy from .selectors.best_policy import BestPolicySelector
lazy from .selectors.corral import Corral
lazy from .selectors.data_driven import D3RB, ED2RB
lazy from .selectors.dynamic_balancing import DynamicBalancing
lazy from .selectors.even_split import EvenSplit
lazy from .selectors.exp3 import EXP3Selector
lazy from .selectors.policy import SelectionPolicy
lazy from .selectors.pool import LearnerPool
lazy from .selectors.stochastic_corral import StochasticCorral
lazy from .selectors.ucb import GreedySelector, UCBSelector
lazy from .storage.files import load, save

__all__ = [
    "ALEXP",
    "D3RB",
    "ED2RB",
    "LSVIUCB",
    "OFUL",
    "UCB",
    "AcceptsSeed",
    "AdversarialBalancing",
    "Agent",
    "AutoSelect",
    "BallLinTS",
    "BallOFUL",
    "BestPolicySelector",
    "BoundsRegret",
    "BoundsReward",
    "Corral",
    "Decision",
    "DecisionStore",
    "DynamicBalancing",
    "EXP3Selector",
    "EvenSplit",
    "ExploreThenCommit",
    "ExploreThenSelect",
    "Greedy",
    "GreedySelector",
    "InverseGapWeighting",
    "KernelLearner",
    "LearnerPool",
    "LeastSquaresLearner",
    "LinTS",
    "LiveAgent",
    "LogisticLearner",
    "Observes",
    "PredictsReward",
    "Proposal",
    "RawRequestAgent",
    "RequestAgent",
    "RequestEncoder",
    "RunResult",
    "SQLiteStore",
    "SelectionPolicy",
    "Selector",
    "SelfTestingOFUL",
    "Snapshots",
    "Stateful",
    "StochasticCorral",
    "StoreError",
    "SubAgentError",
    "Transition",
    "TreeLearner",
    "UCBSelector",
    "Uniform",
    "UpperConfidenceBound",
    "adapters",
    "check_agent",
    "data",
    "load",
    "pools",
    "presets",
    "register_state",
    "run_agent",
    "save",
    "study",
]
