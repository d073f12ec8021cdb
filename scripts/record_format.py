"""Record the current saved-agent format in tests/storage/formats, for every later version to be tested on.

Writes every built-in agent part way through a run, the actions that each takes next, and the declared
fields of every state tag. Never --replace the record of a format that has been released.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from bandit_agents import save
from bandit_agents.storage.registry import find_builtin_tags
from bandit_agents.storage.serialization import FORMAT_VERSION

TESTS_DIRECTORY = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS_DIRECTORY))
from support.registry import FUNCTIONS  # noqa: E402
from support.saved_states import RUNNERS, get_tag_schema  # noqa: E402

STEP_COUNT = 30


def write_json_rows(path: Path, table: dict[str, Any]) -> None:
    rows = (f"{json.dumps(key)}: {json.dumps(row)}" for key, row in table.items())
    path.write_text("{\n" + ",\n".join(rows) + "\n}\n")


def record_agents(directory: Path) -> dict[str, Any]:
    records = {}
    for case, runner in RUNNERS.items():
        agent = runner.create_agent()
        pending_action = runner.play_steps(agent, range(STEP_COUNT))[-1]
        save(agent, directory / f"{case}.bin", functions=FUNCTIONS, allow_pickle=True)
        actions = runner.play_steps(agent, range(STEP_COUNT, 2 * STEP_COUNT), pending_action)
        records[case] = {"step_count": STEP_COUNT, "pending_action": pending_action, "actions": actions}
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="for a format that is not yet released")
    output_directory = TESTS_DIRECTORY / "storage" / "formats" / str(FORMAT_VERSION)
    if not parser.parse_args().replace and output_directory.exists():
        parser.error(f"format {FORMAT_VERSION} is already recorded: raise FORMAT_VERSION, or pass --replace")
    output_directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        write_json_rows(output_directory / "actions.json", record_agents(Path(directory)))
        shutil.make_archive(str(output_directory / "agents"), "xztar", directory)
    write_json_rows(
        output_directory / "schema.json", {tag: get_tag_schema(tag) for tag in sorted(find_builtin_tags())}
    )


if __name__ == "__main__":
    main()
