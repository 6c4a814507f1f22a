// Modal forms.

import { get, key } from "./api.js";
import { button, field, fill, h, problem } from "./dom.js";

/**
 * Stays open, showing the error, until `submit` succeeds or the user gives up. Resolves to whether
 * it succeeded. `submit` gets a signal that aborts when the dialog closes.
 */
export function dialog({ title, content, action, isDangerous = false, submit }) {
  const closing = new AbortController();
  const outcome = h("div");
  const confirm = h(isDangerous ? "button.danger" : "button.primary", action);
  const cancel = button("Cancel", () => element.close(), { autofocus: isDangerous });
  const form = h("form", h("h2", title), content, outcome, h("footer", cancel, confirm));
  const element = h("dialog", { ariaLabel: title }, form);

  form.onsubmit = async (event) => {
    event.preventDefault();
    if (confirm.ariaDisabled) return;
    confirm.ariaDisabled = true; // `disabled` would lose the keyboard's focus
    fill(outcome);
    try {
      await submit(closing.signal);
      element.close("done");
    } catch (error) {
      fill(outcome, problem(error));
    }
    confirm.ariaDisabled = null;
  };
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => {
    element.onclose = () => {
      closing.abort();
      element.remove();
      resolve(element.returnValue === "done");
    };
  });
}

export function askForKey() {
  const input = h("input", { type: "password", autocomplete: "off" });
  const hint = key.get()
    ? "This tab has a key. Enter another, or leave this empty to forget it."
    : "An API key or an infer key. Only this tab keeps it.";
  return dialog({
    title: "Enter a key",
    content: field("Key", input, hint),
    action: "Use key",
    async submit() {
      const previous = key.get();
      key.set(input.value.trim());
      try {
        if (key.get()) await get("models");
      } catch (error) {
        key.set(previous);
        throw error;
      }
    },
  });
}
