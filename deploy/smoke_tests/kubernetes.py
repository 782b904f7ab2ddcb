"""Tests the manifests with a run in pods, during which a subject's pod and then the service's pod are deleted."""

import json
import os
import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Any

from common import DEPLOY_DIRECTORY, assert_equal, run_command, wait_until

NAMESPACE = f"dsh-eval-smoke-{secrets.token_hex(3)}"
CELL_NAMESPACE = f"{NAMESPACE}-cells"
CELL_IMAGE = os.environ.get("DSH_EVAL_CELL_IMAGE", "busybox:stable")
# The subject multiplies the task's number by its model name. It fails without its key, or if it can
# see a service account token.
SETUP_SCRIPT = r"""set -eu
{ echo id,prompt,expected; for n in $(seq 10); do echo "t$n,$n,$((n * 2))"; done; } >/tmp/rows.csv
dsh-eval dataset import /tmp/rows.csv --out /state/tasks --set doubles --add smoke
cat >/tmp/sh.yaml <<'END'
name: sh
command:
  - sh
  - -c
  - |
    [ "$SMOKE_KEY" ] && [ ! -e /var/run/secrets ] || exit 1
    [ {stage} != readiness ] || exit 0
    n=$(tail -n 1)
    sleep 2
    echo $((n * {model}))
END
dsh-eval harness add /tmp/sh.yaml
for factor in 2 3; do
  dsh-eval conditions new "times$factor" --harness sh --model $factor --env SMOKE_KEY --container
done
"""


def run_kubectl(*arguments: str, stdin: str = "") -> str:
    return run_command("kubectl", "--namespace", NAMESPACE, *arguments, stdin=stdin)


def list_resources(kind: str, *arguments: str) -> Any:
    return json.loads(run_kubectl("get", kind, "--output", "json", *arguments))["items"]


def run_cli(*arguments: str) -> Any:
    return json.loads(run_kubectl("exec", "deployment/eval-service", "--", "dsh-eval", "--json", *arguments))


def render_manifests(directory: Path) -> str:
    """Returns the shipped manifests with this test's namespaces and images, and the API server's own address."""
    shutil.copytree(DEPLOY_DIRECTORY / "kubernetes", directory / "base")
    selector = "kubernetes.io/service-name=kubernetes"
    api_server = list_resources("endpointslices", "--namespace", "default", "--selector", selector)[0]
    variables = [
        {"name": "KUBERNETES_SERVICE_HOST", "value": api_server["endpoints"][0]["addresses"][0]},
        {"name": "KUBERNETES_SERVICE_PORT", "value": str(api_server["ports"][0]["port"])},
    ]
    patch = [
        {"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": variable} for variable in variables
    ]
    settings = {
        "name": "settings",
        "namespace": "dsh-eval",
        "behavior": "merge",
        "literals": [f"DSH_EVAL_ALLOW_IMAGE={CELL_IMAGE}", "DSH_EVAL_MAX_UNITS=4"],
    }
    overlay = {
        "resources": ["base"],
        "patches": [{"target": {"kind": "Deployment", "name": "eval-service"}, "patch": json.dumps(patch)}],
        "configMapGenerator": [settings],
    }
    (directory / "kustomization.yaml").write_text(json.dumps(overlay))

    manifests = run_command("kubectl", "kustomize", str(directory))
    manifests = manifests.replace("dsh-eval-cells", CELL_NAMESPACE)
    manifests = manifests.replace(": dsh-eval\n", f": {NAMESPACE}\n")
    return manifests.replace("dsh-eval:local", os.environ["DSH_EVAL_IMAGE"])


def create_host_volume(directory: Path) -> None:
    directory.mkdir()
    directory.chmod(0o777)
    spec = {
        "capacity": {"storage": "20Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(directory)},
        "claimRef": {"namespace": NAMESPACE, "name": "state"},
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": NAMESPACE}, "spec": spec}
    run_kubectl("apply", "-f", "-", stdin=json.dumps(volume))


def start_deployment(directory: Path) -> None:
    """A minimal cluster has no Service proxy, DNS or storage class, so this depends on none of them."""
    run_command("kubectl", "apply", "-f", "-", stdin=render_manifests(directory))
    tokens = [f"--from-literal={role}={secrets.token_hex(20)}" for role in ("agent", "operator")]
    run_kubectl("create", "secret", "generic", "keys", "--from-literal=SMOKE_KEY=key-of-the-smoke-test")
    run_kubectl("create", "secret", "generic", "tokens", *tokens)
    if not list_resources("storageclasses"):
        create_host_volume(directory / "state")
    run_kubectl("rollout", "status", "deployment/eval-service", "--timeout=300s")

    service_address = list_resources("pods", "--selector", "app=eval-service")[0]["status"]["podIP"]
    run_kubectl("set", "env", "deployment/tool-gateway", f"DSH_EVAL_URL=http://{service_address}:3180")
    run_kubectl("rollout", "status", "deployment/tool-gateway", "--timeout=300s")
    status_arguments = ["exec", "deployment/tool-gateway", "--", "tool-gateway", "status", "--json"]
    wait_until("a gateway lists the tools", lambda: json.loads(run_kubectl(*status_arguments))["ready"])


def list_running_subject_pods() -> list[str]:
    pods = list_resources("pods", "--namespace", CELL_NAMESPACE, "--selector", "dsh-eval/role=player")
    return [
        pod["metadata"]["name"]
        for pod in pods
        if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
    ]


def delete_subject_pod() -> str:
    """Raises IndexError if no subject is running."""
    return run_kubectl("delete", "pod", "--namespace", CELL_NAMESPACE, list_running_subject_pods()[0], "--wait=false")


def count_done_cells(run_id: str) -> int:
    return int(run_cli("status", run_id)["buckets"]["done"])


def test_run_recovers_from_pod_deletion() -> None:
    run_kubectl("exec", "deployment/eval-service", "--", "sh", "-c", SETUP_SCRIPT)
    # The service must not remove a pod that belongs to another home.
    pod_flags = ["--namespace", CELL_NAMESPACE, "--image", CELL_IMAGE, "--labels=dsh-eval/home=another"]
    run_kubectl("run", "unrelated", *pod_flags, "--", "sleep", "3600")
    plan = ["--dataset", "smoke/doubles", "--conditions", "times2,times3", "--reps", "2", "--unit-image", CELL_IMAGE]
    experiment = run_cli("draft", "--name", "Pods", *plan)["experimentId"]
    run_id = run_cli("run", experiment, "--yes", "--concurrency", "6")["runId"]

    wait_until("4 cells are done", lambda: count_done_cells(run_id) >= 4)
    wait_until("a subject's pod is deleted", delete_subject_pod)
    wait_until("16 cells are done", lambda: count_done_cells(run_id) >= 16)
    wait_until("a subject is running", list_running_subject_pods)
    run_kubectl("delete", "pod", "--selector", "app=eval-service", "--grace-period=0", "--force")
    wait_until("the run ends", lambda: run_cli("status", run_id)["status"] == "judging", timeout_seconds=900)

    report = run_cli("report", run_id)
    scores = [(condition["mean"], condition["scored"], condition["missing"]) for condition in report["conditions"]]
    assert_equal("every cell is scored", scores, [(1, 20, 0), (0, 20, 0)])
    assert_equal("the first condition wins", report["pairs"][0]["verdict"], "a")
    cells = run_cli("cells", run_id)["cells"]
    assert_equal("interrupted cells ran again", any(cell["attempt"] > 1 for cell in cells), True)

    list_arguments = ["get", "pods,secrets", "--namespace", CELL_NAMESPACE, "--output", "name"]
    wait_until("only the unrelated pod remains", lambda: run_kubectl(*list_arguments) == "pod/unrelated\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        try:
            start_deployment(Path(directory))
            test_run_recovers_from_pod_deletion()
        except BaseException:
            print(run_kubectl("get", "pods"))
            print(run_kubectl("logs", "--selector", "app=eval-service", "--tail", "20"))
            raise
        finally:
            run_kubectl("delete", "pods", "--all", "--namespace", CELL_NAMESPACE, "--now", "--wait=false")
            run_kubectl("delete", "namespace", NAMESPACE, CELL_NAMESPACE, "--ignore-not-found")
            run_kubectl("delete", "persistentvolume", NAMESPACE, "--ignore-not-found")


main()
