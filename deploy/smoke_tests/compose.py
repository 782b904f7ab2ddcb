"""Tests the Compose deployment, with the real dsh against a scripted model."""

import json
import os
import secrets
import tempfile
from pathlib import Path
from typing import Any

from common import DEPLOY_DIRECTORY, assert_equal, call_tool, find_free_port, get_http_status, run_command, wait_until

PROJECT_NAME = f"dsh-eval-smoke-{secrets.token_hex(3)}"
GATEWAY_PORT = find_free_port()
GATEWAY_URL = f"http://127.0.0.1:{GATEWAY_PORT}"


def run_compose(*arguments: str, stdin: str = "") -> str:
    compose_file = str(DEPLOY_DIRECTORY / "compose.yaml")
    return run_command("docker", "compose", "-p", PROJECT_NAME, "-f", compose_file, *arguments, stdin=stdin)


def run_cli(*arguments: str) -> Any:
    token_setting = "DSH_EVAL_OPERATOR_TOKEN_FILE=/state/home/operator.token"
    return json.loads(run_compose("exec", "-T", "-e", token_setting, "service", "dsh-eval", "--json", *arguments))


def start_deployment() -> str:
    """Starts the gateway before the service, and returns the agent token."""
    run_compose("up", "-d", "--wait", "gateway")
    statuses = [get_http_status(f"{GATEWAY_URL}/{path}") for path in ("healthz", "readyz")]
    assert_equal("the gateway is healthy and pending", statuses, [200, 503])

    run_compose("up", "-d", "--wait")
    wait_until("the gateway is ready", lambda: get_http_status(f"{GATEWAY_URL}/readyz") == 200)
    gateway_files = run_compose("exec", "-T", "gateway", "find", "/tokens", "/state", "-type", "f")
    assert_equal("the gateway has only the agent token", gateway_files, "/tokens/agent.token\n")

    service_url = run_cli("lab")["lab"].split("/lab/")[0]
    assert_equal("the lab requires sign-in", get_http_status(service_url), 401)
    return run_compose("exec", "-T", "gateway", "cat", "/tokens/agent.token").strip()


def test_effort_comparison_and_restart(token: str) -> None:
    def call_gateway(tool_name: str, **arguments: object) -> Any:
        return call_tool(GATEWAY_URL, token, tool_name, arguments)

    def get_results() -> Any:
        return call_gateway("eval_experiment_get", experiment=experiment)["results"]

    # first-start.sh registers the example in the background.
    wait_until(
        "the example is registered", lambda: call_gateway("eval_conditions")["datasets"][0]["id"] == "examples/shell"
    )
    model_source = (Path(__file__).parent / "model.py").read_text()
    run_compose("exec", "-d", "service", "python3", "-c", model_source)
    run_cli("conditions", "new", "high", "--from", "dsh-high", "--endpoint", "http://127.0.0.1:3199")
    experiment = call_gateway(
        "eval_plan_draft",
        name="High or low",
        dataset="examples/shell",
        items=["gcd"],
        conditions=["high"],
        new_conditions=[{"id": "low", "from": "high", "reasoning": "low"}],
        reps=1,
    )["experimentId"]
    confinement = run_cli("run", experiment, "--dry-run")["confinement"]
    assert_equal("cells are confined", confinement in ("landlock", "namespaces"), True)

    run_cli("run", experiment, "--yes", "--wait")
    results = get_results()
    means = [condition["mean"] for condition in results["conditions"]]
    assert_equal("only high effort solved the task, by a shell call", means, [1, 0])
    call_gateway("eval_analysis_write", experiment=experiment, path="analysis/a.md", content="Seen")

    run_compose("rm", "--stop", "--force", "service")
    wait_until("the gateway is pending again", lambda: get_http_status(f"{GATEWAY_URL}/readyz") == 503)
    run_compose("up", "-d", "--wait")
    wait_until("the results are readable after the restart", lambda: get_results() == results)
    analysis = call_gateway("eval_experiment_get", experiment=experiment, file="a.md")
    assert_equal("the analysis is readable after the restart", analysis["content"], "Seen")


def test_mounted_dataset(dataset_directory: Path) -> None:
    repository = str(dataset_directory / "mine")
    run_command("git", "init", "-q", "-b", "main", repository)
    run_command("cp", "-R", f"{DEPLOY_DIRECTORY.parent}/examples/tasks/.", repository)
    run_command("git", "-C", repository, "add", "-A")
    run_command("git", "-C", repository, "-c", "user.name=smoke", "-c", "user.email=", "commit", "-qm", "Add tasks")

    registration = run_cli("dataset", "add", "mine", "/datasets/mine")["registration"]
    assert_equal("a mounted dataset is read without errors", registration["problems"], [])


def test_container_cells() -> None:
    socket_path = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")
    socket_group = Path(socket_path).stat().st_gid
    image = os.environ["DSH_EVAL_IMAGE"]
    os.environ.update(DOCKER_SOCKET=socket_path, DOCKER_GID=str(socket_group), DSH_EVAL_ALLOW_IMAGE=image)
    run_compose("-f", str(DEPLOY_DIRECTORY / "compose.docker.yaml"), "up", "-d", "--wait")

    harness = {"name": "socket-check", "command": ["sh", "-c", "[ ! -e /var/run/docker.sock ] && id -u"]}
    run_compose("exec", "-T", "service", "tee", "/tmp/harness.json", stdin=json.dumps(harness))
    run_cli("harness", "add", "/tmp/harness.json")
    run_cli("conditions", "new", "socket-check", "--harness", "socket-check", "--model", "none", "--container")
    draft_arguments = ["draft", "--name=Contained", "--dataset=mine/shell", "--items=gcd", "--reps=1"]
    draft_arguments.append("--conditions=socket-check")

    local_experiment = run_cli(*draft_arguments)["experimentId"]
    review_command = f"dsh-eval run --dry-run {local_experiment} 2>&1 || true"
    review = run_compose("exec", "-T", "service", "sh", "-c", review_command)
    assert_equal("local cells are refused while the socket is mounted", "ENGINE_EXPOSED" in review, True)

    experiment = run_cli(*draft_arguments, "--unit-image", image)["experimentId"]
    run_cli("run", experiment, "--yes", "--wait")
    assert_equal("a cell runs in a container", run_cli("cells", experiment)["cells"][0]["outcome"], "completed")

    run_cli("conditions", "new", "contained", "--from", "dsh-low", "--container")
    condition = run_cli("conditions", "provision", "contained")["conditions"][0]
    assert_equal("dsh starts in a container", condition["status"], "ready")


def main() -> None:
    with tempfile.TemporaryDirectory() as dataset_directory:
        Path(dataset_directory).chmod(0o755)
        os.environ.update(
            DSH_EVAL_PORT=str(find_free_port()),
            DSH_EVAL_GATEWAY_PORT=str(GATEWAY_PORT),
            DSH_EVAL_DATASETS=dataset_directory,
            DEEPSEEK_API_KEY="scripted-model",
        )
        if "DSH_EVAL_IMAGE" not in os.environ:
            os.environ["DSH_EVAL_IMAGE"] = "dsh-eval:local"
            run_compose("build")

        try:
            agent_token = start_deployment()
            test_effort_comparison_and_restart(agent_token)
            test_mounted_dataset(Path(dataset_directory))
            test_container_cells()
        except BaseException:
            print(run_compose("logs", "--tail", "40"))
            raise
        finally:
            run_compose("down", "--volumes")


main()
