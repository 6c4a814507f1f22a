"""The wrapper that a careful engineer would write: orjson, no validation and no thread hop."""

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response
from onnx_model import PLAN, OnnxModel

DTYPES = {"FP32": "float32", "FP64": "float64", "INT32": "int32", "INT64": "int64"}
DATATYPES = {np.dtype(dtype): datatype for datatype, dtype in DTYPES.items()}
MODELS = {name: OnnxModel(name) for name in PLAN["models"]}

app = FastAPI()


@app.post("/v2/models/{name}/infer")
async def infer(request: Request) -> Response:
    feeds = {
        x["name"]: np.array(x["data"], DTYPES[x["datatype"]]).reshape(x["shape"])
        for x in orjson.loads(await request.body())["inputs"]
    }
    outputs = [
        {"name": name, "datatype": DATATYPES[y.dtype], "shape": y.shape, "data": y.ravel()}
        for name, y in MODELS[request.path_params["name"]].run(feeds).items()
    ]
    body = orjson.dumps({"outputs": outputs}, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, media_type="application/json")


@app.get("/v2/models/{name}/ready")
async def ready() -> None:
    """Every model is loaded before the first request."""
