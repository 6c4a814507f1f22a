// An inference reply, made readable.

import { bar } from "./charts.js";
import { button, h, save } from "./dom.js";
import * as format from "./format.js";

const LONGEST_PARSED = 8 << 20; // characters; more would freeze the page
const COLUMNS_SHOWN = 5;
const ITEMS_OF_A_SOLE_ROW = 20;
const ROWS_SHOWN = 4;
const LABELS_SHOWN = 10;

export function answer(call, model) {
  const text = call.responseText;
  const milliseconds = call.getResponseHeader("Server-Timing")?.match(/\brun;dur=([\d.]+)/)?.[1];
  const version = call.getResponseHeader("Inferd-Version");
  const summary = h(
    "header",
    h("small", `Version ${version} ran in ${format.duration(milliseconds / 1000)}`),
    button(`Save ${format.bytes(new Blob([text]).size)}`, () => save("reply.json", text), {
      kind: "link",
    }),
  );
  if (text.length > LONGEST_PARSED) return [summary, h("p.hint", "It is too large to show.")];

  const reply = JSON.parse(text, keepLargeIntegers);
  const wasCut = reply.truncated?.includes(true);
  const note = wasCut && h("p.muted", "The text was cut to the model’s length limit.");
  return [summary, note, labelled(reply.outputs, model) ?? tensors(reply.outputs, model)];
}

/** The best labels of one image or text, if that is what the reply holds. */
function labelled({ labels, scores, ...others }, model) {
  const isAdded = model.added_outputs.some(({ name }) => name === "labels");
  const isAll = labels?.shape?.length === 2 && labels.shape[0] === 1 && !Object.keys(others).length;
  return isAdded && isAll && scores ? ranking(labels.data[0], scores.data[0]) : null;
}

function tensors(outputs, model) {
  return Object.entries(outputs).map(([name, value]) => {
    const classes = model.outputs.find((port) => port.name === name)?.classes;
    const isRanked = classes && value.shape.length === 2 && value.shape[0] === 1;
    const type = value?.shape && h("code.muted", `${value.dtype} ${format.shape(value.shape)}`);
    return h(
      "div.output",
      h("header", h("code", name), type),
      isRanked ? ranking(classes, value.data[0]) : values(value),
    );
  });
}

/** A JavaScript number would round a 64-bit integer. */
function keepLargeIntegers(_, value, { source } = {}) {
  return typeof value === "number" && /^-?\d{16,}$/.test(source) ? BigInt(source) : value;
}

function ranking(labels, scores) {
  const best = labels.map((label, i) => [label, scores[i]]).sort((a, b) => b[1] - a[1]);
  const top = Math.max(1, best[0]?.[1]);
  const rows = best.slice(0, LABELS_SHOWN).map(([label, score]) => {
    const shown = typeof score === "number" ? score.toFixed(3) : score;
    return h("li", h("span", String(label)), h("code", shown), bar(score / top));
  });
  return h("ol.ranking", rows);
}

function values(value) {
  const isSoleRow = value?.shape?.slice(0, -1).every((size) => size === 1);
  if (isSoleRow) return h("pre", preview(value, ITEMS_OF_A_SOLE_ROW));
  return h("pre.rows", preview(value, COLUMNS_SHOWN));
}

/** The first few items along each axis, with floats rounded so that their columns line up. */
function preview(value, columns, indent = " ", areFloats = false) {
  if (value?.shape) return preview(value.data, columns, indent, value.dtype.includes("float"));
  if (!Array.isArray(value)) return scalar(value, areFloats);
  const isNested = typeof value[0] === "object";
  const limit = isNested ? ROWS_SHOWN : columns;
  const inner = (item) => preview(item, columns, `${indent} `, areFloats);
  const items = value.slice(0, limit).map(inner);
  if (value.length > limit) items.push("…");
  return `[${items.join(isNested ? `,\n${indent}` : ", ")}]`;
}

function scalar(value, isFloat) {
  if (typeof value === "bigint") return String(value);
  if (!isFloat) return JSON.stringify(value, (_, v) => (typeof v === "bigint" ? String(v) : v));
  if (typeof value === "string") return value; // NaN or an infinity
  const isPlain = value === 0 || (Math.abs(value) >= 0.001 && Math.abs(value) < 1e6);
  return (isPlain ? value.toFixed(4) : value.toExponential(1)).padStart(7);
}
