"""A recommendation service whose workers share one agent.

    pip install fastapi uvicorn
    uvicorn --app-dir examples http_service:app --workers 2

    curl localhost:8000/decisions --json '{"context": {"country": "DE", "age": null}, "request_id": "r-17"}'
    curl localhost:8000/decisions/DECISION_ID/reward --json '{"reward": 1}'
    curl localhost:8000/report

Report only clicks: a decision with no reward after ten minutes counts as 0.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from bandit_agents import AutoSelect, LiveAgent, StoreError, pools

CATALOG = {
    "sku-1": {"category": "tech", "price": 20},
    "sku-2": {"category": "home", "price": 35},
    "sku-3": {"category": "travel", "price": 480},
}

# Every worker runs this line: the first creates the store, and the others join it.
live = LiveAgent(
    AutoSelect(pools.default()),
    store=os.environ.get("STORE", "state.db"),
    reward_timeout=600,
    default_reward=0,
)


class DecisionRequest(BaseModel):
    context: dict[str, Any]
    request_id: str | None = None  # a retry with the same id gets the same decision


class RewardRequest(BaseModel):
    reward: float


@asynccontextmanager
async def close_agent_on_shutdown(app: FastAPI) -> AsyncIterator[None]:
    with live:
        yield


app = FastAPI(lifespan=close_agent_on_shutdown)


# The handlers are not async, so FastAPI runs them in threads, and the event loop never waits for the disk.
@app.post("/decisions")
def create_decision(body: DecisionRequest) -> dict[str, Any]:
    decision = live.decide(body.context, actions=CATALOG, request_id=body.request_id)
    return {"id": decision.id, "action": decision.action, "worker": os.getpid()}


@app.post("/decisions/{decision_id}/reward")
def record_reward(decision_id: str, body: RewardRequest) -> dict[str, Any]:
    return {"status": live.resolve(decision_id, body.reward), "worker": os.getpid()}


@app.get("/report")
def get_report() -> Any:
    return json.loads(live.get_report().to_json(orient="records"))  # to_json writes NaN as null


@app.exception_handler(ValueError)
def report_invalid_input(request: Request, error: ValueError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, status_code=422)


@app.exception_handler(StoreError)
def report_store_failure(request: Request, error: StoreError) -> JSONResponse:
    return JSONResponse({"detail": "the store is unavailable: retry the request"}, status_code=503)
