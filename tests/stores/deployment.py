"""Runs one version of the programs in a temporary directory, for the scripts that write test archives."""

import json
import shlex
import socket
import subprocess
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HOME_NAME = "live"


class Deployment:
    """A home, and the environment that points the programs at it. Command lines are split as a shell would."""

    def __init__(self, program_directory: Path, directory: Path) -> None:
        self.directory = directory
        self.address = f"127.0.0.1:{find_free_port()}"
        self.environment = {
            "PATH": f"{program_directory}:{directory}/bin:/usr/bin:/bin",
            "DSH_EVAL_HOME": HOME_NAME,
            "DSH_EVAL_URL": f"http://{self.address}",
        }

    def write_files(self, files: Mapping[str, str]) -> None:
        for name, content in files.items():
            path = self.directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)

    def run_command(self, command_line: str, stdin: str = "", expected_exit_code: int = 0) -> str:
        """Returns the command's stdout."""
        process = subprocess.run(
            shlex.split(command_line),
            cwd=self.directory,
            env=self.environment,
            input=stdin,
            capture_output=True,
            text=True,
            check=False,
        )
        if process.returncode != expected_exit_code:
            raise RuntimeError(
                f"`{command_line}` exited with {process.returncode}, expected {expected_exit_code}:\n"
                f"{process.stdout}{process.stderr}"
            )
        return process.stdout

    def run_cli(self, arguments: str) -> Any:
        return json.loads(self.run_command(f"dsh-eval --json {arguments}"))

    def call_tool(self, name: str, arguments: Mapping[str, object]) -> Any:
        """Calls a tool through a gateway on stdio, and returns the structured result."""
        initialize_params = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "make", "version": "1"},
        }
        messages: list[dict[str, object]] = [
            {"id": 1, "method": "initialize", "params": initialize_params},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": {"name": name, "arguments": arguments}},
        ]
        stdin = "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
        responses = map(json.loads, self.run_command("tool-gateway --stdio", stdin).splitlines())
        result = next(response["result"] for response in responses if response.get("id") == 2)
        if result.get("isError"):
            raise RuntimeError(f"{name} failed: {result['content'][0]['text']}")
        return result["structuredContent"]

    def commit_repository(self, name: str) -> None:
        self.run_command(f"git -C {name} init -qb main --template=")
        self.run_command(f"git -C {name} add .")
        self.run_command(f"git -C {name} -c user.name=dsh-eval -c user.email= commit -qm Tasks")

    @contextmanager
    def run_service(self) -> Iterator[None]:
        command = ["eval-service", "--listen", self.address]
        with subprocess.Popen(
            command, cwd=self.directory, env=self.environment, stdout=subprocess.PIPE, text=True
        ) as service:
            try:
                assert service.stdout is not None
                first_line = service.stdout.readline()
                if not first_line.startswith("listening on"):
                    raise RuntimeError(f"eval-service did not start: its first line is {first_line!r}")
                self.environment["DSH_EVAL_OPERATOR_TOKEN_FILE"] = f"{HOME_NAME}/operator.token"
                yield
            finally:
                service.terminate()

    def back_up_home(self) -> None:
        """Copies the running service's home to the directory `home`."""
        self.run_cli("backup backup.tar")
        (self.directory / "home").mkdir()
        self.run_command("tar -xf backup.tar -C home --exclude=*.sample")

    def write_archive(self, archive_path: Path, member_names: list[str]) -> None:
        """Refuses to replace an archive: its content is the record of a released version."""
        with tarfile.open(archive_path, "x:gz") as archive:
            for name in member_names:
                archive.add(self.directory / name, name)


def find_free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])
