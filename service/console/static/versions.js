// A model's versions and aliases. Every change is confirmed first.

import { modelPath, request } from "./api.js";
import { dialog } from "./dialogs.js";
import { button, card, field, h, table } from "./dom.js";
import * as format from "./format.js";

export function versionsCard(model, versions, { add, show }) {
  const { id } = model;
  const aliases = new Map(Object.entries(model.aliases));
  const aliasPath = (name) => `${modelPath(id)}/aliases/${encodeURIComponent(name)}`;
  const point = (name, version) =>
    request("PUT", aliasPath(name), { body: JSON.stringify({ version }) });

  async function serve(version) {
    const text = `Every request to ${id} will run version ${version}, even after newer uploads,
      until the alias “default” is moved or removed.`;
    const title = `Serve version ${version}?`;
    const submit = () => point("default", version);
    if (await dialog({ title, content: h("p", text), action: "Serve", submit })) show();
  }

  async function setAlias(version) {
    const name = h("input", { required: true, spellcheck: false });
    const effect = h("small");
    name.oninput = () => {
      const from = aliases.get(name.value);
      effect.textContent = from ? `Moves it from version ${from}, with its traffic.` : "";
    };
    const title = `Point an alias at version ${version}`;
    const content = h("div", field("Alias", name), effect);
    const submit = () => point(name.value.trim(), version);
    if (await dialog({ title, content, action: "Set alias", submit })) show();
  }

  async function remove(what, consequence, path, nextPage) {
    const confirmed = await dialog({
      title: `Delete ${what}?`,
      content: h("p", consequence),
      action: "Delete",
      isDangerous: true,
      submit: () => request("DELETE", path),
    });
    if (confirmed) show(nextPage);
  }

  function aliasBadge(name) {
    const consequence =
      name === "default"
        ? `Requests to ${id} will run its newest promoted version.`
        : "Requests that name it will fail.";
    const onclick = () => remove(`the alias ${name}`, consequence, aliasPath(name), modelPath(id));
    return h("span.badge", name, button("×", onclick, { ariaLabel: `Delete alias ${name}` }));
  }

  function removeVersion({ version, serving }) {
    const traffic = serving ? ` It is the one that ${id} serves now.` : "";
    const consequence = `Its files are deleted for good.${traffic}`;
    const nextPage = versions.length > 1 ? modelPath(id) : "";
    remove(`version ${version}`, consequence, modelPath(id, version), nextPage);
  }

  function row(each) {
    const { version, serving, promoted } = each;
    const action = (verb, onclick) =>
      button(verb, onclick, { kind: "link", ariaLabel: `${verb} version ${version}` });
    const href = `#/${modelPath(id, version)}`;
    return [
      h("a", { href, ariaCurrent: version === model.version }, `v${version}`),
      h(
        "div.badges",
        serving ? h("span.badge.on", "serving") : !promoted && h("span.muted", "staged"),
        [...aliases.keys()].filter((name) => aliases.get(name) === version).map(aliasBadge),
      ),
      format.moment(each.time),
      format.bytes(each.size),
      h(
        "div.actions",
        !serving && action("Serve", () => serve(version)),
        action("Alias", () => setAlias(version)),
        action("Delete", () => removeVersion(each)),
      ),
    ];
  }

  const everything = `This deletes ${format.count(versions.length, "version")} and every alias.`;
  const tools = h(
    "div.actions",
    button("Add a version", () => add([], id)),
    button("Delete model", () => remove(id, `${everything} There is no undo.`, modelPath(id), "")),
  );
  const headings = ["Version", "Aliases", "Added", "Size>", "Actions>"];
  const element = card("Versions", tools, table(headings, versions.toReversed().map(row)));
  element.classList.add("versions");
  return element;
}
