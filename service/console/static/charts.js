// The two kinds of chart: bars, and a line over time.

import { h } from "./dom.js";

export function bar(share, kind = "") {
  const filled = h("span", { className: kind });
  filled.style.width = `${Math.min(1, Math.max(0, share)) * 100}%`;
  return h("span.bar", filled);
}

/** From zero up to the largest value, with the newest at the right. A null leaves a gap. */
export function sparkline(values, slots) {
  const top = Math.max(...values) || 1;
  const chart = svg("svg", {
    class: "sparkline",
    viewBox: `0 0 ${slots} 1`,
    preserveAspectRatio: "none",
    "aria-hidden": true,
  });
  let line = "";
  let area = "";
  values.forEach((value, i) => {
    if (value === null) return;
    const [x, y] = [slots - values.length + i, 1 - value / top];
    line += `${(values[i - 1] ?? null) === null ? "M" : "L"}${x + 0.5} ${y}h0`;
    area += `M${x} 1V${y}h1V1z`;
  });
  chart.append(svg("path", { class: "area", d: area }), svg("path", { class: "line", d: line }));
  return chart;
}

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
