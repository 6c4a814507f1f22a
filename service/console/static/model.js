// One model's page.

import { tiles } from "./activity.js";
import { get, modelPath } from "./api.js";
import { card, fill, h } from "./dom.js";
import * as format from "./format.js";
import { trial } from "./trial.js";
import { versionsCard } from "./versions.js";

/** `version` is a number or an alias, or undefined for whichever the bare id serves. */
export async function modelPage(id, version, actions) {
  const [model, versions] = await Promise.all([
    get(modelPath(id, version)),
    get(`console/${modelPath(id)}/versions`),
  ]);
  const path = modelPath(id, version ?? (model.serving ? null : model.version));
  const facts = [
    `version ${model.version}`,
    model.device,
    model.batchable ? "batches requests" : "one request a run",
  ];
  const status = model.serving ? h("span.badge.on", "serving") : h("span.badge", "not serving");
  const figures = h("div.tiles");
  return {
    title: id,
    content: [
      h("header.title", h("h1", id), status, h("p", facts.join(" · "))),
      figures,
      trial(model, path),
      signatureCard(model),
      versionsCard(model, versions, actions),
    ],
    tick: () => fill(figures, tiles(id)),
  };
}

function signatureCard(model) {
  const details = [
    ["Accepts", model.accepts.join(", ")],
    ["Side files", model.files.join(", ")],
    ["Options", Object.keys(model.options).length ? JSON.stringify(model.options) : ""],
    ["No batching", model.batch_obstacle],
  ].filter(([, text]) => text);
  const outputs = [
    ports("Outputs", model.outputs),
    model.added_outputs.length > 0 && ports("Added by processing", model.added_outputs),
  ];
  return card(
    "Signature",
    null,
    h("div.halves", h("div", ports("Inputs", model.inputs)), h("div", outputs)),
    h("dl.details", details.map(([name, text]) => [h("dt", name), h("dd", text)])),
  );
}

function ports(title, list) {
  const rows = list.map(({ name, dtype, shape, kind, optional }) => {
    const type = [optional && "optional", kind !== "tensor" && `${kind} of`, dtype];
    const described = `${type.filter(Boolean).join(" ")} ${format.shape(shape)}`;
    return h("li", h("code", name), h("code.muted", described));
  });
  return [h("h3", title), h("ul.ports", rows)];
}
