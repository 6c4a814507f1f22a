// The front page: the whole server's traffic, and every model.

import { recent, tiles } from "./activity.js";
import { modelPath } from "./api.js";
import { button, card, fill, h, table } from "./dom.js";
import * as format from "./format.js";

export function overviewPage(models, { add }) {
  const figures = h("div.tiles");
  const live = models.map(({ id }) => ({ id, rate: h("span"), mean: h("span") }));
  const rows = models.map((model, i) => [
    h("a", { href: `#/${modelPath(model.id)}` }, model.id),
    model.serving ? `v${model.version}` : "staged",
    model.loaded ? `On ${model.device}` : "No",
    live[i].rate,
    live[i].mean,
  ]);
  const headings = ["Model", "Serving", "Loaded", "Requests / s>", "Mean latency>"];
  const welcome = h(
    "section.empty",
    h("h2", "Drop an ONNX model anywhere on this page"),
    h("p", "It is compiled, stored and served, with nothing to configure."),
    button("Choose files", () => add(), { kind: "primary" }),
  );
  return {
    title: "Overview",
    content: [
      h("header.title", h("h1", "Overview")),
      figures,
      models.length ? card("Models", null, table(headings, rows)) : welcome,
    ],
    tick() {
      fill(figures, tiles(null));
      for (const cells of live) {
        const { rate, mean } = recent(cells.id);
        fill(cells.rate, format.number(rate));
        fill(cells.mean, mean === null ? "–" : format.duration(mean));
      }
    },
  };
}
