"""A version's files and options, as the graphs and the processor that serve it."""

import threading
from collections.abc import Mapping
from pathlib import Path

import onnx
from onnx import ModelProto

from engine import external_locations
from service.processing.huggingface import TOKENIZER, SideFiles
from service.processing.nodes import OWN, Variant, added_outputs, extend
from service.processing.options import Options
from service.processing.processor import Processor
from service.processing.settling import settle
from service.store import Content, Signature, Store, Version
from service.surgery import convert

_MOST_PROCESSORS = 16  # the largest tokenizers take hundreds of megabytes


class Processors:
    """Those of the versions that were used last. For any thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: dict[str, Processor] = {}
        self._changing, self._building = threading.Lock(), threading.Lock()

    def of(self, version: Version) -> Processor:
        if found := self._recall(version.digest):
            return found
        with self._building:  # so that a burst of requests reads a tokenizer once
            return self._recall(version.digest) or self._build(version)

    def _recall(self, digest: str) -> Processor | None:
        with self._changing:
            if processor := self._recent.pop(digest, None):
                self._recent[digest] = processor
            return processor

    def _build(self, version: Version) -> Processor:
        tokenizer = None
        if "text" in version.signature.processing:
            tokenizer = self._store.read_file(version, TOKENIZER).decode("utf-8-sig")
        processor = Processor(version.signature, tokenizer)
        with self._changing:
            self._recent[version.digest] = processor
            if len(self._recent) > _MOST_PROCESSORS:
                del self._recent[next(iter(self._recent))]
        return processor


class StoredModel:
    """Its methods block, and need the files to be at their paths in the store."""

    def __init__(self, store: Store, content: Content) -> None:
        self._path = store.path(content, content.model)
        self._options = Options.model_validate(content.options)
        self.files: Mapping[str, Path] = {
            name: store.path(content, blob) for name, blob in content.files.items()
        }

    def unchanged_file(self, variant: Variant) -> Path | None:
        """The uploaded file, if it is the variant's graph as it stands."""
        return self._path if variant == OWN and self._options.convert is None else None

    @property
    def may_have_processing(self) -> bool:
        given = self._options
        return bool(given.columns or given.has_steps or SideFiles(self.files).may_describe_steps)

    def graph(self, variant: Variant, signature: Signature | None) -> Path | bytes:
        """What to give to `Session`. Only the model's own graph needs no `signature`."""
        if path := self.unchanged_file(variant):
            return path
        model = self._converted()
        if variant != OWN:
            assert signature
            extend(model, signature, variant)
        return model.SerializeToString(deterministic=True)

    def with_processing(self, own: Signature) -> Signature:
        """The model's own signature, with all that its options and side files add to it."""
        settled = settle(self._options, SideFiles(self.files), own, self._converted().graph)
        if not settled.has_steps:
            return own
        processing = settled.model_dump(mode="json", exclude_none=True)
        added = added_outputs(settled.output, own)
        return own.model_copy(update={"processing": processing, "added_outputs": added})

    def _converted(self) -> ModelProto:
        conversion = self._options.convert
        if conversion:
            external_locations(self._path)  # says what is wrong with a file that is no model
        model = onnx.load_model(self._path, "protobuf", load_external_data=False)
        return convert(model, conversion, self.files) if conversion else model
