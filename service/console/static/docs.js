import { get, key } from "./api.js";

async function schema() {
  try {
    return await get("openapi.json");
  } catch (error) {
    const entered = error.status === 401 && prompt("This server needs a key.");
    if (!entered) throw error;
    key.set(entered.trim());
    return schema();
  }
}

try {
  // By default, the viewer shows a badge from an online validator.
  const options = { dom_id: "#viewer", deepLinking: true, validatorUrl: null };
  SwaggerUIBundle({ spec: await schema(), ...options });
} catch (error) {
  document.getElementById("viewer").textContent = error.message;
}
