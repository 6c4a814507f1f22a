"""What can be asked for: the `convert` option, and the flags of `inferd convert`."""

from typing import Annotated

from onnx.defs import onnx_opset_version
from pydantic import BaseModel, ConfigDict, Field, JsonValue, StrictBool

from service.errors import BadRequestError

Size = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
AxisName = Annotated[str, Field(min_length=1)]


class ConversionError(BadRequestError):
    """The model cannot be changed as was asked."""


class Conversion(BaseModel):
    """Changes to a model. They are made in this order."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    inputs: list[str] = Field(
        default=[], description="Tensors that become inputs. What computed them is dropped."
    )
    outputs: list[str] = Field(
        default=[],
        description="Tensors that replace the outputs. What they do not need is dropped.",
    )
    shapes: dict[str, list[Size | AxisName | None]] = Field(
        default={}, description="By input: a number fixes an axis, and a name or null frees it."
    )
    sizes: dict[str, Size] = Field(
        default={}, description="Fixes each named axis, in every input that has it."
    )
    freeze: dict[str, JsonValue] = Field(
        default={}, description="By input: the constant that takes its place. A scalar fills it."
    )
    opset: int | None = Field(
        default=None,
        strict=True,
        ge=7,
        le=onnx_opset_version(),
        description="The version of the standard operators to write for.",
    )
    float16: StrictBool = Field(
        default=False, description="Store weight matrices as float16. Arithmetic stays float32."
    )
