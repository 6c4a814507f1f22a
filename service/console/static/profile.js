// Where a run's time goes, step by step.

import { bar } from "./charts.js";
import { button, card, choices, fill, h, table } from "./dom.js";
import * as format from "./format.js";

const STEPS_AT_FIRST = 6;
const COLOURS = 5;

export function profileChart({ steps, between_steps: between, runs }) {
  const total = steps.reduce((sum, step) => sum + step.seconds, between);
  const slowestFirst = (list) => list.toSorted((a, b) => b.seconds - a.seconds);
  const kernelOf = (step) => step.kernel?.match(/^\w+/)[0] ?? "No tuned kernel";

  const kernels = slowestFirst(
    [...Map.groupBy(steps, kernelOf)].map(([name, own]) => ({
      name,
      seconds: own.reduce((sum, step) => sum + step.seconds, 0),
    })),
  );
  const colours = new Map(kernels.slice(0, COLOURS).map(({ name }, i) => [name, `series-${i}`]));
  const colourOf = (name) => colours.get(name) ?? "series-other";

  const slice = (label, seconds, className) => {
    const element = h("span", { className, title: `${label}: ${format.duration(seconds)}` });
    element.style.flexGrow = (seconds / total) * 1000;
    return element;
  };
  const slices = [
    steps.map((step) => slice(step.label, step.seconds, colourOf(kernelOf(step)))),
    slice("Between steps", between, "series-rest"),
  ];
  const entry = (name, seconds, className) =>
    h("li", h("i", { className }), name, h("small", format.percent(seconds / total)));
  const legend = [
    kernels.map(({ name, seconds }) => entry(name, seconds, colourOf(name))),
    entry("Between steps", between, "series-rest"),
  ];

  const longest = slowestFirst(steps)[0]?.seconds;
  const row = (step) => [
    h("code.step", { title: step.label }, step.label.replace(/^node /, "")),
    kernelOf(step),
    bar(step.seconds / longest, colourOf(kernelOf(step))),
    format.duration(step.seconds),
    step.flops && step.seconds ? format.number(step.flops / step.seconds / 1e9) : "",
  ];
  const orders = { Slowest: slowestFirst(steps), "In order": steps };
  const list = h("div.steps");
  let [shown, limit] = [orders.Slowest, STEPS_AT_FIRST];
  const showAll = button(`Show all ${steps.length} steps`, () => draw(shown, Infinity), {
    kind: "link",
  });

  function draw(order, newLimit = limit) {
    [shown, limit] = [order, newLimit];
    const rows = shown.slice(0, limit).map(row);
    const headings = ["Step", "Kernel", "Share", "Time>", "GFLOP/s>"];
    fill(list, table(headings, rows), steps.length > limit && h("footer", showAll));
  }
  draw(shown);

  const summary = ` in ${format.count(steps.length, "step")}, each the median of ${runs} runs`;
  return card(
    "Profile",
    choices("Order of steps", Object.keys(orders), (name) => draw(orders[name])),
    h(
      "div.timeline",
      h("p.muted", h("strong", format.duration(total)), summary),
      h("div.slices", { role: "img", ariaLabel: "The steps, in the order that they run" }, slices),
      h("ul.legend", legend),
    ),
    list,
  );
}
