import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bandit_agents.data import read_log

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
TIMEOUT_SECONDS = 300  # includes compiling the kernels


@pytest.fixture
def call_service(tmp_path):
    """Start the example with two workers. Requests wait in the socket's backlog until a worker is ready."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        options = ["--app-dir", EXAMPLES_DIRECTORY, "--workers", "2", "--fd", str(descriptor)]
        server = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "uvicorn",
                "http_service:app",
                "--timeout-worker-healthcheck",
                "300",
                *options,
            ],
            env=os.environ | {"STORE": str(tmp_path / "state.db")},
            pass_fds=[descriptor],
        )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call_service(path, body=None):
        request = urllib.request.Request(
            url + path, body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)

    yield call_service
    server.terminate()
    server.wait(TIMEOUT_SECONDS)


def test_two_workers_share_decisions_and_rewards(call_service, tmp_path):
    def serve_request(index):
        body = {"context": {"country": "DE", "income": None}, "request_id": f"r-{index}"}
        decision, retry = call_service("/decisions", body), call_service("/decisions", body)
        result = call_service(f"/decisions/{decision['id']}/reward", {"reward": index})
        assert (retry["id"], retry["action"], result["status"]) == (
            decision["id"],
            decision["action"],
            "accepted",
        )
        return decision["worker"] != result["worker"]

    crossed_workers, deadline = [], time.monotonic() + TIMEOUT_SECONDS
    with ThreadPoolExecutor(4) as threads:
        while not any(crossed_workers):
            assert time.monotonic() < deadline, "only one worker answered"
            crossed_workers += threads.map(
                serve_request, range(len(crossed_workers), len(crossed_workers) + 8)
            )
    assert sorted(read_log(tmp_path / "state.db").rewards) == list(range(len(crossed_workers)))
    assert len(call_service("/report")) == 4
    with pytest.raises(urllib.error.HTTPError, match="422") as error:
        call_service("/decisions/unknown/reward", {"reward": 1})
    error.value.close()
