// The ways to write a request. Each editor has `content`, and a `body()` to send or show as code.

import { button, fill, h, save } from "./dom.js";
import { countElements, element, exampleRequest, likelySizes } from "./examples.js";
import * as format from "./format.js";

const JSON_TYPE = "application/json";
const FILE_TYPES = {
  npy: "application/x-npy",
  npz: "application/x-npz",
  safetensors: "application/x-safetensors",
};
const MOST_TO_EDIT = 2000;
const MOST_TO_GENERATE = 5_000_000;

/** By name, the most natural for this model first. */
export function editorsFor(model, onchange) {
  const accepts = (kind) => model.accepts.includes(kind);
  const isTable = accepts("rows") && (model.options.columns || model.inputs.length > 1);
  return {
    ...(accepts("image") && { Image: imageEditor(onchange) }),
    ...(accepts("text") && { Text: textEditor(onchange) }),
    ...(accepts("pairs") && { Pair: pairEditor(onchange) }),
    ...(isTable && { Rows: rowsEditor(model, onchange) }),
    Tensors: tensorEditor(model, onchange),
    File: fileEditor(onchange),
  };
}

function jsonArea(value, oninput) {
  return h("textarea.code", { value, oninput, spellcheck: false, ariaLabel: "Request" });
}

function textEditor(oninput) {
  const value = "The weather is lovely today.";
  const area = h("textarea", { value, oninput, ariaLabel: "Text" });
  const body = () => ({ text: `{"text": ${JSON.stringify(area.value)}}`, type: JSON_TYPE });
  return { content: area, body };
}

function pairEditor(oninput) {
  const areas = [
    h("textarea", { value: "What is the weather like?", oninput, ariaLabel: "First text" }),
    h("textarea", { value: "The weather is lovely today.", oninput, ariaLabel: "Second text" }),
  ];
  const pair = () => areas.map(({ value }) => JSON.stringify(value)).join(", ");
  return { content: areas, body: () => ({ text: `{"pairs": [[${pair()}]]}`, type: JSON_TYPE }) };
}

function rowsEditor({ inputs, options }, oninput) {
  const ports = inputs.filter(({ optional }) => !optional);
  const columns = options.columns?.map((name) => ({ name, dtype: ports[0].dtype })) ?? ports;
  const cell = ({ name, dtype }, i) => `  ${JSON.stringify(name)}: ${element(dtype, i)}`;
  const area = jsonArea(`{"rows": [{\n${columns.map(cell).join(",\n")}\n}]}`, oninput);
  return { content: area, body: () => ({ text: area.value, type: JSON_TYPE }) };
}

function tensorEditor({ inputs }, onchange) {
  const sizes = likelySizes(inputs);
  const area = jsonArea("", onchange);
  const note = h("div.generated");
  let generated = null; // the body, if it is too long to edit

  function generate() {
    const elements = countElements(inputs, sizes);
    const values = format.count(elements, "value");
    const fileName = "request.json";
    generated = null;
    if (elements <= MOST_TO_EDIT) {
      area.value = exampleRequest(inputs, sizes);
    } else if (elements <= MOST_TO_GENERATE) {
      const file = new Blob([exampleRequest(inputs, sizes)]);
      generated = { file, fileName, type: JSON_TYPE };
      const download = button(`Save ${fileName}`, () => save(fileName, file), { kind: "link" });
      fill(note, h("p", `${values} are filled in, too many to edit here.`), download);
    } else {
      const missing = `${values} are too many to make up. Lower a size, or send a file.`;
      generated = { missing, fileName, type: JSON_TYPE };
      fill(note, missing);
    }
    [area.hidden, note.hidden] = [Boolean(generated), !generated];
  }

  const fields = [...sizes].map(([name, value]) => {
    const input = h("input", { type: "number", min: 1, required: true, value });
    input.oninput = () => {
      if (!input.validity.valid) return;
      sizes.set(name, input.valueAsNumber);
      generate();
      onchange();
    };
    return h("label", h("code", name), input);
  });
  generate();
  const body = () => generated ?? { text: area.value, type: JSON_TYPE };
  return { content: [area, note, h("div.sizes", fields)], body };
}

function imageEditor(onchange) {
  const photo = h("img", { alt: "" });
  return filePicker({
    prompt: "Choose or drop an image",
    hint: "JPEG or PNG",
    accept: "image/*",
    example: "photo.jpg",
    typeOf: (file) => file.type || "image/jpeg",
    preview(file) {
      URL.revokeObjectURL(photo.src);
      photo.src = URL.createObjectURL(file);
      return photo;
    },
    onchange,
  });
}

function fileEditor(onchange) {
  return filePicker({
    prompt: "Choose or drop a request",
    hint: ".npy, .npz, .safetensors or .json",
    accept: ".npy,.npz,.safetensors,.json",
    example: "inputs.npz",
    typeOf: ({ name }) => FILE_TYPES[name.split(".").at(-1).toLowerCase()] ?? JSON_TYPE,
    onchange,
  });
}

function filePicker({ prompt, hint, accept, example, typeOf, preview, onchange }) {
  const input = h("input", { type: "file", accept, ariaLabel: prompt });
  const face = h("span.face", h("strong", prompt), h("small", hint));
  let body = { missing: `${prompt} first.`, fileName: example, type: typeOf({ name: example }) };
  input.onchange = () => {
    const [file] = input.files;
    if (!file) return;
    body = { file, fileName: file.name, type: typeOf(file) };
    fill(face, preview?.(file), h("small", `${file.name} · ${format.bytes(file.size)}`));
    onchange();
  };
  return { content: h("label.picker", input, face), body: () => body };
}
