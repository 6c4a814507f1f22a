"""The settings of a server. Each field is a flag of `inferd serve` and an INFERD_ variable."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Annotated, Literal, Self

from platformdirs import user_cache_path, user_data_path
from pydantic import BeforeValidator, ByteSize, Field, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


def _split_commas(value: object) -> object:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


# A flag that can be repeated, or a variable with commas between the values.
Several = Annotated[list[str], NoDecode, BeforeValidator(_split_commas)]


class Settings(BaseSettings):
    """A field's title stands for its value in `--help`."""

    model_config = SettingsConfigDict(env_prefix="INFERD_", env_ignore_empty=True)

    models: Several = Field(
        default=[],
        description="an .onnx file, a folder of them, or hf://OWNER/REPO[@REV]/PATH.onnx",
    )
    demo: bool = Field(default=False, description="register a small trained model as 'demo'")
    pooling: Literal["mean", "first"] | None = Field(
        default=None,
        title="mean|first",
        description="how each MODEL that has a tokenizer turns its tokens into one embedding",
    )
    host: str = Field(default="127.0.0.1", title="ADDRESS", description="where to listen")
    port: int = Field(default=8000, ge=0, le=65535, title="N", description="0 takes a free one")
    store: Path | str = Field(
        default=user_data_path("inferd"),
        title="DIR|URL",
        description="where models are kept: a folder, or s3://BUCKET/PREFIX",
    )
    copy_dir: Path = Field(
        default=user_cache_path("inferd-copies"),
        title="DIR",
        description="where files from a bucket are kept at hand",
    )
    copy_size: ByteSize = Field(
        default=ByteSize(10 << 30), title="SIZE", description="budget for those files"
    )
    device: str = Field(default="auto", title="auto|cpu|cuda[:N]", description="where models run")
    threads: int | None = Field(
        default=None, ge=1, title="N", description="threads for runs (default: every usable core)"
    )
    workers: int | None = Field(
        default=None,
        ge=1,
        le=64,
        title="N",
        description="server processes (default: one a thread, up to 8; one for a GPU)",
    )
    cache_size: ByteSize | None = Field(
        default=None,
        title="SIZE",
        description="budget for the models held in memory (default: 40% of the device's)",
    )
    cache_dir: str = Field(
        default=str(user_cache_path("inferd")),
        title="DIR|off",
        description="where compiled models are kept, so that they load faster next time",
    )
    max_upload_size: ByteSize = Field(
        default=ByteSize(16 << 30), title="SIZE", description="limit on a model with its side files"
    )
    max_request_size: ByteSize = Field(
        default=ByteSize(512 << 20),
        title="SIZE",
        description="limit on the body of an inference request",
    )
    timeout: float = Field(
        default=60,
        gt=0,
        le=86400,
        title="SECONDS",
        description="limit on an inference request, from its arrival to its answer",
    )
    stall_timeout: float = Field(
        default=30,
        gt=0,
        title="SECONDS",
        description="limit on waiting for a client to send its request or to read its reply",
    )
    max_run_memory: ByteSize | None = Field(
        default=None,
        title="SIZE",
        description="limit on the memory of one run (default: half of the next)",
    )
    max_total_run_memory: ByteSize | None = Field(
        default=None,
        title="SIZE",
        description="budget for all runs at one time (default: 40% of the device's memory)",
    )
    load_timeout: float = Field(
        default=300,
        gt=0,
        le=86400,
        title="SECONDS",
        description="limit on checking and compiling one model",
    )
    max_load_memory: ByteSize | None = Field(
        default=None,
        title="SIZE",
        description="limit on the memory of that (default: 2GiB plus 64 times the model's files)",
    )
    max_queue: int = Field(
        default=1024, ge=1, title="N", description="requests that one model may have unanswered"
    )
    max_queue_size: ByteSize | None = Field(
        default=None,
        title="SIZE",
        description="budget for the bodies of unanswered requests (default: 1/16 of memory)",
    )
    max_batch_rows: int = Field(
        default=64, ge=1, title="N", description="the most rows to merge; 1 turns merging off"
    )
    log_format: Literal["text", "json"] = Field(
        default="text", title="text|json", description="how the log's lines are written"
    )
    log_requests: bool = Field(
        default=False, description="log every request, and not only changes and failures"
    )
    api_key: Several = Field(
        default=[], repr=False, title="KEY", description="a key that may do everything"
    )
    api_key_file: Several = Field(
        default=[], title="FILE", description="a file of API keys, one a line"
    )
    infer_key: Several = Field(
        default=[], repr=False, title="KEY", description="a key that may only list and run models"
    )
    infer_key_file: Several = Field(
        default=[], title="FILE", description="a file of infer keys, one a line"
    )
    no_auth: bool = Field(default=False, description="let in anyone who can reach the port")
    read_only: bool = Field(default=False, description="refuse every request that changes a model")

    @classmethod
    def from_arguments(cls, arguments: Namespace) -> Self:
        """Flags win over variables, and variables over defaults."""
        given = {name: value for name, value in vars(arguments).items() if value not in (None, [])}
        return cls(**{name: given[name] for name in given.keys() & cls.model_fields.keys()})

    @field_validator("store", mode="before")
    @classmethod
    def _folder_or_bucket(cls, value: str | Path) -> Path | str:
        if "://" not in str(value):
            return Path(value).expanduser().absolute()
        if not re.fullmatch(r"s3://[\w.-]+(/[^/]+)*", url := str(value).rstrip("/")):
            raise ValueError("the store must be a folder, or s3://BUCKET/PREFIX")
        return url
