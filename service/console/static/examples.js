// A request that fits a model's signature, to start from.

const IMAGE_SIDE = 224;
const OTHER_LENGTH = 8;

const required = (inputs) => inputs.filter(({ optional }) => !optional);

/** A free axis goes by its name. One with none is the batch if it comes first. */
function axisName(port, axis) {
  return port.shape[axis] ?? (axis === 0 ? "batch" : `${port.name}[${axis}]`);
}

/** Four axes of which the second or the last may be colours are taken for images. */
function likelyShape(shape) {
  if (shape.length !== 4) return [1];
  if ([1, 3].includes(shape[3])) return [1, IMAGE_SIDE, IMAGE_SIDE];
  return shape[1] > 4 ? [1] : [1, 3, IMAGE_SIDE, IMAGE_SIDE];
}

/** A likely size for each free axis, by name. */
export function likelySizes(inputs) {
  const sizes = new Map();
  for (const port of required(inputs)) {
    port.shape?.forEach((size, axis) => {
      if (typeof size === "number" || sizes.has(axisName(port, axis))) return;
      sizes.set(axisName(port, axis), likelyShape(port.shape)[axis] ?? OTHER_LENGTH);
    });
  }
  return sizes;
}

function shapeOf(port, sizes) {
  const size = (given, i) => (typeof given === "number" ? given : sizes.get(axisName(port, i)));
  return port.shape?.map(size) ?? [1];
}

export function countElements(inputs, sizes) {
  const elements = (port) => shapeOf(port, sizes).reduce((product, size) => product * size, 1);
  return required(inputs).reduce((sum, port) => sum + elements(port), 0);
}

/** Floats vary. Integers are ones, which suit both token ids and masks. */
export function element(dtype, index) {
  if (dtype === "string") return '"text"';
  if (dtype === "bool") return "true";
  return dtype.includes("float") ? `0.${((index * 4) % 9) + 1}` : "1";
}

/** JSON text, with one input a line. */
export function exampleRequest(inputs, sizes) {
  const lines = required(inputs).map((port) => {
    let index = 0;
    const nested = ([length, ...rest]) =>
      length === undefined
        ? element(port.dtype, index++)
        : `[${Array.from({ length }, () => nested(rest)).join(", ")}]`;
    const tensor = () => nested(shapeOf(port, sizes));
    const values = {
      tensor,
      sequence: () => `[${tensor()}]`,
      map: () => `{"1": ${element(port.dtype, 0)}}`,
    };
    return `  ${JSON.stringify(port.name)}: ${values[port.kind]()}`;
  });
  return `{"inputs": {\n${lines.join(",\n")}\n}}`;
}
