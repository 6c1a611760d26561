"""The definitions of Relax's operators, against onnxruntime, NumPy and results worked out from the documentation."""

import math

import numpy as np
import onnxruntime
import pytest
import tvm
from onnx import helper
from tvm import relax

from tracer.adapter.versions.ir import TensorType
from tracer.diagnosis.evaluate.evaluator import Evaluator
from tracer.diagnosis.evaluate.values import flattened
from tracer.diagnosis.references import operators
from tracer.pipeline.interpreter.operators import is_known

R, nn = relax.op, relax.op.nn
NAN, INF = np.nan, np.inf
rng = np.random.default_rng(0)
f16, f32, i32, i64 = np.float16, np.float32, np.int32, np.int64


def normal(*shape, scale=3):
    return f32(rng.standard_normal(shape) * scale)


def module_of(build, inputs):
    builder = relax.BlockBuilder()
    parameters = [relax.Var("x", TensorType(each.shape, each.dtype.name)) for each in inputs]
    with builder.function("main", parameters):
        builder.emit_func_output(builder.emit(build(*parameters)))
    return builder.get()


def by_definition(build, *inputs):
    evaluator = Evaluator(module_of(build, inputs))
    results = flattened(evaluator.call("main", *inputs))
    assert not evaluator.lowered_by_tvm
    return results


def by_onnxruntime(name, attributes, *inputs):
    """An input of None is left out."""
    feeds = {f"x{at}": each for at, each in enumerate(inputs) if each is not None}
    names = ["" if each is None else f"x{at}" for at, each in enumerate(inputs)]
    declared = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for key, each in feeds.items()
    ]
    node = helper.make_node(name, names, ["y"], **attributes)
    graph = helper.make_graph([node], "test", declared, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


def assert_close(actual, expected):
    assert actual.shape == np.shape(expected)
    tolerance = {"float16": 2e-3, "float32": 1e-4}.get(actual.dtype.name, 0)
    np.testing.assert_allclose(actual.astype(float), np.asarray(expected, float), tolerance, tolerance)


def test_every_legalised_operator_has_a_definition_or_a_reason():
    names = [str(each) for each in tvm.get_global_func("ir.ListOpNames")() if each.startswith("relax.")]
    legalised = {name for name in names if tvm.ir.Op.get(name).get_attr("FLegalize") is not None}
    defined, excused = (
        {f"relax.{name}" for name in each} for each in (operators.DEFINITIONS, operators.WITHOUT_DEFINITION)
    )
    assert len(legalised) > 150
    assert {name for name in legalised - defined - excused if not is_known(name)} == set()
    assert defined <= set(names)
    assert excused <= legalised - defined


FINITE = f32([-300, -20, -2.5, -1, -0.5, -1e-3, 0, 1e-3, 0.5, 1, 1.5, 2.5, 20, 300])
AWKWARD = f32([*FINITE, INF, -INF, NAN])
UNARY = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Log Round Sin Sinh Sqrt Tan Tanh"
BINARY = {
    "Add": R.add,
    "Sub": R.subtract,
    "Mul": R.multiply,
    "Div": R.divide,
    "Equal": R.equal,
    "Less": R.less,
    "LessOrEqual": R.less_equal,
    "Greater": R.greater,
    "GreaterOrEqual": R.greater_equal,
}


@pytest.mark.parametrize("name", UNARY.split())
@pytest.mark.parametrize("dtype", [f32, f16])
def test_functions_of_awkward_values(name, dtype):
    x = AWKWARD.astype(dtype)
    (actual,) = by_definition(getattr(R, name.lower()), x)
    with np.errstate(over="ignore", invalid="ignore"):
        # Older versions of onnxruntime get erf(nan) and sqrt(inf) wrong.
        exact = {"Erf": np.vectorize(math.erf), "Sqrt": np.sqrt}.get(name, lambda x: by_onnxruntime(name, {}, x))
        assert_close(actual, exact(f32(x)).astype(actual.dtype))


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("x", [AWKWARD, i32([-7, -2, -1, 1, 2, 7, 30000])], ids=["floats", "integers"])
def test_every_pair_of_awkward_values(name, x):
    assert_close(by_definition(BINARY[name], x[:, None], x)[0], by_onnxruntime(name, {}, x[:, None], x))


IMAGE, TIES = normal(2, 4, 6, 7), i32(rng.integers(-2, 3, (4, 5)))
MASKED = np.where(np.tri(4, 5, dtype=bool), normal(4, 5, scale=100), f32(-INF))
WINDOW = {"kernel_shape": (3, 2), "strides": (2, 3), "pads": (1, 0, 1, 1), "ceil_mode": 1}
STEPS = {"strides": (2, 1), "pads": (1, 0, 2, 1), "dilations": (1, 2), "group": 2}
CHANNELS = normal(4), normal(4)
SAME_INPUTS = [
    ("Pow", {}, R.power, AWKWARD[:, None], f32([-1, 0, 2, 3, 0.5])),
    ("Mod", {}, R.floor_mod, TIES * 5, i32([-3, -2, 2, 3, 7])),
    ("Mod", {"fmod": 1}, R.mod, TIES * 5, i32([-3, -2, 2, 3, 7])),
    ("BitwiseXor", {}, R.bitwise_xor, TIES, TIES[0]),
    ("BitShift", {"direction": "LEFT"}, R.left_shift, np.uint8([1, 200]), np.uint8([7, 1])),
    ("Cast", {"to": 6}, lambda x: R.astype(x, "int32"), FINITE),
    ("Cast", {"to": 10}, lambda x: R.astype(x, "float16"), AWKWARD * 1000),
    ("Sigmoid", {}, R.sigmoid, AWKWARD),
    ("Selu", {}, nn.selu, AWKWARD),
    ("Softplus", {}, nn.softplus, AWKWARD),
    ("LeakyRelu", {"alpha": 2.0}, lambda x: nn.leakyrelu(x, 2.0), AWKWARD),
    ("Gelu", {}, nn.gelu, FINITE),
    ("Gelu", {"approximate": "tanh"}, nn.gelu_tanh, FINITE),
    ("PRelu", {}, lambda x, slope: nn.prelu(x, slope, -1), IMAGE, normal(7)),
    ("QuantizeLinear", {}, R.quantize, FINITE, np.array(1, f32), np.array(3, np.int8)),
    ("DequantizeLinear", {"axis": 0}, lambda *x: R.dequantize(*x, 0), np.int8(TIES * 60), normal(4), np.int8([9] * 4)),
    ("ArgMax", {"axis": 1}, lambda x: R.argmax(x, 1, True), TIES),
    ("ArgMin", {"axis": 1}, lambda x: R.argmin(x, 1, True), MASKED),
    ("ReduceMean", {}, lambda x: R.mean(x, None, True), MASKED),
    ("ReduceProd", {}, lambda x: R.prod(x, None, True), normal(2, 0)),
    ("MatMul", {}, R.matmul, normal(2, 1, 3, 4), normal(5, 4, 2)),
    ("MatMulInteger", {}, lambda a, b: R.matmul(a, b, "int32"), np.uint8([[255, 200]]), np.uint8([[255], [3]])),
    ("Einsum", {"equation": "ij,kj->ki"}, lambda *x: R.einsum(x, "ij,kj->ki"), TIES, TIES),
    ("Softmax", {}, nn.softmax, MASKED),
    ("LogSoftmax", {"axis": 1}, lambda x: nn.log_softmax(x, 1), IMAGE * 100),
    ("Conv", STEPS, lambda x, w: nn.conv2d(x, w, *STEPS.values()), IMAGE, normal(6, 2, 3, 2)),
    ("Conv", {}, nn.conv3d, normal(1, 2, 3, 4, 3), normal(2, 2, 2, 3, 2)),
    (
        "ConvTranspose",
        {**STEPS, "output_padding": (1, 0)},
        lambda x, w: nn.conv2d_transpose(x, w, (2, 1), (1, 0, 2, 1), (1, 0), (1, 2), 2),
        IMAGE,
        normal(4, 3, 3, 2),
    ),
    ("MaxPool", WINDOW, lambda x: nn.max_pool2d(x, (3, 2), (2, 3), (1, 0, 1, 1), 1, True), -np.abs(IMAGE)),
    ("AveragePool", WINDOW, lambda x: nn.avg_pool2d(x, (3, 2), (2, 3), (1, 0, 1, 1), 1, True), IMAGE),
    ("GlobalAveragePool", {}, lambda x: nn.adaptive_avg_pool2d(x, 1), IMAGE),
    ("LayerNormalization", {"axis": 2}, lambda *x: nn.layer_norm(*x, [2, 3]), IMAGE + 20, normal(6, 7), normal(6, 7)),
    ("InstanceNormalization", {}, lambda *x: nn.instance_norm(*x, 1, [2, 3]), IMAGE, *CHANNELS),
    ("BatchNormalization", {}, lambda *x: nn.batch_norm(*x, 1, training=False), IMAGE, *CHANNELS, *np.abs(CHANNELS)),
    (
        "NegativeLogLikelihoodLoss",
        {"ignore_index": 1},
        lambda *x: nn.nll_loss(*x, ignore_index=1),
        IMAGE,
        rng.integers(0, 4, (2, 6, 7)),
        f32([1, 2, 3, 4]),
    ),
    ("DepthToSpace", {"blocksize": 2, "mode": "CRD"}, lambda x: nn.pixel_shuffle(x, 2), IMAGE),
    ("ReverseSequence", {"batch_axis": 0, "time_axis": 1}, R.reverse_sequence, MASKED, i64([1, 5, 2, 3])),
    ("GatherElements", {"axis": 1}, lambda x, at: R.gather_elements(x, at, 1), MASKED, i64([[4, 0], [1, 1]])),
    ("GatherND", {"batch_dims": 1}, lambda x, at: R.gather_nd(x, at, 1), IMAGE, rng.integers(0, 4, (2, 3, 2))),
    ("ScatterND", {"reduction": "mul"}, lambda *x: R.scatter_nd(*x, "mul"), TIES, i64([[1], [1]]), TIES[2:]),
    (
        "ScatterElements",
        {"axis": 1, "reduction": "add"},
        lambda *x: R.scatter_elements(*x, 1, "add"),
        MASKED,
        i64([[0, 0], [-4, 1]]),
        normal(2, 2),
    ),
]


@pytest.mark.parametrize("case", SAME_INPUTS, ids=lambda case: case[0])
def test_operators_that_onnx_has_too(case):
    name, attributes, build, *inputs = case
    assert_close(by_definition(build, *inputs)[0], by_onnxruntime(name, attributes, *inputs))


@pytest.mark.parametrize("mode", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(("method", "exclude"), [("nearest_neighbor", 0), ("linear", 0), ("cubic", 0), ("cubic", 1)])
def test_resize(mode, method, exclude):
    size = (8, 14) if method == "nearest_neighbor" else (4, 11)
    attributes = {"mode": method.split("_")[0], "coordinate_transformation_mode": mode, "exclude_outside": exclude}
    (actual,) = by_definition(
        lambda x: R.image.resize2d(x, size, None, "NCHW", method, mode, "round_prefer_floor", cubic_exclude=exclude),
        IMAGE,
    )
    assert_close(actual, by_onnxruntime("Resize", attributes, IMAGE, None, None, i64([2, 4, *size])))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("align", [False, True])
def test_grid_sample(padding, method, align):
    # Outside the image, onnxruntime pads a bicubic sample otherwise than PyTorch and ONNX's reference do.
    reach = 0.8 if method == "bicubic" else 1.7
    grid = f32(np.random.default_rng(0).uniform(-reach, reach, (2, 3, 5, 2)))
    (actual,) = by_definition(
        lambda x, at: R.image.grid_sample(x, at, method, "NCHW", padding, align), IMAGE, np.moveaxis(grid, -1, 1)
    )
    attributes = {"mode": method.removeprefix("bi"), "padding_mode": padding, "align_corners": int(align)}
    assert_close(actual, by_onnxruntime("GridSample", attributes, IMAGE, grid))


def test_affine_grid():
    matrices = normal(2, 2, 3)
    (actual,) = by_definition(lambda x: R.image.affine_grid(x, (3, 4), False), matrices)
    assert_close(np.moveaxis(actual, 1, -1), by_onnxruntime("AffineGrid", {}, matrices, i64([2, 1, 3, 4])))


def test_roi_align():
    rois = f32([[1, 0.3, -0.4, 5.1, 9.3], [0, 2.2, 2.1, 2.5, 4.4]])
    (actual,) = by_definition(lambda *x: R.vision.roi_align(*x, (2, 3), 0.9), IMAGE, rois)
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.9}
    attributes["coordinate_transformation_mode"] = "output_half_pixel"
    assert_close(actual, by_onnxruntime("RoiAlign", attributes, IMAGE, rois[:, 1:].copy(), i64(rois[:, 0])))


def test_non_max_suppression():
    inputs = f32(rng.random((2, 9, 4))), f32(rng.random((2, 3, 9))), i64([4]), f32([0.2]), f32([0.3])
    rows, count = by_definition(R.vision.all_class_non_max_suppression, *inputs)
    assert_close(rows, by_onnxruntime("NonMaxSuppression", {}, *inputs))
    assert count == len(rows)


def test_causal_attention_ignores_later_keys_however_low_the_scores():
    query, key, value = normal(1, 2, 1, 4) + 30, normal(1, 3, 1, 4) - 30, normal(1, 3, 1, 2)
    (actual,) = by_definition(lambda *x: nn.attention(*x, causal_mask="BottomRight"), query, key, value)
    scores = np.where(np.tri(2, 3, 1), query[0, :, 0] @ key[0, :, 0].T / 2, f32(-INF))
    assert_close(actual[0, :, 0], by_onnxruntime("Softmax", {}, scores) @ value[0, :, 0])


def test_packed_layouts_hold_the_same_convolution():
    weight = normal(6, 4, 3, 3)
    packed = IMAGE.reshape(2, 2, 2, 6, 7).transpose(0, 1, 3, 4, 2)
    (actual,) = by_definition(lambda x, w: nn.conv2d(x, w, data_layout="NCHW2c", out_layout="NHWC"), packed, weight)
    assert_close(actual.transpose(0, 3, 1, 2), by_onnxruntime("Conv", {}, IMAGE, weight))


SQUARE = f32([[1, 2], [4, 3]])
WORKED_OUT = {
    "max of NaN": (lambda x: R.max(x, 1), [f32([[NAN, 4], [4, NAN], [-INF, -INF]])], [NAN, NAN, -INF]),
    "maximum of NaN": (R.maximum, [f16([NAN, 1]), f16([1, NAN])], [NAN, NAN]),
    "sum of nothing": (lambda x: R.sum(x, 1), [normal(2, 0)], [0, 0]),
    "matmul of nothing": (R.matmul, [normal(1, 0), normal(0, 2)], [[0, 0]]),
    "mean in float16": (R.mean, [f16([60000, 60000])], 60000),
    "std in float16": (R.std, [f16([-300, 300])], 300),
    "log_add_exp": (R.log_add_exp, [f32([200, -INF]), f32([200, -INF])], [200 + np.log(2), -INF]),
    "unsigned integers wrap": (R.subtract, [np.uint8([1]), np.uint8([2])], [255]),
    "floor_divide": (R.floor_divide, [f32([-7, 7]), f32([2, 2])], [-4, 3]),
    "median": (lambda x: R.median(x, 0), [i32([9, -1, 4, 2])], 2),
    "exclusive cumprod": (lambda x: R.cumprod(x, exclusive=True), [i32([2, -3, 4])], [1, 2, -6]),
    "topk": (lambda x: R.topk(x, 2, largest=False), [f32([3, -INF, 1])], [-INF, 1]),
    "bucketize": (lambda *x: R.bucketize(*x, right=True), [f32([-INF, 1, 2]), f32([1, 3])], [0, 1, 1]),
    "collapse_sum_to": (lambda x: R.collapse_sum_to(x, (2, 1)), [SQUARE], [[3], [7]]),
    "take, clipped": (lambda *x: R.take(*x, 0, "clip"), [f32([4, 5]), i64([-1, 9])], [4, 5]),
    "take, or NaN": (lambda *x: R.take(*x, 0, "nan"), [f32([4, 5]), i64([1, 2])], [5, NAN]),
    "slice backwards": (lambda x: R.strided_slice(x, [0], [9], [-9], [-2]), [i32([0, 1, 2, 3])], [3, 1]),
    "slice_scatter": (lambda *x: R.slice_scatter(*x, 0, 3, 2), [i32([0, 1, 2]), i32([7, 8])], [7, 1, 8]),
    "index_put": (lambda x, at, y: R.index_put(x, (at,), y, True), [i32([1, 1]), i64([1, 1]), i32([2, 3])], [1, 6]),
    "uneven split": (lambda x: R.split(x, 2), [i32([1, 2, 3])], [1, 2]),
    "one_hot": (lambda x: R.one_hot(x, 5, -1, 2, 0), [i64([1, 2, 0])], [[-1, -1, 5], [5, -1, -1]]),
    "reflect": (lambda x: nn.pad(x, [2, 1], "reflect"), [i32([1, 2, 3])], [3, 2, 1, 2, 3, 2]),
    "padded layout": (
        lambda x: R.layout_transform(x, lambda i: (i // 2, i % 2), 9),
        [i32([1, 2, 3])],
        [[1, 2], [3, 9]],
    ),
    "arange": (lambda: R.arange(-2, 7, 3), [], [-2, 1, 4]),
    "eye": (lambda: R.eye(2, 3, 1), [], np.eye(2, 3, 1)),
    "hamming_window": (lambda: R.hamming_window(5, False, 0.54, 0.46, "float32"), [], np.hamming(5)),
    "uneven bins": (lambda x: nn.adaptive_avg_pool1d(x, 2), [f32([[[1, 3, 7]]])], [[[2, 5]]]),
    "layer_norm alone": (lambda *x: nn.layer_norm(*x, 0, 0, False, False), [f32([1, 3]), *SQUARE], [-1, 1]),
    "rms_norm": (lambda *x: nn.rms_norm(*x, 0, 0), [f16([-300, 300]), f16([2, 3])], [-2, 3]),
    "group_norm": (
        lambda *x: nn.group_norm(*x, 1, 1, [2], 0),
        [f32([[[1], [3]]]), *SQUARE],
        [[[-1 + 4], [2 + 3]]],
    ),
    "cross entropy": (nn.cross_entropy_with_logits, [SQUARE, SQUARE], -15),
    "take_backward": (lambda *x: R.grad.take_backward(*x, 0), [f32([2, 3]), f32([0, 0]), i64([1, 1])], [0, 5]),
    "nll_loss_backward": (R.grad.nll_loss_backward, [np.array(4, f32), SQUARE, i64([1, 0])], [[0, -2], [-2, 0]]),
    "max_pool2d_backward": (
        lambda *x: R.grad.max_pool2d_backward(*x, (2, 2)),
        [f32([[[[5]]]]), SQUARE[None, None]],
        [[[[0, 0], [5, 0]]]],
    ),
    "avg_pool2d_backward": (
        lambda *x: R.grad.avg_pool2d_backward(*x, (1, 2)),
        [f32([[[[2], [4]]]]), SQUARE[None, None]],
        [[[[1, 1], [2, 2]]]],
    ),
    "roi_pool": (
        lambda *x: R.vision.roi_pool(*x, (1, 2), 1.0),
        [SQUARE[None, None], f32([[0, 0, 0, 1, 1]])],
        [[[[4, 3]]]],
    ),
}


@pytest.mark.parametrize("name", WORKED_OUT)
def test_results_worked_out_from_the_documentation(name):
    build, inputs, expected = WORKED_OUT[name]
    assert_close(by_definition(build, *inputs)[0], expected)


OPEN = {
    "an index out of range": (R.take, f32([4, 5]), i64([2])),
    "a division by zero": (R.divide, i32([1]), i32([0])),
    "a signed overflow": (R.multiply, i32([2**20]), i32([2**20])),
    "a shift past the width": (R.left_shift, i32([1]), i32([32])),
    "a sum that overflows in one order": (R.sum, f32([3e38, 3e38, -3e38])),
    "a product that overflows in one order": (R.prod, f32([1e30, 1e30, 1e-30])),
    "the mean of integers": (R.mean, i32([1, 2])),
    "the maximum of nothing": (R.max, normal(0)),
    "relu of NaN": (nn.relu, f32([NAN])),
    "argmax of NaN": (R.argmax, f32([1, NAN])),
    "a cast that does not fit": (lambda x: R.astype(x, "int8"), f32([128])),
    "the order of ties": (R.argsort, f32([1, 1])),
    "two updates of one element": (R.scatter_elements, f32([0]), i64([0, 0]), f32([2, 3])),
    "a wholly masked row": (nn.softmax, f32([-INF, -INF])),
    "a row masked by a large number": (nn.attention, *normal(3, 1, 2, 1, 4), np.full((1, 1, 2, 2), -1e9, f32)),
}


@pytest.mark.parametrize("name", OPEN)
def test_cases_that_the_documentation_leaves_open(name):
    build, *inputs = OPEN[name]
    call = module_of(build, inputs)["main"].body.blocks[0].bindings[0].value
    try:
        (output,) = operators.evaluate(call, inputs)
    except operators.OpenCase:
        return
    assert output.is_open.all()


def test_tvm_decides_only_the_open_elements():
    x = f32([[NAN, 1], [-INF, -INF]])[None]
    evaluator = Evaluator(module_of(lambda x: nn.max_pool1d(x, 2), [x]))
    assert evaluator.call("main", x).ravel().tolist() == [1, -INF]
    assert evaluator.lowered_by_tvm == {"relax.nn.max_pool1d"}
