// Adding a model, from dropped or chosen files.

import { modelPath, request } from "./api.js";
import { dialog } from "./dialogs.js";
import { button, field, fill, h } from "./dom.js";
import * as format from "./format.js";

const isOnnx = (file) => /\.onnx$/i.test(file.name);

let addToOpenDialog = null;

/** Resolves to the new version's descriptor, or to null if there is none. */
export async function upload(dropped, knownIds, suggestedId = "") {
  if (addToOpenDialog) {
    addToOpenDialog(dropped);
    return null;
  }
  const files = new Map();
  const list = h("ul.files");
  const picker = h("input", { type: "file", multiple: true });
  const id = h("input", { required: true, value: suggestedId, spellcheck: false });
  const effect = h("small");
  const staged = h("input", { type: "checkbox" });
  const options = h("textarea.code", { rows: 4, spellcheck: false });
  const progress = h("div.progress", { role: "status" });
  let descriptor = null;

  function showEffect() {
    const traffic = staged.checked ? "" : ", which takes its traffic unless “default” is set";
    fill(effect, knownIds.includes(id.value) && `Adds a version to ${id.value}${traffic}.`);
  }

  function add(more) {
    for (const file of more) files.set(file.name, file);
    const stem = [...files.values()].find(isOnnx)?.name.slice(0, -".onnx".length) ?? "";
    id.value ||= stem.replace(/[^\w.-]+/g, "-").replace(/^[_.-]+/, "");
    fill(list, [...files.values()].map(row));
    showEffect();
  }

  function row(file) {
    const remove = () => {
      files.delete(file.name);
      add([]);
      picker.focus();
    };
    return h(
      "li",
      h("code", file.name),
      h("small", format.bytes(file.size)),
      button("Remove", remove, { kind: "link", ariaLabel: `Remove ${file.name}` }),
    );
  }

  function onprogress({ loaded, total }) {
    if (loaded < total) fill(progress, h("progress", { value: loaded, max: total }), "Sending");
    else fill(progress, h("progress"), "Compiling");
  }

  async function submit(signal) {
    const body = multipart([...files.values()], options.value);
    const path = `${modelPath(id.value.trim())}?promote=${!staged.checked}`;
    try {
      const call = await request("PUT", path, { body, signal, onprogress });
      descriptor = JSON.parse(call.responseText);
    } finally {
      fill(progress);
    }
  }

  picker.onchange = () => {
    add(picker.files);
    picker.value = "";
  };
  id.oninput = staged.onchange = showEffect;
  addToOpenDialog = add;
  add(dropped);
  const hint = "One .onnx file, with any external data, tokenizer or configuration.";
  const content = [
    h("label.picker", picker, h("strong", "Choose or drop files"), h("small", hint)),
    list,
    h("div", field("Id", id), effect),
    h("label.check", staged, "Stage it, without traffic"),
    h("details", h("summary", "Options"), field("As JSON", options)),
    progress,
  ];
  await dialog({ title: "Add a model", content, action: "Upload", submit });
  addToOpenDialog = null;
  return descriptor;
}

function multipart(files, options) {
  const models = files.length === 1 ? files : files.filter(isOnnx);
  if (models.length !== 1) throw new Error(`Choose one .onnx file, not ${models.length}.`);
  const body = new FormData();
  if (options.trim()) body.append("options", options);
  for (const file of files) body.append(file === models[0] ? "model" : "files", file);
  return body;
}

/** Files may be dropped anywhere, except on a file input that wants them for itself. */
export function watchForDrops(cover, ondrop) {
  const isOurs = ({ dataTransfer, target }) =>
    dataTransfer.types.includes("Files") && target.type !== "file";
  addEventListener("dragover", (event) => {
    cover.hidden = !isOurs(event);
    if (isOurs(event)) event.preventDefault();
  });
  addEventListener("dragleave", () => (cover.hidden = true));
  addEventListener("drop", (event) => {
    cover.hidden = true;
    if (!isOurs(event)) return;
    event.preventDefault();
    ondrop([...event.dataTransfer.files]);
  });
}
