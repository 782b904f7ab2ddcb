// Acts as the agent with the official MCP SDK, which checks each result against its schema.
// It prints "waiting", then the experiment's id; reads the run's id; and prints the results.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ToolListChangedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";

const [transportName, gatewayProgram, gatewayUrl, token] = process.argv.slice(2);
const transport =
  transportName === "stdio"
    ? new StdioClientTransport({ command: gatewayProgram, args: ["--stdio"], env: process.env, stderr: "ignore" })
    : new StreamableHTTPClientTransport(new URL("/mcp", gatewayUrl), {
        requestInit: { headers: { authorization: `Bearer ${token}` } },
      });
setTimeout(() => assert.fail("the flow timed out after 120 s"), 120_000).unref();

const client = new Client({ name: "dsh-eval-test", version: "0" });
const toolListChanged = new Promise((resolve) =>
  client.setNotificationHandler(ToolListChangedNotificationSchema, resolve),
);
await client.connect(transport);
assert.deepEqual((await client.listTools()).tools, []);
console.log("waiting");
await toolListChanged;
assert.equal((await client.listTools()).tools.length, 7);

async function callTool(name, args) {
  const result = await client.callTool({ name, arguments: args });
  assert.ok(!result.isError, result.content[0].text);
  return result.structuredContent;
}

const library = await callTool("eval_conditions", {});
const { experimentId: experiment } = await callTool("eval_plan_draft", {
  name: "SDK",
  dataset: library.datasets[0].id,
  conditions: ["hasty"],
  new_conditions: [{ id: "careful", from: "hasty", model: "careful" }],
});
assert.equal((await callTool("eval_plan_validate", { experiment })).ok, true);
const refusal = await client.callTool({ name: "eval_cells", arguments: { runId: "x" } });
assert.ok(refusal.isError && refusal.content[0].text.includes("run_id"));
console.log(experiment);

const [runId] = await once(createInterface({ input: process.stdin }), "line");
while (!(await callTool("eval_run_status", { run_id: runId })).resultsReady) {
  await sleep(50);
}
assert.equal((await callTool("eval_cells", { run_id: runId, bucket: "done" })).matched, 96);
const { results, answers } = await callTool("eval_experiment_get", { experiment });
const { content } = await callTool("eval_experiment_get", { experiment, answer: answers[0].cell, file: "solution.sh" });
await callTool("eval_analysis_write", { experiment, path: "analysis/sdk.md", content });
console.log(JSON.stringify(results));
await client.close();
