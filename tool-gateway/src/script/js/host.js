// Runs a plugin, and provides the Cordis context that it sees. This module shares the plugin's
// realm, so the gateway treats its output as untrusted. ../protocol.rs defines the messages.
import { defineTool } from "@deepseek-ai/dsh-tools";

/**
 * @typedef {object} Tool
 * @property {string} name
 * @property {string} [description]
 * @property {{type?: unknown}} [parameters]
 * @property {{schema?: object, render?: (args: unknown, value: unknown) => {text?: string}[]}} [output]
 * @property {(args: unknown, execution: object) => unknown} execute
 */

/** @typedef {Tool & {inputSchemaJson: string, outputSchemaJson: string}} RegisteredTool */

/**
 * Describes the violations of a schema, or returns "". Without a value, it checks the schema itself.
 * @typedef {(schemaJson: string, valueJson?: string) => string} Validator
 */

// Captured before the plugin can replace them.
const { parse: parseJson, stringify: stringifyJson } = JSON;

/** Matches an escaped backslash, or the escape that JSON.stringify writes for a lone surrogate. */
const BACKSLASH_OR_SURROGATE_ESCAPE = /\\(\\|ud[89a-f]..)/g;
/** A plugin that injects any other service stays pending, and is never applied. */
const KNOWN_SERVICES = ["tools", "systemPrompt", "dshEval"];
const MAX_DELAY_MS = 2 ** 31;

/** @type {Map<string, RegisteredTool>} */
const tools = new Map();
/**
 * The callback of each pending request, by id.
 * @type {Map<number, (result: unknown) => void>}
 */
const replyCallbacks = new Map();
/** @type {{requests: object[], completion?: object}} */
let turn = { requests: [] };
let lastRequestId = 0;
let isLoading = true;

/** A violation of a tool's input or output contract. */
class ContractError extends Error {
  /**
   * @param {"invalidArguments" | "invalidOutput"} kind
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/**
 * Installs the plugin's globals, and returns the functions that the process calls for each message.
 * @param {Validator} validate
 */
export function startHost(validate) {
  const logLevels = ["debug", "log", "info", "warn", "error"];
  Object.assign(globalThis, {
    console: Object.fromEntries(logLevels.map((level) => [level, () => {}])),
    setTimeout: startTimer,
    /** @param {number} id */
    clearTimeout: (id) => replyCallbacks.delete(id),
  });

  return {
    /** @param {string} line */
    receiveMessage: (line) => handleMessage(validate, parseJson(line)),
    takeTurn,
  };
}

/**
 * @param {Validator} validate
 * @param {object} message
 * @param {{id: number, result: unknown}} [message.reply]
 * @param {{config: unknown, isStrict: boolean}} [message.load]
 * @param {{tool: string, arguments: object}} message.call
 */
function handleMessage(validate, { reply, load, call }) {
  try {
    if (reply) {
      const callback = replyCallbacks.get(reply.id);
      replyCallbacks.delete(reply.id);
      callback?.(reply.result);
      return;
    }

    // The gateway has aborted the requests that the previous call left pending.
    replyCallbacks.clear();
    const operation = load ? loadPlugin(validate, load) : callTool(validate, call);
    operation.then(reportSuccess, reportFailure);
  } catch (error) {
    reportFailure(error);
  }
}

/** Serializes the current turn, and starts a new one. */
function takeTurn() {
  const finishedTurn = turn;
  turn = { requests: [] };
  try {
    return toJson(finishedTurn);
  } catch (error) {
    reportFailure(error);
    return toJson(turn);
  } finally {
    turn = { requests: [] };
  }
}

/**
 * Replaces lone surrogates, which slicing a string can leave, since the gateway's parser rejects them.
 * @param {unknown} value
 * @returns {string}
 */
function toJson(value) {
  const json = stringifyJson(value) ?? "null";
  return json.replace(BACKSLASH_OR_SURROGATE_ESCAPE, (match, escaped) => (escaped === "\\" ? match : "\ufffd"));
}

/**
 * Adds a request to the current turn, and returns its id.
 * @param {"sleep" | "invoke"} kind
 * @param {object} fields
 * @param {(result: unknown) => void} onReply
 */
function sendRequest(kind, fields, onReply) {
  lastRequestId += 1;
  replyCallbacks.set(lastRequestId, onReply);
  turn.requests.push({ [kind]: { id: lastRequestId, ...fields } });
  return lastRequestId;
}

/**
 * The plugin's `setTimeout`.
 * @param {(...args: unknown[]) => void} callback
 * @param {number} delayMs
 * @param {unknown[]} args
 */
function startTimer(callback, delayMs = 0, ...args) {
  const roundedDelay = Math.round(delayMs) || 0;
  const milliseconds = Math.min(Math.max(roundedDelay, 0), MAX_DELAY_MS);
  return sendRequest("sleep", { milliseconds }, () => callback(...args));
}

/** @param {object} value */
function reportSuccess(value) {
  turn.completion = { succeeded: value };
}

/** @param {unknown} error */
function reportFailure(error) {
  turn.completion = { failed: { kind: classifyError(error), message: describeError(error) } };
}

/** @param {unknown} error */
function classifyError(error) {
  // The engine throws null when it has no memory left for an error object.
  if (error === null) return "outOfMemory";
  if (error instanceof Error && error.name === "InternalError" && /memory|too long/.test(error.message)) {
    return "outOfMemory";
  }
  return error instanceof ContractError ? error.kind : "exception";
}

/** @param {unknown} error */
function describeError(error) {
  // These are usually bugs in the plugin, so the message includes the top stack frame.
  if (error instanceof TypeError || error instanceof ReferenceError) {
    const topFrame = error.stack?.trim().split("\n")[0];
    return `${error.message} (${error.name} ${topFrame})`;
  }
  if (error instanceof Error) return `${error.message}`;
  return typeof error === "string" ? error : toJson(error);
}

/**
 * @param {Validator} validate
 * @param {Tool} definition
 * @returns {() => boolean} A function that unregisters the tool.
 */
function registerTool(validate, definition) {
  if (!isLoading) throw new Error("tools can be registered only while the plugin is applied");
  if (tools.has(definition.name)) throw new Error(`it registers ${definition.name} twice`);
  if (typeof definition.execute !== "function") {
    throw new Error(`the tool ${definition.name} has no execute function`);
  }

  const usesJsonSchema = definition.parameters?.type === "object";
  const tool = /** @type {Tool} */ (usesJsonSchema ? definition : defineTool(/** @type {object} */ (definition)));
  const inputSchemaJson = toJson(tool.parameters);
  const outputSchemaJson = toJson(tool.output?.schema ?? {});
  const schemaError = validate(inputSchemaJson, undefined) || validate(outputSchemaJson, undefined);
  if (schemaError) throw new Error(`a schema of ${tool.name} is invalid: ${schemaError}`);

  tools.set(tool.name, { ...tool, inputSchemaJson, outputSchemaJson });
  return () => isLoading && tools.delete(tool.name);
}

/**
 * Creates the `ctx` that the plugin's `apply` receives.
 * @param {Validator} validate
 * @param {object[]} sections Receives the prompt sections that the plugin registers.
 */
function createContext(validate, sections) {
  return {
    tools: {
      /** @param {Tool} definition */
      register: (definition) => registerTool(validate, definition),
      /** @param {{name: string, arguments?: object}} call */
      execute: (call) =>
        new Promise((resolve) => sendRequest("invoke", { name: call.name, arguments: call.arguments ?? {} }, resolve)),
    },
    systemPrompt: {
      /** @param {{name: string, order?: number, text: string}} section */
      section({ name, order = 0, text }) {
        sections.push({ name, order, text });
        return () => {};
      },
    },
    /** @param {() => unknown} startEffect */
    effect: (startEffect) => startEffect(),
    logger: globalThis.console,
  };
}

/** Removes `eval` and the constructor of every kind of function. */
function disableCodeEvaluation() {
  for (const sample of [() => {}, async () => {}, function* () {}, async function* () {}]) {
    Object.defineProperty(Object.getPrototypeOf(sample), "constructor", { value: undefined });
  }
  Object.assign(globalThis, { eval: undefined, Function: undefined });
}

/**
 * Imports and applies the plugin, and returns its description.
 * @param {Validator} validate
 * @param {{config: unknown, isStrict: boolean}} options
 */
async function loadPlugin(validate, { config, isStrict }) {
  if (isStrict) disableCodeEvaluation();

  // @ts-expect-error The engine provides this module.
  const pluginModule = await import("plugin");
  const usesDefaultExport = !pluginModule.apply && typeof pluginModule.default === "object";
  const plugin = usesDefaultExport ? pluginModule.default : pluginModule;
  if (typeof plugin.apply !== "function") throw new Error("it exports no apply function");
  const inject = plugin.inject ?? [];
  if (!Array.isArray(inject)) throw new Error("its inject must be a list of names");

  /** @type {object[]} */
  const sections = [];
  if (inject.every((name) => KNOWN_SERVICES.includes(name))) {
    await plugin.apply(createContext(validate, sections), config ?? {});
  }
  isLoading = false;

  const definitions = [...tools.values()].map(({ name, description = "", inputSchemaJson, outputSchemaJson }) => ({
    name,
    description,
    inputSchema: parseJson(inputSchemaJson),
    outputSchema: parseJson(outputSchemaJson),
  }));
  return { name: plugin.name, inject, tools: definitions, sections };
}

/**
 * Runs a tool, and validates its arguments and its output.
 * @param {Validator} validate
 * @param {{tool: string, arguments: object}} call
 */
async function callTool(validate, { tool: name, arguments: args }) {
  const tool = tools.get(name);
  if (!tool) throw new Error(`${name} was not registered this time`);

  const argumentErrors = validate(tool.inputSchemaJson, toJson(args));
  if (argumentErrors) {
    throw new ContractError("invalidArguments", `the arguments of ${name} are wrong: ${argumentErrors}`);
  }

  // Cancelling a call kills the process, so the signal never fires.
  const signal = { aborted: false, throwIfAborted() {}, addEventListener() {}, removeEventListener() {} };
  const valueJson = toJson(await tool.execute(args, { signal }));
  const outputErrors = validate(tool.outputSchemaJson, valueJson);
  if (outputErrors) {
    throw new ContractError("invalidOutput", `the value of ${name} breaks its output schema: ${outputErrors}`);
  }

  const blocks = tool.output?.render?.(args, parseJson(valueJson)) ?? [{ text: valueJson }];
  if (!Array.isArray(blocks)) {
    throw new ContractError("invalidOutput", `the render function of ${name} must return a list of blocks`);
  }
  return { value: parseJson(valueJson), text: blocks.map((block) => block.text ?? "").join("\n") };
}
