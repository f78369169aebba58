// A control for one of a job's fields, chosen by its JSON schema, so that the form lacks no field.
// Values are only converted here. The service checks them.

import { ApiError } from "./api.js";
import { element, muted } from "./dom.js";
import { valueText } from "./format.js";

const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

// An integer that JavaScript would round stays text, which the service reads exactly.
function parseValue(text) {
  try {
    const value = JSON.parse(text);
    return typeof value === "number" && !(Math.abs(value) <= Number.MAX_SAFE_INTEGER) ? text : value;
  } catch {
    return text;
  }
}

function parseMapping(text, field) {
  const mapping = new Map();
  for (const line of lines(text)) {
    const [, name, value] = /^([^=:]+?)\s*[=:]\s*(.+)$/.exec(line) ?? [];
    if (!name) throw new ApiError(`write name = value, not “${line}”`, 422, field);
    if (mapping.has(name)) throw new ApiError(`${name} is given twice`, 422, field);
    mapping.set(name, parseValue(value));
  }
  return Object.fromEntries(mapping);
}

const mappingText = (mapping) =>
  Object.entries(mapping).map(([name, value]) => `${name} = ${valueText(value)}`).join("\n");

// The control, a hint, and the conversions between a value and the control's text.
function editor(name, schema) {
  const options = (schema.anyOf ?? [schema]).filter(({ type }) => type !== "null");
  const allows = (type) => options.some((option) => option.type === type);
  const choices = options.length === 1 && (allows("boolean") ? [true, false] : options[0].enum);
  const placeholder = [null, undefined].includes(schema.default) ? null : valueText(schema.default);
  if (choices) {
    const unset = element("option", { value: "" }, placeholder ? `default (${placeholder})` : "default");
    const control = element("select", {}, unset, choices.map((one) => element("option", {}, String(one))));
    return { control, parse: parseValue, format: String };
  }
  if (allows("object")) {
    const control = element("textarea", { rows: 4 });
    return { control, hint: "One on a line, as name = value.", parse: (text) => parseMapping(text, name), format: mappingText };
  }
  if (allows("array")) {
    const parse = (text) => (allows("string") && lines(text).length === 1 ? text.trim() : lines(text));
    const format = (value) => [value].flat().join("\n");
    return { control: element("textarea", { rows: 1 }), hint: "One on a line.", parse, format };
  }
  const numeric = allows("integer") || allows("number");
  const parse = (text) => (numeric ? parseValue(text.trim()) : text.trim());
  return { control: element("input", { placeholder, autocomplete: "off" }), parse, format: valueText };
}

export function makeField(name, schema, initial, required) {
  const { control, hint, parse, format } = editor(name, schema);
  const id = `field-${name}`;
  const error = element("p", { id: `${id}-error`, class: "field-error" });
  const help = element("p", { id: `${id}-help`, class: "muted" }, [schema.description, hint].join(" ").trim());
  Object.assign(control, { id, name, spellcheck: false, value: initial === undefined ? "" : format(initial) });
  control.setAttribute("aria-describedby", `${error.id} ${help.id}`);
  control.setAttribute("aria-required", required);
  const unedited = control.value;
  return {
    control,
    node: element("div", { class: "field" }, element("label", { for: id }, name), required && muted(" required"), control, error, help),
    // What was copied and not edited is sent exactly as it was.
    value: () => (control.value === unedited ? initial : control.value.trim() ? parse(control.value) : undefined),
    reset() {
      control.value = unedited;
      this.setError("");
    },
    setError(text) {
      error.textContent = text;
      control.setAttribute("aria-invalid", Boolean(text));
    },
  };
}
