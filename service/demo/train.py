"""Trains the demo model: `python -m service.demo.train`, with scikit-learn installed.

It names an iris from the length and width of its sepal and petal, in centimetres. The data are the
150 flowers of R. A. Fisher, "The use of multiple measurements in taxonomic problems", Annals of
Eugenics 7 (1936), in the copy that scikit-learn ships.
"""

import numpy as np
import onnx
import onnx.parser
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from service.demo import DEMO_MODEL

GRAPH = """
<ir_version: 10, opset_import: ["": 21], producer_name: "inferd">
iris (float[batch, 4] measurements) => (string[batch] species, float[batch, 3] probabilities) {
    hidden = Gemm(measurements, weights_0, bias_0)
    active = Relu(hidden)
    logits = Gemm(active, weights_1, bias_1)
    probabilities = Softmax(logits)
    best = ArgMax<axis = 1, keepdims = 0>(logits)
    species = Gather(names, best)
}
"""


def main() -> None:
    iris = load_iris()
    train_x, test_x, train_y, test_y = train_test_split(
        iris.data, iris.target, test_size=30, stratify=iris.target, random_state=0
    )
    network = MLPClassifier([16], alpha=0.1, max_iter=5000, random_state=0).fit(train_x, train_y)
    print(f"Right on {network.score(test_x, test_y):.0%} of {len(test_y)} flowers held out")

    tensors = {"names": iris.target_names.astype(object)}
    for layer, (weights, bias) in enumerate(zip(network.coefs_, network.intercepts_, strict=True)):
        tensors[f"weights_{layer}"] = weights.astype(np.float32)
        tensors[f"bias_{layer}"] = bias.astype(np.float32)
    model = onnx.parser.parse_model(GRAPH)
    model.doc_string = "Names an iris from four measurements. Data: R. A. Fisher (1936)."
    for name, tensor in tensors.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(tensor, name))
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, DEMO_MODEL)


if __name__ == "__main__":
    main()
