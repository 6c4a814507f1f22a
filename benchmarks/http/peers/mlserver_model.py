"""A custom runtime for MLServer."""

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse
from onnx_model import OnnxModel


class Model(MLModel):
    async def load(self) -> bool:
        self._model = OnnxModel(self.name)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        results = self._model.run({x.name: NumpyCodec.decode_input(x) for x in payload.inputs})
        outputs = [NumpyCodec.encode_output(name, y) for name, y in results.items()]
        return InferenceResponse(model_name=self.name, outputs=outputs)
