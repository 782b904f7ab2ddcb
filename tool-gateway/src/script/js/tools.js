// The module "@deepseek-ai/dsh-tools". Its `defineTool` converts a shorthand notation to JSON Schema.

/**
 * @typedef {object} Shorthand
 * @property {string} [type] A JSON Schema type, or "json" for any value.
 * @property {boolean | string[]} [required] `true` on a required field, or an object's required names.
 * @property {string} [description]
 * @property {Fields} [properties]
 * @property {Shorthand} [items]
 * @property {Shorthand[]} [oneOf]
 */

/** @typedef {Record<string, Shorthand>} Fields */

/**
 * @param {Shorthand} shorthand
 * @returns {object}
 */
function toSchema({ type, required, properties, items, oneOf, ...rest }) {
  const fields = Object.entries(properties ?? {});
  const requiredNames = fields.filter(([, field]) => field.required === true).map(([name]) => name);
  if (Array.isArray(required)) requiredNames.push(...required);

  return {
    type: type === "json" ? undefined : type,
    ...rest,
    properties: properties && Object.fromEntries(fields.map(([name, field]) => [name, toSchema(field)])),
    required: requiredNames.length > 0 ? requiredNames : undefined,
    items: items && toSchema(items),
    oneOf: oneOf?.map(toSchema),
  };
}

/**
 * Returns `tool` with its parameters and output schema in JSON Schema.
 * @param {object} tool
 * @param {string} [tool.name]
 * @param {string} [tool.description]
 * @param {Fields} [tool.parameters]
 * @param {{schema?: Shorthand, render?: unknown}} [tool.output]
 * @param {unknown} [tool.execute]
 */
export function defineTool(tool) {
  const parameters = toSchema({ type: "object", properties: tool.parameters ?? {} });
  const output = { ...tool.output, schema: toSchema(tool.output?.schema ?? {}) };
  return { ...tool, parameters, output };
}
