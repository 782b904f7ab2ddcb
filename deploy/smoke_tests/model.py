"""A scripted model on loopback. At high effort it makes one shell call, which writes a solution."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

SOLUTION_COMMAND = "echo 'a=$1 b=$2; while [ $b != 0 ]; do c=$((a % b)) a=$b b=$c; done; echo $a' >solution.sh"


def build_events(request: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the reply as the stream events of Anthropic's Messages API."""
    conversation = json.dumps(request["messages"])
    is_high_effort = request.get("output_config", {}).get("effort") == "high"
    block: dict[str, object]
    if is_high_effort and "solution.sh" in conversation and "tool_result" not in conversation:
        arguments = json.dumps({"command": SOLUTION_COMMAND, "description": "Write the solution"})
        block = {"type": "tool_use", "id": "call", "name": "bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": arguments}
        stop_reason = "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": "READY"}
        stop_reason = "end_turn"

    message = {"id": "m", "role": "assistant", "model": request["model"], "content": [], "usage": {"input_tokens": 9}}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]


class ModelHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in build_events(request):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


ThreadingHTTPServer(("127.0.0.1", 3199), ModelHandler).serve_forever()
