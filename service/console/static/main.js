// Chooses the page from the address, and keeps its figures live.

import { sample, SECONDS_BETWEEN_SAMPLES } from "./activity.js";
import { get, modelPath } from "./api.js";
import { askForKey } from "./dialogs.js";
import { button, fill, h, problem } from "./dom.js";
import { modelPage } from "./model.js";
import { overviewPage } from "./overview.js";
import { upload, watchForDrops } from "./upload.js";

const SAMPLES_BETWEEN_LISTINGS = 5;

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);

let models = [];
let page = {};
let renderings = 0;
let samplesTaken = 0;

/** Go to a page by its path, or with none, show this one afresh. */
function show(path) {
  if (path === undefined || location.hash === `#/${path}`) render();
  else location.hash = `#/${path}`;
}

function address() {
  const pattern = /^#\/models\/(?<id>[^/]+)(\/versions\/(?<version>.+))?$/;
  return location.hash.match(pattern)?.groups ?? {};
}

async function add(files = [], suggestedId = "") {
  const added = await upload(files, models.map(({ id }) => id), suggestedId);
  if (added) show(modelPath(added.id, added.serving ? null : added.version));
}

async function enterKey() {
  if (await askForKey()) show();
}

async function render() {
  const rendering = ++renderings;
  const { id, version } = address();
  let next;
  try {
    [{ models }] = await Promise.all([get("models"), sample()]);
    next = id ? await modelPage(id, version, { add, show }) : overviewPage(models, { add });
  } catch (error) {
    if (error.status === 401) models = [];
    next = failurePage(error);
  }
  if (rendering !== renderings) return; // the user has gone elsewhere meanwhile
  page = next;
  document.title = `${page.title} · inferd`;
  byId("offline").hidden = true;
  listModels(id);
  byId("models").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  fill(main, page.content);
  page.tick?.();
  if (rendering > 1) main.focus({ preventScroll: true });
}

function listModels(currentId) {
  const link = (path, isCurrent, ...content) =>
    h("a", { href: `#/${path}`, ariaCurrent: isCurrent ? "page" : null }, content);
  const links = models.map(({ id, version }) =>
    link(modelPath(id), id === currentId, h("span", id), h("small", `v${version}`)),
  );
  const heading = models.length > 0 && h("h2", "Models");
  fill(byId("models"), link("", !currentId, "Overview"), heading, links);
}

function failurePage(error) {
  const isLocked = error.status === 401;
  const title = isLocked ? "This server needs a key" : "This page cannot be shown";
  const content = isLocked
    ? [
        h("p", "An infer key lists and runs models. An API key can also change them."),
        button("Enter a key", enterKey, { kind: "primary" }),
      ]
    : [problem(error), button("Try again", () => show())];
  return { title, content: h("section.empty", h("h1", title), content) };
}

/** Others may add and delete models. A model's page stays, so that nothing typed there is lost. */
async function followChanges() {
  const before = JSON.stringify(models);
  ({ models } = await get("models"));
  if (JSON.stringify(models) === before) return;
  if (address().id) listModels(address().id);
  else await render();
}

async function keepLive() {
  if (page.tick && !document.hidden) {
    try {
      await sample();
      page.tick?.();
      if (++samplesTaken % SAMPLES_BETWEEN_LISTINGS === 0) await followChanges();
      byId("offline").hidden = true;
    } catch (error) {
      if (error.status === 401) await render();
      else fill(byId("offline"), error.message).hidden = false;
    }
  }
  setTimeout(keepLive, SECONDS_BETWEEN_SAMPLES * 1000);
}

byId("add").onclick = () => add();
byId("key").onclick = enterKey;
watchForDrops(byId("drop"), add);
addEventListener("hashchange", () => render().then(() => scrollTo(0, 0)));
render().then(keepLive);
