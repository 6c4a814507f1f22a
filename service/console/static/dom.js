// Pages are built from elements and text nodes, so nothing that a user wrote is parsed as markup.

/** `h("a.big", {href, onclick}, ...children)`. Children that are null or false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  return fill(Object.assign(element, properties), ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function button(label, onclick, { kind = "", ...properties } = {}) {
  return h("button", { type: "button", className: kind, onclick, ...properties }, label);
}

export function field(label, control, hint) {
  return h("label.field", h("span", label), control, hint && h("small", hint));
}

export function card(title, tools, ...content) {
  return h("section.card", { ariaLabel: title }, h("header", h("h2", title), tools), content);
}

/** A heading that ends in ">" is that of a column of numbers. */
export function table(headings, rows) {
  const classes = headings.map((heading) => ({ className: heading.endsWith(">") ? "number" : "" }));
  const head = headings.map((heading, i) => h("th", classes[i], heading.replace(/>$/, "")));
  const body = rows.map((cells) => h("tr", cells.map((cell, i) => h("td", classes[i], cell))));
  return h("div.scrolls", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

let groups = 0;

/** Radio buttons that look like tabs. The first starts out chosen. */
export function choices(label, names, onchoose) {
  const name = `choices-${groups++}`;
  const options = names.map((value, i) => {
    const onchange = () => onchoose(value);
    return h("label", h("input", { type: "radio", name, checked: i === 0, onchange }), value);
  });
  return h("div.choices", { role: "radiogroup", ariaLabel: label }, options);
}

export function problem(error) {
  const code = error.code && h("code", `${error.status} ${error.code}`);
  return h("p.problem", { role: "alert" }, code, error.message);
}

export function save(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
