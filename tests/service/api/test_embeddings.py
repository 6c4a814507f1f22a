"""Through OpenAI's own client, against a real server."""

import json

import numpy as np
import openai
import pytest

from tests.service.processing.models import TOKENIZER, embedding_of, encoder
from tests.service.support import server_process, write_files


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    files = {
        "words/onnx/model.onnx": encoder(),
        "words/tokenizer.json": json.dumps(TOKENIZER),
        "words/config.json": '{"max_position_embeddings": 6}',
    }
    folder = write_files(tmp_path_factory.mktemp("embeddings"), files)
    arguments = ["--demo", "--pooling=mean", "--infer-key=k", "--workers=2"]
    with server_process(
        folder / "store", str(folder / "words/onnx/model.onnx"), *arguments
    ) as http:
        yield str(http.base_url.join("/v1"))


@pytest.fixture
def create(url):
    def create(key="k", **request):
        http = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=url, api_key=key, max_retries=0, http_client=http) as client:
            return client.embeddings.create(**{"model": "words", "input": "a"} | request)

    return create


# Unless it is told a format, the client asks for base64 and decodes it.
@pytest.mark.parametrize(
    "settings", [{}, {"encoding_format": "float", "dimensions": 4, "user": "u"}]
)
def test_texts_get_embeddings_and_a_count_of_tokens(create, settings):
    reply = create(input=["a b", "c c c c a a"], **settings)
    expected = [embedding_of("a b"), embedding_of("c c c c")]
    np.testing.assert_allclose([each.embedding for each in reply.data], expected, atol=1e-6)
    assert [(each.index, each.truncated) for each in reply.data] == [(0, False), (1, True)]
    assert (reply.object, reply.model) == ("list", "words")
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (10, 10)


def test_base64_is_text_and_a_version_can_be_named(create):
    (item,) = create(model="words:1", encoding_format="base64").data
    assert len(item.embedding) == 24


@pytest.mark.parametrize(
    ("settings", "kind", "code", "word"),
    [
        ({"key": "wrong"}, openai.AuthenticationError, "unauthorized", "key"),
        ({"model": "nobody"}, openai.NotFoundError, "not_found", "'nobody'"),
        ({"model": "words:2"}, openai.NotFoundError, "not_found", "2"),
        ({"model": "demo"}, openai.BadRequestError, "bad_input", "--pooling"),
        ({"input": [[1, 2]]}, openai.BadRequestError, "bad_input", "token ids"),
        ({"input": []}, openai.BadRequestError, "bad_input", "'input'"),
        ({"dimensions": 2}, openai.BadRequestError, "bad_request", "have 4"),
        ({"encoding_format": "int8"}, openai.BadRequestError, "bad_request", "'encoding_format'"),
    ],
)
def test_errors_have_the_shape_that_the_client_reads(create, settings, kind, code, word):
    with pytest.raises(kind) as raised:
        create(**settings)
    assert (raised.value.code, raised.value.type) == (code, "invalid_request_error")
    assert word in raised.value.body["message"]
