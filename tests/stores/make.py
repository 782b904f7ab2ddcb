"""Writes a small home and an evolve directory, with the output of commands on them, for later versions to open.

python3 -B tests/stores/make.py target/debug tests/stores/FORMAT.tar.gz
"""

import json
import sys
import tempfile
from pathlib import Path

from deployment import Deployment

PROBE = """grep -q right "$2/answer" && pass=true || pass=false
echo "{\\"schema\\":\\"dataseek.verdict/1\\",\\"criterion\\":\\"C\\",\\"pass\\":$pass,\\"evidence\\":\\"seen\\"}" >"$6"
"""
RUBRIC = "items:\n- {id: C, weight: 1}\n- {id: useful, kind: human, weight: 3, criterion: It is useful.}\n"
# The transcript is long enough to be stored outside the database.
SUBJECT = '[ $DSH_EVAL_STAGE = solve ] || exit 0; yes line | head -n 80000 >&2; echo "$DSH_EVAL_MODEL" | tee answer'
PLUGIN = """import { defineTool } from '@deepseek-ai/dsh-tools';
export const inject = ['tools'];
export function apply(ctx) {
  ctx.tools.register(defineTool({
    name: 'kept_tool', description: 'Says that it was kept.', parameters: {},
    output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] },
    execute: async () => 'kept',
  }));
}
"""
PLUGIN_MANIFEST = {
    "id": "kept",
    "kind": "tool",
    "inject": ["tools"],
    "entry": "plugin.js",
    "constraints": {"network": False, "shell": False},
}
LAYERS = [{"name": name} for name in ["visible", "verify", "grading"]]
FILES = {
    "harness.json": json.dumps({"name": "sh", "command": ["sh", "-c", SUBJECT]}),
    "candidate/manifest.json": json.dumps(PLUGIN_MANIFEST),
    "candidate/plugin.js": PLUGIN,
    "repo/datasets/s/dataset.json": json.dumps({"id": "s", "layers": LAYERS}),
    "repo/datasets/s/manifest.yml": "stages:\n- id: solve\n",
    "repo/datasets/s/verify/probes/check.sh": PROBE,
    **{f"repo/datasets/s/items/t{index}/visible/task.md": f"Task {index}" for index in range(2)},
    **{f"repo/datasets/s/items/t{index}/grading/rubric.yml": RUBRIC for index in range(2)},
}


def solidify_plugin(deployment: Deployment) -> None:
    for arguments in [
        "stage candidate --signal-kind tool_error",
        "validate",
        "mount",
        "score --samples 10 --success-delta 2 --retry-delta -1",
        "solidify --confirm",
    ]:
        deployment.run_command(f"tool-gateway evolve {arguments}")


def draft_experiment(deployment: Deployment, name: str) -> str:
    draft = deployment.run_cli(f"draft --name {name} --dataset d/s --conditions right,wrong --reps 1")
    return str(draft["experimentId"])


def run_and_close(deployment: Deployment, experiment: str) -> None:
    deployment.run_cli(f"run {experiment} --yes --wait")
    ticket = deployment.run_cli(f"review {experiment} --list")["tickets"][0]["ticket"]
    deployment.run_cli(f"review {experiment} --ticket {ticket} --pass useful --evidence read")
    analysis = {"experiment": experiment, "path": "analysis/a.md", "content": "The first is right. 对。"}
    deployment.call_tool("eval_analysis_write", analysis)
    deployment.run_cli(f"close {experiment} --exit flagged --reason small")


def populate_home(deployment: Deployment) -> dict[str, object]:
    """Returns the content of read.json, which tests/stores.rs compares with."""
    deployment.run_cli(f"dataset add d file://{deployment.directory}/repo")
    deployment.run_cli("harness add harness.json")
    for model in ["right", "wrong"]:
        deployment.run_cli(f"conditions new {model} --harness sh --model {model}")

    closed = draft_experiment(deployment, "closed")
    external = draft_experiment(deployment, "external")
    draft = draft_experiment(deployment, "draft")
    run_and_close(deployment, closed)
    deployment.run_cli(f"run {external} --yes --external")
    deployment.back_up_home()

    commands = [
        "conditions list",
        "audit",
        f"cells {external}",
        f"cells {closed}",
        f"status {closed}",
        f"show {closed} analysis/a.md",
        f"cell show {closed} t0-right-rep1",
        f"show {closed} answer --answer t1-wrong-rep1",
    ]
    outputs = {command: deployment.run_cli(command) for command in commands}
    # The backup does not contain the outcome of its own audit entry.
    del outputs["audit"]["entries"][0]["outcome"]
    scores = deployment.run_cli(f"report {closed}")["conditions"]
    return {"closed": closed, "draft": draft, "scores": scores, "reads": outputs}


def main() -> None:
    program_directory, archive_path = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as directory:
        deployment = Deployment(program_directory, Path(directory))
        deployment.write_files(FILES)
        deployment.commit_repository("repo")
        solidify_plugin(deployment)
        with deployment.run_service():
            expected_outputs = populate_home(deployment)
        deployment.write_files({"read.json": json.dumps(expected_outputs)})
        deployment.write_archive(archive_path, ["home", ".evolve", "read.json"])


if __name__ == "__main__":
    main()
