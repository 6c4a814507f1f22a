"""Padded tokens are skipped only where no output can tell."""

import numpy as np
import pytest
from onnx import helper

from engine import InputError, Session
from engine.cpu.kernels.attention import RaggedAttention
from tests.engine.cpu.harness import LANES, BrokenGuardError, Compiled
from tests.engine.models import assert_same, model, run_onnxruntime

WIDTH, WORDS = 8, 20

_RANDOM = np.random.default_rng(0)
_SHAPES = dict.fromkeys(["wq", "wk", "wv", "wo"], (WIDTH, WIDTH)) | {
    "table": (WORDS, WIDTH),
    "gain": (WIDTH,),
    "filters": (WIDTH, WIDTH, 3),
}
WEIGHTS = {name: _RANDOM.normal(size=shape).astype(np.float32) for name, shape in _SHAPES.items()}
WEIGHTS |= {"zero": np.float32(0), "one": np.float32(1), "half": np.float32(0.5), "nought": 0}
WEIGHTS |= {"heads": [0, 0, 2, 4], "merged": [0, 0, WIDTH], "keys": [1, 2], "queries": [1, 3]}
WEIGHTS |= {"start": [0], "tokens": [1], "last": [2]}

KEEP = "wide = Unsqueeze(mask, keys)  keep = Cast <to = 1> (wide)"
BIAS = "drop = Sub(one, keep)  bias = Mul(drop, low)"
ADD = "h# = Add(s#, bias)"
SPELLINGS = {
    "bias": (f"{KEEP}  {BIAS}", ADD),
    "bias first": (f"{KEEP}  {BIAS}", "h# = Add(bias, s#)"),
    "logarithm": (f"{KEEP}  bias = Log(keep)", ADD),
    "where kept": (f"{KEEP}  seen = Cast <to = 9> (keep)", "h# = Where(seen, s#, low)"),
    "where hidden": (f"{KEEP}  hidden = Equal(keep, zero)", "h# = Where(hidden, low, s#)"),
}
MEAN = """column = Unsqueeze(mask, last)  share = Cast <to = 1> (column)  kept = Mul(x2, share)
    total = ReduceSum(kept, tokens)  count = ReduceSum(share, tokens)  mean = Div(total, count)"""
FIRST = "first = Gather <axis = 1> (x2, nought)"

RIGHT = [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [1, 0, 0, 0, 0]]
HOLES = [[1, 0, 1, 0, 1], [1, 1, 0, 1, 0], [1, 0, 0, 0, 1]]
LEFT = [[0, 0, 1, 1, 1], [0, 0, 0, 0, 1], [0, 1, 1, 0, 0]]


def layer(number, source, hide):
    nodes = f"""
        q# = MatMul({source}, wq)  qs# = Reshape(q#, heads)  qt# = Transpose <perm=[0,2,1,3]> (qs#)
        k# = MatMul({source}, wk)  ks# = Reshape(k#, heads)  kt# = Transpose <perm=[0,2,3,1]> (ks#)
        v# = MatMul({source}, wv)  vs# = Reshape(v#, heads)  vt# = Transpose <perm=[0,2,1,3]> (vs#)
        p# = MatMul(qt#, kt#)  s# = Mul(p#, scale)  {hide}  w# = Softmax(h#)  a# = MatMul(w#, vt#)
        at# = Transpose <perm=[0,2,1,3]> (a#)  am# = Reshape(at#, merged)  o# = MatMul(am#, wo)
        r# = Add(o#, {source})  x# = LayerNormalization(r#, gain)"""
    return nodes.replace("#", str(number))


def encoder(
    outputs="mean",
    spelling=SPELLINGS["bias"],
    *,
    inputs="int64[B, L] ids, int64[B, L] mask",
    middle="between = Identity(x1)",
    second_hide=None,
    low=-3.4e38,
    scale=0.125,
    **weights,
):
    prepare, hide = spelling
    layers = f"{layer(1, 'x0', hide)}  {middle}  {layer(2, 'between', second_hide or hide)}"
    nodes = f"x0 = Gather(table, ids)  {prepare}  {layers}  {MEAN}  {FIRST}"
    numbers = {"low": np.float32(low), "scale": np.float32(scale)}
    return model(f"({inputs}) => ({outputs}) {{ {nodes} }}", weights=WEIGHTS | numbers | weights)


def feeds(mask, dtype=np.int64):
    mask = np.array(mask, dtype)
    return {"ids": np.random.default_rng(1).integers(1, WORDS, mask.shape), "mask": mask}


def packed_layers(proto, *each_feeds, lanes=None, keys_only=False):
    """How many attentions skip padding (or only its keys), once the answers have been checked."""
    compiled = Compiled(proto, lanes)
    for each in each_feeds:
        assert_same(compiled.run(each), run_onnxruntime(proto, each), rtol=1e-3, atol=1e-4)
    ragged = [x.kernel for x in compiled.launches if isinstance(x.kernel, RaggedAttention)]
    return sum((x.query_starts != x.key_starts) == keys_only for x in ragged)


@pytest.mark.parametrize("outputs", ["mean", "first", "mean, first", "kept"])
@pytest.mark.parametrize("sizes", ["B, L", "3, 5"])
def test_padding_is_skipped(outputs, sizes):
    proto = encoder(outputs, inputs=f"int64[{sizes}] ids, int64[{sizes}] mask")
    masks = [RIGHT, HOLES] if "first" in outputs else [RIGHT, HOLES, LEFT]
    assert packed_layers(proto, *map(feeds, masks)) == 2


@pytest.mark.parametrize("lanes", LANES)
def test_sequences_of_any_length(lanes):
    masks = [np.arange(70) < np.array([[70], [1], [33], [16], [7]]), [[1]], [[1], [1]]]
    assert packed_layers(encoder("mean, first"), *map(feeds, masks), lanes=lanes) == 2


@pytest.mark.parametrize("lanes", LANES)
def test_only_keys_are_skipped_when_every_position_is_returned(lanes):
    masks = [RIGHT, HOLES, LEFT, [[1]], np.arange(300) < np.array([[300], [1], [33]])]
    assert packed_layers(encoder("x2"), *map(feeds, masks), lanes=lanes, keys_only=True) == 2


def test_an_unusual_mask_still_gets_kernels():
    steps = Session(encoder("x2").SerializeToString()).profile(feeds([[1, 1, 0], [0, 0, 0]]))
    assert [step.kernel for step in steps].count("Attention") == 2


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_the_mask(name):
    assert packed_layers(encoder("mean", SPELLINGS[name]), feeds(HOLES)) == 2


def normalized_encoder(low, scale, spelling="bias", **weights):
    """Its first layer follows a normalisation too."""
    proto = encoder("mean", SPELLINGS[spelling], low=low, scale=scale, **weights)
    proto.graph.node[0].output[0] = "words"
    proto.graph.node.insert(1, helper.make_node("LayerNormalization", ["words", "gain"], ["x0"]))
    return proto


@pytest.mark.parametrize("spelling", ["bias", "where kept"])
@pytest.mark.parametrize(
    ("low", "scale", "expected"), [(-1e4, 1, 2), (-65504, -9, 2), (-1e4, 99, 0), (-99, 0.001, 0)]
)
def test_a_finite_bias_hides_keys_if_the_weights_bound_the_scores(spelling, low, scale, expected):
    assert packed_layers(normalized_encoder(low, scale, spelling), feeds(HOLES)) == expected


def test_scores_are_not_bounded_without_a_normalization():
    assert packed_layers(encoder(low=-1e4), feeds(HOLES)) == 1


def test_a_batch_of_one():
    proto = encoder("mean, first", inputs="int64[1, L] ids, int64[1, L] mask")
    assert packed_layers(proto, feeds(HOLES[:1])) == 2


@pytest.mark.parametrize("batch", ["B", "3"])
def test_one_mask_for_the_whole_batch(batch):
    proto = encoder(inputs=f"int64[{batch}, L] ids, int64[1, L] mask")
    assert packed_layers(proto, feeds(HOLES) | {"mask": np.array(HOLES[:1])}) == 0


@pytest.mark.parametrize(
    ("outputs", "mask"),
    [
        ("first", LEFT),
        ("mean", [[1, 1, 0], [0, 0, 0]]),
        ("mean", [[1, 2, 0], [1, 1, 1]]),
        ("mean", [[1, 0.5, 0], [1, 1, 1]]),
        ("mean", np.zeros((0, 3))),
    ],
)
def test_other_masks_take_another_plan(outputs, mask):
    proto = encoder(outputs, inputs="int64[B, L] ids, float[B, L] mask")
    compiled, given = Compiled(proto), feeds(mask, np.float32)
    with pytest.raises(BrokenGuardError):
        compiled.run(given)
    assert_same(Session(proto.SerializeToString()).run(None, given), compiled.reference(given))


@pytest.mark.parametrize("batch", [(), (3,), (WIDTH, 2)])
def test_a_mask_of_queries_by_keys_is_not_padding(batch):
    """With as many tokens as features, its shape alone does not tell."""
    shape, rank = [*batch, WIDTH, WIDTH], len(batch)
    proto = model(
        f"""(float{shape} x, float[{WIDTH}, {WIDTH}] keep) => (y) {{
            q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)  {BIAS}
            kt = Transpose <perm = {[*range(rank), rank + 1, rank]}> (k)
            s = MatMul(q, kt)  h = Add(s, bias)  w = Softmax(h)  y = MatMul(w, v) }}""",
        weights=WEIGHTS | {"low": np.float32(-3.4e38)},
    )
    x = np.random.default_rng(2).standard_normal(shape, np.float32) / 4
    given = {"x": x, "keep": np.tri(WIDTH, dtype=np.float32)}
    assert packed_layers(proto, given, keys_only=True) == 0


def test_a_bad_token_under_padding_is_refused():
    given = feeds(RIGHT)
    given["ids"][2, 4] = 777
    with pytest.raises(InputError, match="777"):
        Session(encoder().SerializeToString()).run(None, given)


def test_nan_stays_in_its_own_sequence():
    table = np.vstack([np.full((1, WIDTH), np.nan, np.float32), WEIGHTS["table"][1:]])
    given = feeds(LEFT)
    given["ids"][0, -1] = 0
    assert packed_layers(encoder(table=table), given) == 2


CAUSAL = """size = Shape <start = 2> (s#)  full = Expand(low, size)
    ahead = Trilu(full, step)  c# = Add(s#, ahead)  h# = Add(c#, bias)"""
CONVOLUTION = """channels = Transpose <perm = [0,2,1]> (x1)
    mixed = Conv <pads = [1,1]> (channels, filters)  between = Transpose <perm = [0,2,1]> (mixed)"""
ON_QUERIES = f"wide = Unsqueeze(mask, queries)  keep = Cast <to = 1> (wide)  {BIAS}"
NEAR_MISSES = {
    "every position": ({"outputs": "mean, x2"}, 0),
    "an earlier layer's positions": ({"outputs": "mean, x1"}, 1),
    "attention weights": ({"outputs": "mean, w2"}, 1),
    "an unmasked layer": ({"second_hide": "h# = Identity(s#)"}, 0),
    "a causal layer": ({"second_hide": CAUSAL, "step": 1}, 0),
    "a weak bias": ({"low": -10}, 0),
    "a weak filler": ({"spelling": SPELLINGS["where kept"], "low": -10}, 0),
    "scores that beat the bias": ({"low": -10_000, "scale": 1000}, 0),
    "scores below the filler": (
        {"spelling": SPELLINGS["where kept"], "low": -1e4, "scale": 1e3},
        0,
    ),
    "a convolution": ({"middle": CONVOLUTION}, 1),
    "a mean over tokens": ({"middle": "all = ReduceMean(x1, tokens)  between = Sub(x1, all)"}, 1),
    "a softmax over tokens": ({"middle": "between = Softmax <axis = 1> (x1)"}, 1),
    "a norm over tokens": ({"middle": "between = LayerNormalization <axis = 1> (x1, gain)"}, 1),
    "masked queries": ({"spelling": (ON_QUERIES, ADD)}, 0),
    "an inverted mask": ({"spelling": (f"{KEEP}  bias = Mul(keep, low)", ADD)}, 0),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_padding_that_reaches_an_output_is_computed(name):
    options, expected = NEAR_MISSES[name]
    assert packed_layers(encoder(**options), feeds(HOLES), feeds(RIGHT)) == expected


@pytest.mark.parametrize(
    "middle",
    [
        "column1 = Unsqueeze(mask, last)  on = Cast <to = 1> (column1)  between = Mul(x1, on)",
        "ones = CumSum(mask, along)  places = Gather(table, ones)  between = Add(x1, places)",
        "lead = Slice(x1, start, tokens, tokens)  between = Add(x1, lead)",
        "other = Slice(x1, start, tokens, start)  between = Add(x1, other)",
        "swapped = Transpose <perm = [1,0,2]> (x1)  turned = MatMul(swapped, wo)"
        "  between = Transpose <perm = [1,0,2]> (turned)",
    ],
)
@pytest.mark.parametrize("sizes", ["B, L", "3, 3"])
def test_what_lies_between_layers(middle, sizes):
    inputs = f"int64[{sizes}] ids, int64[{sizes}] mask"
    proto = encoder("mean, first", inputs=inputs, middle=middle, along=1)
    assert packed_layers(proto, feeds([row[:3] for row in HOLES])) > 0


@pytest.mark.parametrize(("sizes", "expected"), [("B, L", 0), ("3, 3", 1)])
def test_tokens_that_trade_places_with_sequences(sizes, expected):
    middle = "swapped = Transpose <perm = [1,0,2]> (x1)  between = Add(x1, swapped)"
    proto = encoder(inputs=f"int64[{sizes}] ids, int64[{sizes}] mask", middle=middle)
    assert packed_layers(proto, feeds([row[:3] for row in HOLES])) == expected


def test_token_ids_are_not_taken_for_a_mask():
    prepare = "wide = Unsqueeze(ids, keys)  hidden = Equal(wide, nought)"
    given = feeds(RIGHT)
    given["ids"] *= given["mask"]
    proto = encoder("first", (prepare, SPELLINGS["where hidden"][1]))
    assert packed_layers(proto, given) == 0


def one_attention(weights, ending):
    graph = f"""(float[B, L, 8] x, float[B, L, 8] z, int64[B, L] mask) => (y) {{
        wide = Unsqueeze(mask, tokens)  keep = Cast <to = 1> (wide)  {BIAS}
        q = MatMul(z, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)  kt = Transpose <perm=[0,2,1]> (k)
        s = MatMul(q, kt)  h = Add(s, bias)  p = Softmax(h)  {weights}
        a = MatMul(w, v)  {ending} }}"""
    x, z = np.random.default_rng(0).standard_normal((2, 1, 3, WIDTH), np.float32) / 4
    proto = model(graph, weights=WEIGHTS | {"low": np.float32(-3.4e38)})
    return proto, {"x": x, "z": z, "mask": np.array([[1, 1, 0]])}


@pytest.mark.parametrize(("repair", "packs"), [("zero", True), ("half", False)])
def test_a_repair_of_nan_is_kept(repair, packs):
    proto, given = one_attention(f"n = IsNaN(p)  w = Where(n, {repair}, p)", "y = Identity(a)")
    given["z"][0, 0] = np.nan
    compiled = Compiled(proto)
    assert ("RaggedAttention" in compiled.steps) == packs
    assert_same(compiled.run(given), run_onnxruntime(proto, given))


def test_an_infinite_token_does_not_stand_in_for_padding():
    pooling = """r = Add(a, z)  e = Exp(r)  column = Unsqueeze(mask, last)
        share = Cast <to = 1> (column)  kept = Mul(e, share)  y = ReduceSum(kept, tokens)"""
    proto, given = one_attention("w = Identity(p)", pooling)
    given["z"][0, :2, 0] = 200
    assert_same(Compiled(proto).run(given), run_onnxruntime(proto, given), rtol=1e-3)
