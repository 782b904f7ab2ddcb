import { defineTool } from "@deepseek-ai/dsh-tools";

export const name = "ID";
export const inject = ["tools"];

const TARGET = "";
const MAX_ATTEMPTS = 6;
const INITIAL_BACKOFF_MS = 200;
/** Reason codes of failures that a retry cannot fix. */
const PERMANENT_ERROR = /INVALID|NOT_FOUND|EXISTS|LIMIT/;

/** @param {number} attempt */
function waitForBackoff(attempt) {
  const delayMs = INITIAL_BACKOFF_MS * 2 ** (attempt - 1);
  return new Promise((resolve) => setTimeout(resolve, delayMs));
}

/**
 * @typedef {{isError: boolean, value?: unknown, content: {text: string}[], error: {code: string, message: string}}} Result
 * @param {{tools: {register: (tool: object) => unknown, execute: (call: object) => Promise<Result>}}} ctx
 */
export function apply(ctx) {
  ctx.tools.register(
    defineTool({
      name: "NAME",
      description: `Use this when ${TARGET} fails for a while, as with HTTP 429. It calls ${TARGET} up to ${MAX_ATTEMPTS} times, with growing pauses. If only you can call ${TARGET}, it pauses for you.`,
      parameters: {
        arguments: { type: "object", description: `The arguments for ${TARGET}` },
        failures: { type: "integer", description: `How often ${TARGET} has just failed in a row` },
      },
      output: {
        schema: { type: "object", properties: { value: { type: "json" }, text: { type: "string", required: true } } },
        /** @type {(args: unknown, result: {text: string}) => object[]} */
        render: (_args, { text }) => [{ type: "text", text }],
      },
      /** @param {{arguments?: object, failures?: number}} args */
      async execute({ arguments: targetArguments = {}, failures = 1 }) {
        for (let attempt = 1; ; attempt++) {
          const result = await ctx.tools.execute({ name: TARGET, arguments: targetArguments });
          const { isError, value, content, error } = result;
          if (!isError) return { value, text: content[0].text };

          // The target is one of the host's own tools, which only the caller can call.
          if (error.code === "TOOL_UNKNOWN") {
            await waitForBackoff(Math.min(failures + 2, MAX_ATTEMPTS + 1));
            return { text: `The pause is over. Call ${TARGET} now.` };
          }

          if (attempt === MAX_ATTEMPTS || PERMANENT_ERROR.test(error.code)) {
            throw new Error(`${error.message} (try ${attempt})`);
          }
          await waitForBackoff(attempt);
        }
      },
    }),
  );
}
