// A DeepSeek Harness row that replaces the browser. Each line on stdin names a preset and holds a
// message or a slash command for that preset's session. Each response is a line that starts with "DRIVER".
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";

export const inject = ["agents", "agentPresets", "commands", "tools"];

export function apply(ctx) {
  const sessions = new Map();
  const createSession = (preset) =>
    ctx.agents.create({
      sessionId: `session-${preset}`,
      meta: { cwd: process.cwd() },
      agentOptions: { provider: "deepseek-official", model: "scripted" },
      setup: async (scope) => {
        await ctx.agentPresets.mount(scope, preset);
      },
    });

  async function handleRequest({ preset, text }) {
    if (!sessions.has(preset)) sessions.set(preset, await createSession(preset));
    const { agent } = sessions.get(preset);
    if (text.startsWith("/")) {
      const result = await ctx.commands.execute(agent, text, [], new AbortController().signal);
      return result ?? null;
    }

    agent.followup({
      id: randomUUID(),
      role: "user",
      content: [{ type: "text", text }],
      source: { kind: "user" },
    });
    await agent.whenIdle();
    return ctx.tools.get("eval_cells", agent)?.[Symbol.for("dsh.tool.origin")] ?? null;
  }

  createInterface({ input: process.stdin }).on("line", async (line) => {
    const response = await handleRequest(JSON.parse(line)).catch((error) => ({ failed: error.stack }));
    process.stdout.write(`\nDRIVER${JSON.stringify(response)}\n`);
  });
}
