"""Completes a version's options from its side files and its model, or says what does not fit."""

import math
import re
from collections.abc import Sequence

from onnx import GraphProto
from pydantic import ValidationError

from service.errors import BadOptionsError, describe_invalid, quote, quote_all
from service.processing import huggingface
from service.processing.huggingface import PREPROCESSOR, TOKENIZER, SideFiles
from service.processing.options import ImageOptions, Options, OutputOptions, TextOptions
from service.processing.text import MASK, TOKEN_IDS, TOKEN_INPUTS, TextEncoder
from service.store import Port, Signature

_DEFAULT_TOP_K = 5
_WHOLE_PIPELINE = "sentence_embedding"  # as an export of sentence-transformers names its result
_POSITION_TABLE = re.compile(r"(position_embeddings?|wpe)\.weight")
_GIVE_PROBABILITIES = {"Softmax", "Sigmoid", "ZipMap"}
_PASS_THROUGH = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze"}


def settle(given: Options, files: SideFiles, signature: Signature, graph: GraphProto) -> Options:
    """Side files that are for another kind of model, such as an audio one, are passed over."""
    inputs = signature.required_inputs
    if given.has_steps and any(port.kind != "tensor" for port in signature.inputs):
        raise BadOptionsError("'text', 'image' and 'output' are for models that take only tensors")
    try:
        text = image = None
        if given.text or (TOKENIZER in files and _takes_tokens(inputs)):
            text = _text(given.text or TextOptions(), files, inputs, graph)
        if given.image:
            image = _image(given.image, inputs)
        elif PREPROCESSOR in files and _layouts(inputs):
            image = _image(ImageOptions(**huggingface.image_settings(files)), inputs)
        output = _output(given.output, files, signature, graph)
    except ValidationError as error:
        raise BadOptionsError(f"in the side files, {describe_invalid(error.errors())}") from None
    except (TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise BadOptionsError(f"a side file is not as transformers writes it: {error}") from error
    if given.columns:
        _check_columns(given.columns, inputs)
    return Options(text=text, image=image, output=output)


def _described(ports: Sequence[Port]) -> str:
    return ", ".join(f"{quote(port.name)} ({port.dtype} {port.shape})" for port in ports)


def _check_columns(columns: list[str], inputs: list[Port]) -> None:
    if len(inputs) != 1 or inputs[0].rank != 2:
        raise BadOptionsError(
            f"'columns' is for a model with one matrix input; this takes {_described(inputs)}"
        )
    if inputs[0].size(1) not in (None, len(columns)):
        raise BadOptionsError(
            f"'columns' has {len(columns)} names, and the model takes {_described(inputs)}"
        )


# Text


def _takes_tokens(inputs: list[Port]) -> bool:
    names = {port.name for port in inputs}
    return TOKEN_IDS in names and names <= TOKEN_INPUTS and all(port.rank == 2 for port in inputs)


def _text(
    given: TextOptions, files: SideFiles, inputs: list[Port], graph: GraphProto
) -> TextOptions:
    if TOKENIZER not in files:
        raise BadOptionsError(f"'text' needs a {TOKENIZER} among the model's files")
    if not _takes_tokens(inputs):
        raise BadOptionsError(
            f"'text' is for a model that takes the matrix {TOKEN_IDS!r} and none but "
            f"{quote_all(sorted(TOKEN_INPUTS))}; this takes {_described(inputs)}"
        )
    limits = [port.size(1) for port in inputs]
    limits.append(huggingface.positions(files) or _positions(graph))
    most = min(filter(None, limits), default=None)
    if given.max_length and most and given.max_length > most:
        raise BadOptionsError(f"'text.max_length' is {given.max_length}; the model takes {most}")
    usual = huggingface.trained_length(files) or huggingface.tokenizer_length(files)
    length = given.max_length or min(filter(None, [usual, most]), default=None)
    settings = huggingface.text_settings(files) | given.model_dump(exclude_unset=True)
    text = TextOptions.model_validate(settings | {"max_length": length})
    TextEncoder(files.text(TOKENIZER), text, inputs)  # so that a broken tokenizer is refused now
    return text


def _positions(graph: GraphProto) -> int | None:
    """The rows of the table of positions, where it still has the name that transformers gave it."""
    for tensor in graph.initializer:
        if len(tensor.dims) == 2 and _POSITION_TABLE.search(tensor.name):
            rows = tensor.dims[0]
            return rows - 2 if rows % 64 == 2 else rows  # RoBERTa's kin have two that are unused
    return None


# Images


def _layouts(inputs: list[Port]) -> list[str]:
    """Those that the model's only input could have."""
    if len(inputs) != 1 or inputs[0].rank != 4:
        return []
    channels = {"nchw": inputs[0].size(1), "nhwc": inputs[0].size(3)}
    certain = [layout for layout, count in channels.items() if count in (1, 3)]
    return certain or [layout for layout, count in channels.items() if count is None]


def _image(given: ImageOptions, inputs: list[Port]) -> ImageOptions:
    layouts = _layouts(inputs)
    if not layouts or given.layout not in (None, *layouts):
        raise BadOptionsError(
            f"'image' is for a model whose one input is {given.layout or 'nchw or nhwc'} with "
            f"1 or 3 channels; this takes {_described(inputs)}"
        )
    (port,), layout = inputs, given.layout or layouts[0]
    count, height, width = (port.size(layout.index(axis)) for axis in "chw")
    channels = given.channels or ("grey" if count == 1 else "rgb")
    made = 1 if channels == "grey" else 3
    if count not in (None, made):
        raise BadOptionsError(f"'image.channels' is {channels}; the model takes {count} of them")
    for name, values in (("mean", given.mean), ("std", given.std)):
        if len(values) not in (1, made):
            raise BadOptionsError(f"'image.{name}' has {len(values)} values for {made} channels")

    settings = {"layout": layout, "channels": channels, "scale": given.scale}
    if given.scale is None:
        settings["scale"] = 1 / 255 if "float" in port.dtype else 1
    if "float" not in port.dtype and (settings["scale"], given.mean, given.std) != (1, [0], [1]):
        raise BadOptionsError(f"an input of {port.dtype} takes no 'scale', 'mean' or 'std'")

    size, wanted = given.crop or given.size, [height, width]
    if size is None and height and width:
        return given.model_copy(
            update=settings | {"crop" if given.shortest_edge else "size": wanted}
        )
    if size and any(each not in (None, mine) for each, mine in zip(wanted, size, strict=True)):
        raise BadOptionsError(f"images would be {size}, and the model takes {_described(inputs)}")
    return given.model_copy(update=settings)


# Outputs


def _output(
    given: OutputOptions | None, files: SideFiles, signature: Signature, graph: GraphProto
) -> OutputOptions | None:
    wanted = given or OutputOptions()
    if wanted.embeds:
        return _embedding(wanted, files, signature)
    if wanted.classifies:
        return _classification(wanted, files, signature, graph)
    if huggingface.POOLING in files and (given or _takes_tokens(signature.required_inputs)):
        return _embedding(wanted, files, signature)
    if huggingface.is_classifier(files) and (given or _has_a_score_a_label(signature, files)):
        return _classification(wanted, files, signature, graph)
    if given:
        raise BadOptionsError("'output' needs 'pooling', or one of 'labels', 'top_k', 'activation'")
    return None


def _source(given: OutputOptions, signature: Signature, ranks: Sequence[int], what: str) -> Port:
    """The output that is named, or else the only one that could be meant."""
    outputs = [port for port in signature.outputs if given.source in (None, port.name)]
    if not outputs:
        known = quote_all(port.name for port in signature.outputs)
        raise BadOptionsError(f"'output.source' must be one of {known}, not {quote(given.source)}")
    fitting = [port for port in outputs if "float" in port.dtype and port.rank in ranks]
    usual = [port for port in fitting if port.name in ("last_hidden_state", "logits")]
    if len(usual or fitting) != 1:
        remedy = "name one as 'output.source'" if fitting else "none fits"
        raise BadOptionsError(f"of the outputs {_described(outputs)}, for {what}, {remedy}")
    return (usual or fitting)[0]


def _embedding(given: OutputOptions, files: SideFiles, signature: Signature) -> OutputOptions:
    is_whole = any(port.name == _WHOLE_PIPELINE for port in signature.outputs)
    if is_whole and not (given.pooling or given.source):
        given = given.model_copy(update={"pooling": "none", "source": _WHOLE_PIPELINE})
    pooling = given.pooling or huggingface.pooling(files)
    huggingface.check_embedding_steps(files, are_in_the_model=pooling == "none")
    if pooling is None:
        raise BadOptionsError("an embedding needs 'output.pooling': mean, first or none")
    source = _source(given, signature, [2, 4] if pooling == "none" else [3], f"{pooling} pooling")
    fixed_length = any(port.name == TOKEN_IDS and port.size(1) for port in signature.inputs)
    if pooling == "mean" and fixed_length and MASK not in {port.name for port in signature.inputs}:
        raise BadOptionsError(f"mean pooling would count padding: the model takes no {MASK!r}")
    normalize = huggingface.normalizes(files) if given.normalize is None else given.normalize
    return OutputOptions.model_validate(
        {"source": source.name, "pooling": pooling, "normalize": normalize}
    )


def _has_a_score_a_label(signature: Signature, files: SideFiles) -> bool:
    """Not so for a model that labels each token or pixel, or whose head was cut off."""
    count = len(huggingface.labels(files) or ())
    return any(
        port.rank == 2 and port.size(1) in ((count, None) if port.name == "logits" else (count,))
        for port in signature.outputs
    )


def _classification(
    given: OutputOptions, files: SideFiles, signature: Signature, graph: GraphProto
) -> OutputOptions:
    source = _source(given, signature, [2, 4], "the scores of labels")
    count = source.row_size
    labels = given.labels or huggingface.labels(files) or _classes(graph)
    if labels and count not in (None, len(labels)):
        raise BadOptionsError(f"there are {len(labels)} labels for {_described([source])}")
    count = len(labels) if labels else count
    activation = given.activation or huggingface.activation(files)
    if activation is None and _is_probability(source.name, graph):
        activation = "none"
    return OutputOptions.model_validate(
        {
            "source": source.name,
            "labels": labels,
            "top_k": min(given.top_k or _DEFAULT_TOP_K, count or math.inf),
            "activation": activation or ("sigmoid" if count == 1 else "softmax"),
        }
    )


def _classes(graph: GraphProto) -> list[str] | None:
    """Those of scikit-learn's classifiers and their like, which need not count from 0."""
    found = {
        (*map(str, attribute.ints), *(name.decode(errors="replace") for name in attribute.strings))
        for node in graph.node
        for attribute in node.attribute
        if attribute.name.startswith("classlabels_")
    } - {()}
    return list(found.pop()) if len(found) == 1 else None


def _is_probability(name: str, graph: GraphProto) -> bool:
    """Whether the model ends in its own activation, which must not be applied twice."""
    for node in reversed(graph.node):
        if name in node.output:
            if node.op_type not in _PASS_THROUGH:
                return node.op_type in _GIVE_PROBABILITIES or node.domain == "ai.onnx.ml"
            name = node.input[0]
    return False
