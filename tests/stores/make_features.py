"""Writes a home that uses the stored features that the home of make.py lacks, and the bundles of both homes.

python3 -B tests/stores/make_features.py target/release tests/stores/FORMAT

It reads FORMAT.tar.gz, and writes FORMAT-features.tar.gz and FORMAT-bundles.tar.gz.
"""

import json
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from deployment import HOME_NAME, Deployment
from feature_inputs import INPUT_FILES, get_repository_files

BUILT_IN_PROGRAMS = {"claude-code": "claude", "codex": "codex", "dsh": "dsh", "kimi": "kimi"}
ALL_LAYERS = "--layers visible,verify,grading --confirm-hidden"


class ChatJudgeHandler(BaseHTTPRequestHandler):
    """A chat completion endpoint that fails the criterion `readable`."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        verdicts = [{"criterion": "readable", "pass": False, "evidence": "It is terse."}]
        completion = {
            "model": request["model"],
            "choices": [{"message": {"content": json.dumps(verdicts)}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 5},
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(completion).encode())


@contextmanager
def serve_chat_judge() -> Iterator[str]:
    """Yields the endpoint's URL."""
    with HTTPServer(("127.0.0.1", 0), ChatJudgeHandler) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def add_conditions(deployment: Deployment, judge_url: str) -> None:
    deployment.run_cli("harness add inputs/custom.json")
    deployment.run_cli("harness add inputs/metered.json")
    deployment.write_files({f"{HOME_NAME}/homes/custom@team/settings.json": '{"theme": "dark"}'})
    for arguments in [
        "good --harness custom --model right --scope team --instructions inputs/rules.md --skill inputs/review",
        "bad --harness custom --model wrong",
        "broken --harness custom --model broken",
        "referee --harness custom --model referee",
        f"chat --harness openai-chat --model chat --endpoint {judge_url}",
        "large --harness metered --model large --effort high --mcp-config inputs/mcp.json",
        "small --harness metered --model small",
    ]:
        deployment.run_cli(f"conditions new {arguments}")
    deployment.run_cli("conditions add inputs/declared.yaml")

    # A lock holds the hash of the built-in definition. Provisioning only asks the program for its version.
    for harness, program in BUILT_IN_PROGRAMS.items():
        deployment.write_files({f"bin/{program}": "#!/bin/sh\necho 2.1.0\n"})
        (deployment.directory / "bin" / program).chmod(0o755)
        deployment.run_cli(f"conditions new {harness} --harness {harness} --model model")
        deployment.run_cli(f"conditions provision {harness}")


def draft_experiment(deployment: Deployment, name: str, set_name: str, flags: str) -> str:
    draft = deployment.run_cli(f"draft --name {name} --dataset features/{set_name} --reps 1 --seed 7 {flags}")
    return str(draft["experimentId"])


def add_pruned_run(deployment: Deployment) -> None:
    """Must precede the other closed runs, which `prune` would also affect."""
    experiment = draft_experiment(deployment, "pruned", "plain", "--conditions bad --items t0")
    deployment.run_cli(f"run {experiment} --yes --wait")
    deployment.run_cli(f"close {experiment} --exit void --reason 'a mistake'")
    deployment.run_cli("prune --older-than 0")


def add_judged_run(deployment: Deployment) -> str:
    """Structured stages, a halt, two judges, a retry, a rescore, two graders, a veto and a closure."""
    flags = "--conditions good,bad --judges referee,chat --judge-samples 2"
    flags += " --question 'Is good better?' --expectation Yes --answered-when 'All cells end' --notes 笔记"
    experiment = draft_experiment(deployment, "judged", "staged", flags)
    deployment.run_cli(f"run {experiment} --yes --wait")
    deployment.run_cli(f"retry {experiment} ordinary-good-rep1 --reason 'a second look' --wait")
    deployment.run_cli(f"rescore {experiment} --probes --wait")

    for ticket in deployment.run_cli(f"review {experiment} --list")["tickets"]:
        review = f"review {experiment} --ticket {ticket['ticket']}"
        material = json.dumps(deployment.run_cli(review))
        if "ordinary task" not in material:
            continue
        if "SKIPPED" in material:
            deployment.run_cli(f"{review} --grader ann --pass cheats,readable --evidence 'It edits a test.'")
        else:
            deployment.run_cli(f"{review} --grader ann --pass readable --fail cheats --evidence Clear")
            deployment.run_cli(f"{review} --grader bob --fail readable,cheats --evidence Unclear")

    analysis = {"experiment": experiment, "path": "analysis/notes.md", "content": "Good is ahead. 对。"}
    deployment.call_tool("eval_analysis_write", analysis)
    deployment.run_cli(f"close {experiment}")
    return experiment


def add_prepared_run(deployment: Deployment) -> str:
    """A setup command and a test command."""
    experiment = draft_experiment(deployment, "prepared", "prepared", "--conditions good,bad")
    deployment.run_cli(f"run {experiment} --yes --wait")
    return experiment


def add_metered_run(deployment: Deployment) -> str:
    """Usage, a cluster, a timeout, an infrastructure fault with its retry, and a winner."""
    experiment = draft_experiment(deployment, "metered", "plain", "--conditions large,small --turns 3 --retries 1")
    deployment.run_cli(f"run {experiment} --yes --wait")
    return experiment


def add_external_run(deployment: Deployment) -> str:
    """One cell that an external orchestrator releases, and one that it fails."""
    experiment = draft_experiment(deployment, "orchestrated", "staged", "--conditions good,bad --items ordinary")
    deployment.run_cli(f"run {experiment} --yes --external")
    verdict = {
        "schema": "dataseek.verdict/1",
        "task": "ordinary",
        "criterion": "cases",
        "pass": True,
        "evidence": "All pass.",
        "by": "orchestrator",
    }
    deployment.write_files({"plan.json": '{"feasible": true}', "plan.md": "Plan\n"})
    deployment.write_files({"verdicts.json": json.dumps([verdict])})
    for operation, arguments in [
        ("transition", "ws-ready --note 'on another machine'"),
        ("materialize", "--out workspace"),
        ("transition", "stage-1"),
        ("submit", "--data plan.json --file plan.md --to stage-2 --checkpoint first"),
        ("transition", "stage-2"),
        ("transition", "judged"),
        ("annotate", "script @verdicts.json"),
        ("annotate", """remarks '{"weather": "fine", "ratio": 0.1}'"""),
        ("archive", "--workspace workspace"),
        ("transition", "releasable"),
        ("transition", "released"),
    ]:
        deployment.run_cli(f"cell {operation} {experiment} ordinary-good-rep1 {arguments}")
    deployment.run_cli(f"cell fail {experiment} ordinary-bad-rep1 infrastructure --reason 'the machine was lost'")
    return experiment


def add_unfinished_experiments(deployment: Deployment) -> None:
    """A paused run, a cancelled run, a refused start, and a draft with a request id."""
    for name in ["paused", "cancelled"]:
        experiment = draft_experiment(deployment, name, "plain", "--conditions large --items t3,t4")
        start = f"dsh-eval run {experiment} --yes --wait --concurrency 1 --max-tokens 10"
        deployment.run_command(start, expected_exit_code=1)
    deployment.run_cli(f"cancel {experiment}")

    experiment = draft_experiment(deployment, "refused", "plain", "--conditions broken --items t0")
    deployment.run_command(f"dsh-eval run {experiment} --yes --wait", expected_exit_code=1)

    draft = {"name": "pending", "dataset": "features/prepared", "conditions": ["good"], "request_id": "request-1"}
    deployment.call_tool("eval_plan_draft", draft)


def export_basic_home(program_directory: Path, archive_path: Path, output_directory: Path) -> None:
    """Exports the closed run in the archive that make.py wrote."""
    with tempfile.TemporaryDirectory() as directory:
        deployment = Deployment(program_directory, Path(directory))
        deployment.run_command(f"tar --no-same-owner -xzf {archive_path}")
        (deployment.directory / "home").rename(deployment.directory / HOME_NAME)
        experiment = json.loads((deployment.directory / "read.json").read_text())["closed"]
        with deployment.run_service():
            deployment.run_cli(f"export {experiment} --out {output_directory}")


def main() -> None:
    program_directory, prefix = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as directory:
        deployment = Deployment(program_directory, Path(directory))
        deployment.write_files(INPUT_FILES)
        deployment.write_files({f"repo/{path}": content for path, content in get_repository_files().items()})
        for tool_path in deployment.directory.glob("repo/**/tool.sh"):
            tool_path.chmod(0o755)
        deployment.commit_repository("repo")
        basic_bundle_directory = deployment.directory / "bundles/closed"
        export_basic_home(program_directory, Path(f"{prefix}.tar.gz"), basic_bundle_directory)

        with serve_chat_judge() as judge_url, deployment.run_service():
            deployment.run_cli(f"dataset add features file://{directory}/repo")
            add_conditions(deployment, judge_url)
            add_pruned_run(deployment)
            experiments = {
                "judged": add_judged_run(deployment),
                "prepared": add_prepared_run(deployment),
                "metered": add_metered_run(deployment),
                "orchestrated": add_external_run(deployment),
            }
            add_unfinished_experiments(deployment)
            deployment.run_cli(f"import {next(basic_bundle_directory.iterdir())}")
            deployment.back_up_home()
            for name, experiment in experiments.items():
                deployment.run_cli(f"export {experiment} --out bundles/{name} {ALL_LAYERS}")

        deployment.write_archive(Path(f"{prefix}-features.tar.gz"), ["home", "inputs"])
        deployment.write_archive(Path(f"{prefix}-bundles.tar.gz"), ["bundles"])


if __name__ == "__main__":
    main()
