"""What a user may declare about a version. What is left out comes from its files."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from service.surgery import Conversion

Pooling = Literal["mean", "first", "none"]
Resample = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]

Length = Annotated[int, Field(gt=0, le=8192)]
HeightAndWidth = Annotated[list[Length], Field(min_length=2, max_length=2)]
PerChannel = Annotated[list[FiniteFloat], Field(min_length=1, max_length=3)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class TextOptions(_Strict):
    max_length: int | None = Field(
        default=None, gt=0, description="In tokens, the special ones included."
    )
    cut: Literal["end", "start"] = Field(default="end", description="Where long text loses tokens.")
    lowercase: bool = False
    pad_id: int = Field(default=0, ge=0, lt=2**31)


class ImageOptions(_Strict):
    """The steps come in this order: resize, crop, then `(pixel * scale - mean) / std`."""

    size: HeightAndWidth | None = Field(default=None, description="Stretch to this.")
    shortest_edge: Length | None = Field(default=None, description="Or resize in proportion.")
    resample: Resample = "bilinear"
    crop: HeightAndWidth | None = Field(default=None, description="Keep this much of the centre.")
    channels: Literal["rgb", "bgr", "grey"] | None = None
    layout: Literal["nchw", "nhwc"] | None = None
    scale: FiniteFloat | None = Field(default=None, description="1/255 for an input of floats.")
    mean: PerChannel = [0.0]
    std: PerChannel = [1.0]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.size and self.shortest_edge:
            raise ValueError("give 'size' or 'shortest_edge', not both")
        if 0 in self.std:
            raise ValueError("'std' cannot be 0")
        return self


class OutputOptions(_Strict):
    """Either an embedding (`pooling`, `normalize`) or a classification (the rest)."""

    source: str | None = Field(default=None, description="The model's output to start from.")
    pooling: Pooling | None = Field(default=None, description="'none' if it is a vector already.")
    normalize: bool | None = Field(default=None, description="Scale an embedding to length 1.")
    labels: list[str] | None = Field(default=None, min_length=1)
    top_k: int | None = Field(default=None, gt=0)
    activation: Literal["softmax", "sigmoid", "none"] | None = None

    @property
    def embeds(self) -> bool:
        return self.pooling is not None or self.normalize is not None

    @property
    def pools(self) -> bool:
        return self.pooling in ("mean", "first")

    @property
    def classifies(self) -> bool:
        return bool(self.labels or self.top_k or self.activation)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.embeds and self.classifies:
            raise ValueError("give the settings of an embedding or of labels, not both")
        return self


class Options(_Strict):
    """The settings stored with a version."""

    columns: list[str] | None = Field(
        default=None, min_length=1, description="Names for the columns of the one matrix input."
    )
    text: TextOptions | None = None
    image: ImageOptions | None = None
    output: OutputOptions | None = None
    convert: Conversion | None = Field(default=None, description="Done before all the others.")

    @property
    def has_steps(self) -> bool:
        return bool(self.text or self.image or self.output)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.columns and len(set(self.columns)) < len(self.columns):
            raise ValueError("'columns' names a column twice")
        return self
