// Numbers and shapes, as people read them.

const rounded = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 3,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});

export const number = (value) => rounded.format(value);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (share) => `${(share * 100).toFixed(1)}%`;
export const shape = (sizes) => (sizes ? `[${sizes.map((n) => n ?? "?").join(", ")}]` : "[…]");

export function duration(seconds) {
  if (seconds >= 1) return `${number(seconds)} s`;
  return seconds >= 1e-3 ? `${number(seconds * 1e3)} ms` : `${number(seconds * 1e6)} µs`;
}

export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.max(0, units.findLastIndex((_, i) => size >= 1024 ** i));
  return `${number(size / 1024 ** power)} ${units[power]}`;
}

export function moment(iso) {
  return new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}
