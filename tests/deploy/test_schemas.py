"""The files of deploy/ against the schemas that their tools' packages carry."""

import re
import subprocess
import sys

import pytest

from tests.deploy.manifests import DEPLOY, kustomized, read

OLDEST_KUBERNETES = "1.30"


def validate(manifest):
    validator = pytest.importorskip("kubernetes_validate.utils")
    for version in (OLDEST_KUBERNETES, validator.latest_version()):
        validator.validate(manifest, version, strict=True)


@pytest.mark.parametrize(("variant", "target"), [("cpu", "cpu"), ("gpu", "cuda")])
def test_kubernetes_manifests(variant, target, tmp_path):
    objects = kustomized(variant, tmp_path, {"INFERD_API_KEY": "key"})
    for each in objects.values():
        validate(each)

    template = objects["Deployment"]["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert objects["Service"]["spec"]["selector"] == template["metadata"]["labels"]
    assert container["image"].endswith(f":{target}")
    assert ("nvidia.com/gpu" in container["resources"]["limits"]) == (variant == "gpu")


def test_a_misspelt_field_would_be_noticed():
    service = read("kubernetes/cpu/service.yaml")
    service["spec"]["selectors"] = {}
    with pytest.raises(pytest.importorskip("jsonschema").ValidationError, match="selectors"):
        validate(service)


def test_kserve_runtime():
    """KServe's package has its schema as classes. The pod's parts are Kubernetes' own."""
    models = pytest.importorskip("kserve.models")

    def check(value, type_name):
        if element := re.fullmatch(r"list\[(.+)\]", type_name):
            assert isinstance(value, list)
            for each in value:
                check(each, element[1])
        elif type_name.startswith("V1alpha1"):
            model = getattr(models, type_name)
            types = {model.attribute_map[key]: kind for key, kind in model.openapi_types.items()}
            for name, each in value.items():
                check(each, types[name])
        else:
            assert type(value).__name__ == ("dict" if type_name.startswith("V1") else type_name)

    runtime = read("kserve.yaml")
    check(runtime, "V1alpha1ServingRuntime")
    pod = {name: runtime["spec"][name] for name in ("containers", "volumes")}
    validate({"apiVersion": "v1", "kind": "Pod", "metadata": runtime["metadata"], "spec": pod})


def test_compose_file():
    pytest.importorskip("check_jsonschema")
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema=vendor.compose-spec"]
    result = subprocess.run([*command, DEPLOY / "compose.yaml"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
