// Runs scenarios of the official MCP conformance suite. It cannot send a token, so a proxy adds one
// and forwards all other headers, Host and Origin included, unchanged.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { fileURLToPath } from "node:url";

const [gatewayUrl, token, ...scenarios] = process.argv.slice(2);
const proxy = createServer((incoming, outgoing) => {
  const headers = { ...incoming.headers, authorization: `Bearer ${token}` };
  const upstreamRequest = request(
    new URL(incoming.url, gatewayUrl),
    { method: incoming.method, headers },
    (response) => {
      outgoing.writeHead(response.statusCode, response.headers).flushHeaders();
      response.pipe(outgoing);
    },
  );
  incoming.pipe(upstreamRequest.on("error", () => outgoing.destroy()));
});
await once(proxy.listen(0, "127.0.0.1"), "listening");

const suitePath = fileURLToPath(new URL("node_modules/.bin/conformance", import.meta.url));
const url = `http://127.0.0.1:${proxy.address().port}/mcp`;
for (const scenario of scenarios) {
  const child = spawn(process.execPath, [suitePath, "server", "--url", url, "--scenario", scenario], {
    stdio: "inherit",
  });
  const [exitCode] = await once(child, "exit");
  if (exitCode !== 0) process.exitCode = 1;
}
process.exit();
