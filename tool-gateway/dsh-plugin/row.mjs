// A DeepSeek Harness row that mirrors a tool gateway's registry. It injects nothing itself, because the
// host refuses to start a session while a row is pending.
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { createInterface } from "node:readline";
import { json, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * @typedef {{gateway: string, service: string, tokenFile: string, operatorTokenFile: string, caFile?: string}} Config
 * @typedef {{name: string, description: string, inputSchemaJson: string, readOnly: boolean, origin: object}} Tool
 * @typedef {{url: string, tokenFile: string, caFile?: string}} Target
 * @typedef {{name: string, order: number, text: string}} Section
 * @typedef {{name: string, description: string, hint: string}} Command
 * @typedef {{tools: Tool[], sections: Section[], commands: Command[], wantsOutcomes?: boolean}} Catalog
 * @typedef {{text: string, value?: unknown, isError: boolean}} Reply
 * @typedef {{signal?: AbortSignal, agent?: {session: {id: string}}}} Execution
 * @typedef {(definition: object) => () => void} Register
 * @typedef {object} Context
 * @property {(services: string[], apply: (ctx: Context) => void) => unknown} inject
 * @property {(start: () => () => void) => unknown} effect
 * @property {(event: string, listener: (call: Execution & {name: string}, result: Reply) => void) => unknown} on
 * @property {{warn: (message: string) => void}} logger
 * @property {{register: Register}} tools
 * @property {{section: Register}} systemPrompt
 * @property {{register: Register}} commands
 */

export const name = "dsh-eval";

/** @type {Catalog} */
const EMPTY_CATALOG = { tools: [], sections: [], commands: [] };
const FIRST_CATALOG_TIMEOUT_MS = 2500;
const RECONNECT_DELAY_MS = 250;
/** The gateway sends a heartbeat every two seconds. */
const IDLE_TIMEOUT_MS = 7000;

/**
 * @param {Context} ctx
 * @param {Config} config
 */
export async function apply(ctx, config) {
  const unloadController = new AbortController();
  ctx.effect(() => () => unloadController.abort());

  let catalog = EMPTY_CATALOG;
  /** @type {Set<() => void>} */
  const catalogListeners = new Set();

  /**
   * Keeps the host's registry `service` equal to one list of the catalog.
   * @template {{name: string}} T
   * @param {string} service
   * @param {() => T[]} listItems
   * @param {(ctx: Context, item: T) => () => void} registerItem
   */
  function mirrorRegistry(service, listItems, registerItem) {
    ctx.inject([service], (scope) => {
      /** @type {Map<string, () => void>} */
      const disposers = new Map();
      const updateRegistry = () => syncItems(disposers, listItems(), (item) => registerItem(scope, item), ctx.logger);

      updateRegistry();
      catalogListeners.add(updateRegistry);
      scope.effect(() => () => catalogListeners.delete(updateRegistry));
    });
  }

  ctx.on("tools/result", ({ name, agent }, { isError }) => {
    if (!catalog.wantsOutcomes) return;
    postJson(getGatewayTarget(config, "/tools/outcome"), { name, isError, sessionId: agent?.session.id });
  });

  const firstCatalog = new Promise((resolve) =>
    watchCatalog(config, unloadController.signal, (nextCatalog) => {
      catalog = nextCatalog;
      for (const listener of catalogListeners) listener();
      resolve(undefined);
    }),
  );
  // Wait briefly, so that the first request to the model includes the tools.
  await Promise.race([firstCatalog, sleep(FIRST_CATALOG_TIMEOUT_MS, undefined, { ref: false })]);

  mirrorRegistry(
    "tools",
    () => catalog.tools,
    (scope, tool) => scope.tools.register(createToolDefinition(config, tool)),
  );
  mirrorRegistry(
    "systemPrompt",
    () => catalog.sections,
    (scope, section) => scope.systemPrompt.section(section),
  );
  mirrorRegistry(
    "commands",
    () => catalog.commands,
    (scope, command) => scope.commands.register(createCommandDefinition(config, command)),
  );
}

/**
 * Disposes of the registered items that are not in `items`, and registers the new ones.
 * @template {{name: string}} T
 * @param {Map<string, () => void>} disposers The registered items, keyed by their JSON.
 * @param {T[]} items
 * @param {(item: T) => () => void} registerItem
 * @param {Context["logger"]} logger
 */
function syncItems(disposers, items, registerItem, logger) {
  const itemsByKey = new Map(items.map((item) => [JSON.stringify(item), item]));

  for (const [key, dispose] of disposers) {
    if (itemsByKey.has(key)) continue;
    disposers.delete(key);
    dispose();
  }

  for (const [key, item] of itemsByKey) {
    if (disposers.has(key)) continue;
    try {
      disposers.set(key, registerItem(item));
    } catch (error) {
      logger.warn(`dsh-eval could not register ${item.name}: ${error}`);
    }
  }
}

/**
 * @param {Config} config
 * @param {string} path
 * @returns {Target}
 */
function getGatewayTarget({ gateway, tokenFile, caFile }, path) {
  return { url: gateway + path, tokenFile, caFile };
}

/**
 * Reports each catalog until `signal` aborts. While the gateway is unreachable, the catalog is empty.
 * @param {Config} config
 * @param {AbortSignal} signal
 * @param {(catalog: Catalog) => void} onCatalog
 */
async function watchCatalog(config, signal, onCatalog) {
  while (!signal.aborted) {
    try {
      const response = await sendRequest(getGatewayTarget(config, "/tools"), { signal, timeout: IDLE_TIMEOUT_MS });
      for await (const line of createInterface({ input: response })) {
        // An empty line is a heartbeat.
        if (line) onCatalog(JSON.parse(line));
      }
    } catch {
      // An unreachable gateway is a normal state, which `tool-gateway status` explains.
    }

    if (!signal.aborted) onCatalog(EMPTY_CATALOG);
    await sleep(RECONNECT_DELAY_MS, undefined, { ref: false });
  }
}

/**
 * @param {Config} config
 * @param {Tool} tool
 */
function createToolDefinition(config, tool) {
  /**
   * The host renders a copy of the value, so the gateway's text is looked up by the value's JSON.
   * @type {Map<string, string>}
   */
  const textByValueJson = new Map();
  return {
    name: tool.name,
    description: tool.description,
    parameters: JSON.parse(tool.inputSchemaJson),
    isConcurrencySafe: () => tool.readOnly,
    output: {
      // The host accepts only a subset of JSON Schema, and the gateway has validated the value.
      schema: {},
      /** @type {(args: unknown, value: unknown) => object[]} */
      render(_args, value) {
        const key = JSON.stringify(value);
        setImmediate(() => textByValueJson.delete(key));
        return [{ type: "text", text: textByValueJson.get(key) ?? key }];
      },
    },
    /** @type {(args: unknown, execution: Execution) => Promise<unknown>} */
    async execute(args, { signal, agent }) {
      const body = { name: tool.name, arguments: args, sessionId: agent?.session.id };
      const reply = await postJson(getGatewayTarget(config, "/tools/call"), body, signal);
      if (reply.isError) throw new Error(reply.text);
      textByValueJson.set(JSON.stringify(reply.value), reply.text);
      return reply.value;
    },
    [Symbol.for("dsh.tool.origin")]: tool.origin,
  };
}

/**
 * The command is sent directly to the service, with the operator token, which is read for each call.
 * @param {Config} config
 * @param {Command} command
 */
function createCommandDefinition(config, { name, description, hint }) {
  /** @type {(input: {rawInput: string}) => Promise<object>} */
  const handler = async ({ rawInput }) => {
    const target = { url: `${config.service}/command`, tokenFile: config.operatorTokenFile, caFile: config.caFile };
    const reply = await postJson(target, { line: rawInput });
    return { kind: reply.isError ? "error" : "success", text: reply.text };
  };
  return { name, description, input: { hint }, handler };
}

/**
 * @param {Target} target
 * @param {object} body
 * @param {AbortSignal} [signal]
 * @returns {Promise<Reply>}
 */
async function postJson(target, body, signal) {
  try {
    const response = await sendRequest(target, { method: "POST", signal }, body);
    return /** @type {Reply} */ (await json(response));
  } catch (error) {
    // A system error's message contains a local path, so only its code is reported.
    const { code, syscall, message } = /** @type {NodeJS.ErrnoException} */ (error);
    const cause = syscall === "open" ? `its token or certificate file cannot be read (${code})` : (code ?? message);
    return { isError: true, text: `dsh-eval did not answer: ${cause}` };
  }
}

/**
 * Uses neither an HTTP agent nor `fetch`, so that a proxy configured by the host never sees a token.
 * @param {Target} target
 * @param {import("node:http").RequestOptions} options
 * @param {object} [body]
 * @returns {Promise<import("node:http").IncomingMessage>}
 */
function sendRequest({ url, tokenFile, caFile }, options, body) {
  return new Promise((resolve, reject) => {
    const token = readFileSync(tokenFile, "utf8").trim();
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    const { request } = url.startsWith("https:") ? https : http;
    const ca = caFile ? readFileSync(caFile) : undefined;

    const clientRequest = request(url, { ...options, headers, ca, agent: false }, (response) => {
      if (response.statusCode === 200) {
        resolve(response);
      } else {
        text(response).then((errorBody) => reject(new Error(errorBody.trim())), reject);
      }
    });
    clientRequest.on("timeout", () => clientRequest.destroy());
    clientRequest.on("error", reject);
    clientRequest.end(body && JSON.stringify(body));
  });
}
