// Live figures. The server gives running totals, and the rates are their differences.

import { get } from "./api.js";
import { bar, sparkline } from "./charts.js";
import { h } from "./dom.js";
import * as format from "./format.js";

export const SECONDS_BETWEEN_SAMPLES = 1;
const SLOTS = 60;
const SLOTS_IN_A_RATE = 5;

const samples = [];

export async function sample() {
  const totals = await get("console/activity");
  const time = performance.now() / 1000;
  samples.push({ ...totals, time, models: new Map(Object.entries(totals.models)) });
  while (samples.length > SLOTS + 1 || samples[0].time < time - 2 * SLOTS) samples.shift();
}

/** What happened to one model, or to all for a null id, between two samples. */
function between(first, last, id) {
  const buckets = [...last.bounds, Infinity].map(() => 0);
  let [seconds, failures] = [0, 0];
  for (const [name, now] of last.models) {
    if (id !== null && name !== id) continue;
    const before = first.models.get(name);
    // A total falls when a version is deleted or the server restarts.
    const growth = (read) => Math.max(0, read(now) - (before ? read(before) : 0));
    buckets.forEach((_, i) => (buckets[i] += growth((totals) => totals.buckets[i])));
    seconds += growth((totals) => totals.seconds);
    failures += growth((totals) => totals.failures);
  }
  const answers = buckets.reduce((sum, n) => sum + n);
  let seen = 0;
  return {
    failures,
    rate: (answers + failures) / (last.time - first.time) || 0,
    mean: answers ? seconds / answers : null,
    p95: answers ? last.bounds[buckets.findIndex((n) => (seen += n) >= 0.95 * answers)] : null,
  };
}

/** The rate is that of the last few samples, and the rest cover all that are kept. */
export function recent(id) {
  const last = samples.at(-1);
  const { rate } = between(samples.at(-1 - SLOTS_IN_A_RATE) ?? samples[0], last, id);
  return { ...between(samples[0], last, id), rate };
}

export function tiles(id) {
  const { rate, mean, p95, failures } = recent(id);
  const steps = samples.slice(1).map((each, i) => between(samples[i], each, id));
  const trend = (name) => sparkline(steps.map((step) => step[name]), SLOTS);
  const { cache } = samples.at(-1);
  return [
    tile(
      "Requests",
      `${format.number(Math.round(rate * 10) / 10)} / s`,
      failures ? `${format.number(failures)} failed in the last minute` : "None failed lately",
      trend("rate"),
    ),
    tile(
      "Mean latency",
      mean === null ? "–" : format.duration(mean),
      mean === null ? "No answers lately" : p95 && `95% within ${format.duration(p95)}`,
      trend("mean"),
    ),
    tile(
      cache.on_gpu ? "GPU’s cache" : "Server’s cache",
      format.bytes(cache.bytes),
      `of ${format.bytes(cache.budget)} · ${cache.sessions} loaded`,
      bar(cache.bytes / cache.budget),
    ),
  ];
}

function tile(name, value, note, chart) {
  const figures = h("div", h("span", name), h("strong", value), h("small", note));
  return h("div.tile", { role: "group", ariaLabel: name }, figures, chart);
}
