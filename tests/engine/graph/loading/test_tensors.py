import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from engine import ModelError, Session
from engine.graph.load import load, read
from tests.engine.models import assert_same, model, run

WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3)


def external(name, location, dims=(2, 3), data_type=TensorProto.FLOAT, **fields):
    tensor = TensorProto(name=name, data_type=data_type, dims=dims)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **fields}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def save(folder, *tensors):
    """A model whose outputs are these initialisers."""
    graph = helper.make_graph(
        [], "g", [], [onnx.ValueInfoProto(name=t.name) for t in tensors], tensors
    )
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    return folder / "model.onnx"


def constants(*source):
    return [value.constant for value in load(*read(*source)).graph.outputs]


@pytest.mark.parametrize("offset", [0, 3, 4096])
def test_external_data_is_read_only_and_aligned(tmp_path, offset):
    (tmp_path / "w.bin").write_bytes(bytes(offset) + WEIGHTS.tobytes() + b"more")
    [weights] = constants(save(tmp_path, external("w", "w.bin", offset=offset, length=24)))
    assert_same(weights, WEIGHTS)
    assert weights.flags.aligned
    assert not weights.flags.writeable


def test_external_data_over_two_gigabytes_is_mapped(tmp_path):
    count = 2**29 + 1
    with (tmp_path / "w.bin").open("wb") as file:  # All but the end is a hole.
        file.seek(4 * (count - 1))
        file.write(np.float32(7).tobytes())
    proto = model("(int64 i) => (float y) { y = Gather(w, i) }")
    proto.graph.initializer.append(external("w", "w.bin", [count]))
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    assert Session(tmp_path / "model.onnx").run(None, {"i": -1}) == [7]


def test_packed_external_data(tmp_path):
    (tmp_path / "w.bin").write_bytes(b"\xf1\x07")
    path = save(tmp_path, external("w", "w.bin", [3], TensorProto.INT4))
    assert_same(constants(path), [np.array([1, -1, 7], ml_dtypes.int4)])


def test_links_into_a_download_cache_are_followed(tmp_path):
    blob = save(tmp_path / "blobs", external("w", "w.bin"))
    WEIGHTS.tofile(tmp_path / "blobs/abc")
    (tmp_path / "model.onnx").symlink_to(blob)
    (tmp_path / "w.bin").symlink_to(tmp_path / "blobs/abc")
    assert_same(constants(tmp_path / "model.onnx"), [WEIGHTS])


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "..\\w.bin", "{root}/w.bin"])
def test_locations_outside_the_folder_are_refused(tmp_path, location):
    WEIGHTS.tofile(tmp_path / "w.bin")
    with pytest.raises(ModelError, match="outside the model's folder"):
        constants(save(tmp_path / "model", external("w", location.format(root=tmp_path))))


def test_given_files_are_matched_by_name_and_nothing_else_is_read(tmp_path):
    WEIGHTS.tofile(tmp_path / "upload")
    (-WEIGHTS).tofile(tmp_path / "w.bin")
    path = save(tmp_path, external("w", "./w.bin"))
    assert_same(constants(path, {"w.bin": tmp_path / "upload"}), [WEIGHTS])
    with pytest.raises(ModelError, match="missing external data"):
        constants(path, {})


def holding(tensor, place):
    """A model whose one output is a tensor that it keeps in an unusual place."""
    y, node = onnx.ValueInfoProto(name="y"), helper.make_node("Constant", [], ["y"], value=tensor)
    opsets, functions = [helper.make_opsetid("", 21), helper.make_opsetid("my", 1)], []
    if place == "subgraph":
        branch = helper.make_graph([], "b", [], [onnx.ValueInfoProto(name=tensor.name)], [tensor])
        node = helper.make_node("If", ["go"], ["y"], then_branch=branch, else_branch=branch)
    elif place != "attribute":
        reference = helper.make_node("Constant", [], ["y"])
        reference.attribute.add(name="value", ref_attr_name="value", type=node.attribute[0].type)
        body = node if place == "function" else reference
        defaults = node.attribute if place == "default" else []
        functions = [helper.make_function("my", "F", [], ["y"], [body], opsets, [], defaults)]
        given = {"value": tensor} if place == "argument" else {}
        node = helper.make_node("F", [], ["y"], domain="my", **given)
    graph = helper.make_graph([node], "g", [], [y], [numpy_helper.from_array(np.array(True), "go")])
    return helper.make_model(graph, opset_imports=opsets, functions=functions).SerializeToString()


@pytest.mark.parametrize("place", ["attribute", "subgraph", "function", "default", "argument"])
def test_only_given_files_are_read_wherever_a_tensor_is_kept(tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.bin").write_bytes(bytes(24))
    (tmp_path / "given").write_bytes(WEIGHTS.tobytes())
    for location in ("w.bin", str(tmp_path / "w.bin"), f"../{tmp_path.name}/w.bin"):
        (path := tmp_path / "model.onnx").write_bytes(holding(external("w", location), place))
        with pytest.raises(ModelError, match="missing external data"):
            Session(path, files={})
        assert_same(Session(path, files={"w.bin": tmp_path / "given"}).run(None, {}), [WEIGHTS])


@pytest.mark.parametrize("field", ["raw_data", "none"])
@pytest.mark.parametrize("data_type", sorted(helper.get_all_tensor_dtypes()))
def test_a_tensor_cannot_claim_more_than_the_bytes_present(tmp_path, data_type, field):
    tensor = TensorProto(name="w", data_type=data_type, dims=[2**20, 2**20])
    if field == "raw_data":
        tensor.raw_data = bytes(48)
    with pytest.raises(ModelError, match="tensor 'w' cannot be read"):
        Session(save(tmp_path, tensor))


def test_bytes_have_no_folder_to_look_in(tmp_path, monkeypatch):
    WEIGHTS.tofile(tmp_path / "w.bin")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match="missing external data"):
        constants(save(tmp_path, external("w", "w.bin")).read_bytes())


def test_two_locations_cannot_share_a_given_file(tmp_path):
    WEIGHTS.tofile(tmp_path / "w.bin")
    path = save(tmp_path, external("a", "a/w.bin"), external("b", "b/w.bin"))
    with pytest.raises(ModelError, match="must differ in name"):
        constants(path, {"w.bin": tmp_path / "w.bin"})


def test_every_missing_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"missing external data.*'a\.bin', 'b\.bin'"):
        constants(save(tmp_path, external("a", "a.bin"), external("b", "b.bin")))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"offset": 4}, "has only 24"),
        ({"offset": -4}, "offset -4"),
        ({"offset": "far"}, "'far'"),
        ({"length": 20}, "takes 24 bytes, but its length is 20"),
        ({"dims": [-2, -3]}, "negative size"),
    ],
)
def test_a_range_that_does_not_fit_is_refused(tmp_path, fields, cause):
    WEIGHTS.tofile(tmp_path / "w.bin")
    with pytest.raises(ModelError, match=f"tensor 'w'.*{cause}"):
        constants(save(tmp_path, external("w", "w.bin", **fields)))


def sparse_model(indices, dims=(2, 3)):
    proto = model("() => (float[2, 3] w) {}")
    values, indices = numpy_helper.from_array(np.float32([5, 7]), "w"), np.int64(indices)
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), dims)
    proto.graph.sparse_initializer.append(sparse)
    return proto


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=["flat", "coordinates"])
def test_sparse_initializers_become_dense(indices):
    assert_same(run(sparse_model(indices), {}), [np.float32([[0, 5, 0], [0, 0, 7]])])


@pytest.mark.parametrize(
    "arguments", [([1, 6],), ([1, -1],), ([1],), ([[0], [1]],), ([1, 5], [2**20, 2**20])], ids=str
)
def test_bad_sparse_initializers_are_refused(arguments):
    with pytest.raises(ModelError, match="tensor 'w'"):
        run(sparse_model(*arguments), {})
