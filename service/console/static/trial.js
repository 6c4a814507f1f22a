// Trying a model: the request, its answer or its profile, and the same call as code.

import { key, request } from "./api.js";
import { button, card, choices, fill, h, problem } from "./dom.js";
import { editorsFor } from "./editors.js";
import { profileChart } from "./profile.js";
import { answer } from "./results.js";
import { curl, python } from "./snippets.js";

const LANGUAGES = { curl, Python: python };

export function trial(model, path) {
  const code = codePanel(new URL(`${path}/infer`, document.baseURI).href);
  const editors = editorsFor(model, () => code.show(editor.body()));
  let editor = Object.values(editors)[0];
  const editorPane = h("div.editor");
  const result = h("div.result", { ariaLive: "polite" }, h("p.hint", "The answer appears here."));
  const profile = h("div", { ariaLive: "polite" });

  async function send(url, pane, render) {
    if (pane.ariaBusy) return;
    const { text, file, type, missing } = editor.body();
    pane.ariaBusy = true;
    try {
      if (missing) throw new Error(missing);
      fill(pane, render(await request("POST", url, { body: file ?? text, type })));
    } catch (error) {
      fill(pane, problem(error));
    }
    pane.ariaBusy = null;
    pane.scrollIntoView({ block: "nearest" });
  }
  const run = () => send(`${path}/infer`, result, (call) => answer(call, model));
  const measure = () => {
    if (!profile.hasChildNodes()) fill(profile, h("p.hint", "Timing each step…"));
    send(`console/${path}/profile`, profile, (call) => profileChart(JSON.parse(call.responseText)));
  };

  function choose(name) {
    editor = editors[name];
    fill(editorPane, editor.content);
    code.show(editor.body());
  }
  choose(Object.keys(editors)[0]);

  editorPane.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
  };
  const buttons = h(
    "div.buttons",
    button("Run", run, { kind: "primary", title: "Ctrl+Enter" }),
    button("Profile", measure),
  );
  const kinds = choices("Kind of request", Object.keys(editors), choose);
  const panes = h("div.halves", h("div.request", editorPane, buttons), result);
  return [card("Try it", kinds, panes, code.element), profile];
}

function codePanel(url) {
  let [write, body] = [curl, null];
  const listing = h("pre", { tabIndex: 0, role: "region", ariaLabel: "Code" });
  const copy = button("Copy", () => {
    getSelection().selectAllChildren(listing);
    // Over plain HTTP, only a page on localhost has `navigator.clipboard`.
    if (document.execCommand("copy")) copy.textContent = "Copied";
    getSelection().removeAllRanges();
  });

  function show(newBody = body) {
    body = newBody;
    listing.textContent = write(url, body, Boolean(key.get()));
    copy.textContent = "Copy";
  }
  const languages = choices("Language", Object.keys(LANGUAGES), (name) => {
    write = LANGUAGES[name];
    show();
  });
  return { show, element: h("div.snippet", h("header", languages, copy), listing) };
}
