// A call as code. Its body is `text`, or the content of the file `fileName`, which has a `type`.

const KEY_VARIABLE = "INFERD_KEY";

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const pythonString = JSON.stringify; // every escape that it writes means the same in Python

export function curl(url, { text, fileName, type }, needsKey) {
  const words = [`curl ${shellWord(url)}`];
  if (needsKey) words.push(`-H "Authorization: Bearer $${KEY_VARIABLE}"`);
  if (fileName === undefined) {
    words.push(`--data-raw ${shellWord(text)}`);
  } else {
    words.push(`-H ${shellWord(`Content-Type: ${type}`)}`, "-H 'Accept: application/json'");
    words.push(`--data-binary ${shellWord(`@./${fileName}`)}`);
  }
  return words.join(" \\\n  ");
}

export function python(url, { text, fileName, type }, needsKey) {
  const imports = needsKey ? ["import os"] : [];
  const headers = needsKey ? [`"Authorization": "Bearer " + os.environ["${KEY_VARIABLE}"]`] : [];
  const parts = [pythonString(url)];
  if (fileName === undefined) {
    parts.push(pythonBody(text));
  } else {
    imports.push("from pathlib import Path");
    headers.push(`"Content-Type": ${pythonString(type)}`, '"Accept": "application/json"');
    parts.push(`content=Path(${pythonString(fileName)}).read_bytes()`);
  }
  if (headers.length) parts.push(`headers={${headers.join(", ")}}`);
  return [
    ...imports,
    "import httpx",
    "",
    "reply = httpx.post(",
    ...[...parts, "timeout=None"].map((part) => `    ${part.replaceAll("\n", "\n    ")},`),
    ")",
    "print(reply.json())",
  ].join("\n");
}

/** JSON is rewritten word by word, which keeps its layout and every digit of its numbers. */
function pythonBody(text) {
  try {
    JSON.parse(text);
  } catch {
    return `content=${pythonString(text)}`;
  }
  const constants = { true: "True", false: "False", null: "None" };
  const translate = (word) => constants[word] ?? pythonString(JSON.parse(word));
  return `json=${text.trim().replace(/"(?:[^"\\]|\\.)*"|true|false|null/g, translate)}`;
}
