import asyncio

import pytest
from pydantic import ValidationError

from service.errors import BadRequestError

pytest.importorskip("ray.serve")

from service.ray import application
from service.ray.gateway import Gateway, model_of
from service.ray.replica import Replica


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/models/a", b"", "a"),
        ("/models/a/versions/2/infer", b"", "a"),
        ("/v2/models/a.b/infer", b"", "a.b"),
        ("/v2/repository/models/a/load", b"", "a"),
        ("/console/models/a/profile", b"", "a"),
        ("/v1/embeddings", b'{"input": "x", "model": "a:3"}', "a"),
        ("/v1/embeddings", b"[]", None),
        ("/v1/embeddings", b"{}", None),
        ("/v1/embeddings", b"\xff", None),
        ("/v2/models/stats", b"", None),
        ("/models", b"", None),
    ],
)
def test_every_protocol_names_its_model(path, body, expected):
    assert model_of(path, body) == expected


def test_a_cluster_needs_a_key():
    with pytest.raises(BadRequestError, match="must be given a key"):
        Gateway({}, replicas=None)


@pytest.mark.parametrize(
    ("arguments", "missing"), [({"store": "s3://b/p"}, "key"), ({"no_auth": True}, "store")]
)
def test_a_replica_does_not_fall_back_on_the_defaults_of_one_machine(arguments, missing):
    with pytest.raises(BadRequestError, match=f"must be given a {missing}"):
        asyncio.run(Replica.__init__(None, arguments))


def test_a_wrong_setting_is_refused_before_anything_is_deployed():
    with pytest.raises(ValidationError, match="cache_sise"):
        application({"cache_sise": "1GiB"})
