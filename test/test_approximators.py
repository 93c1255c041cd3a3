"""Approximators in every back end, users' ONNX graphs, and the loop that trains them."""

import casadi as ca
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from ferro_learn_ros.core.errors import InputError
from ferro_learn_ros.learn.system.splines import smooth
from ferro_learn_ros.learn.training.levenberg_marquardt import minimise
from ferro_learn_ros.learn.training.regression import RowProblem
from ferro_learn_ros.learn.training.sparsity import minimise_sparsely
from ferro_learn_ros.model.approximators import Blend, Polynomial, Scales, monomials
from ferro_learn_ros.model.mechanics import mass_matrix, output_count
from ferro_learn_ros.model.network import Network, forward
from ferro_learn_ros.model.onnx_reader import read_graph

SCALES = Scales(np.array([0.3, -1.0, 0.0]), np.array([2.0, 0.5, 1.0]), np.array([3.0, 0.1]))
STARTS = [
    Network.start(SCALES, (5, 4), 0),
    Polynomial.start(SCALES, monomials(3, 3)),
    Blend.start(SCALES, 1, np.array([-1.0, -0.2, 0.1, 1.0])),
]


def regress(start, features, targets):
    function = start.function()
    (seen, weights), wanted = function.sx_in(), ca.SX.sym("targets", targets.shape[1])
    error = (function(seen, weights) - wanted) / start.scales.size
    errors = ca.Function("errors", [ca.vertcat(seen, wanted), weights], [error])
    problem = RowProblem(errors, np.hstack([features, targets]))
    loop = minimise_sparsely if start.sparse else minimise
    return start.with_weights(loop(problem, start.weights, 60).unknowns)


def graph(nodes, width=4, **arrays):
    given = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", width])
    tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    made = helper.make_graph(nodes, "user", [given], [output], tensors)
    return helper.make_model(made, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


@pytest.mark.parametrize("start", STARTS, ids=lambda each: type(each).__name__)
def test_every_back_end_gives_the_same_values_and_derivatives(start):
    jax = pytest.importorskip("jax")
    rng = np.random.default_rng(0)
    model = start.with_weights(rng.normal(size=len(start.weights)))
    rows, stored = rng.normal(size=(20, 3)), read_graph(model.graph())
    expected = model(rows)
    (run,) = onnxruntime.InferenceSession(model.graph()).run(None, {"features": rows})
    for other in (run, stored(rows.T).full().T, model.function()(rows.T, model.weights).full().T):
        np.testing.assert_allclose(other, expected, atol=1e-11)

    def first(row):
        return model.forward(jax.numpy, model.arrays, row[None])[0, 0]

    x = ca.SX.sym("x", 3)
    hessian, gradient = ca.Function("f", [x], ca.hessian(stored(x)[0], x))(rows[0])
    with jax.enable_x64():
        every = jax.jit(lambda row: (first(row), jax.grad(first)(row), jax.hessian(first)(row)))
        theirs = every(rows[0])
    for a, b in zip(theirs, (expected[0, 0], gradient.full().ravel(), hessian.full()), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-10)


def test_folding_the_scales_keeps_the_function():
    rows = np.random.default_rng(0).normal(size=(9, 3))
    np.testing.assert_allclose(forward(np, STARTS[0].folded().layers, rows), STARTS[0](rows))


def test_memberships_are_triangles_that_sum_to_one():
    blend, values = STARTS[2], np.linspace(-3, 3, 101)
    shares = blend.memberships(np, (values[:, None] - SCALES.centre) / SCALES.spread)
    triangles = [np.interp(values, blend.knots, peak) for peak in np.eye(4)]
    np.testing.assert_allclose(shares.T, triangles, atol=1e-12)


def test_any_outputs_give_a_positive_definite_mass_matrix():
    rng = np.random.default_rng(0)
    for count in range(1, 8):
        row = rng.normal(size=(1, output_count(count)))
        mass = mass_matrix(np, row, count)
        assert np.linalg.eigvalsh(mass).min() > 0
        np.testing.assert_allclose(ca.evalf(mass_matrix(ca, ca.SX(row), count)).full(), mass)


def test_regression_sees_through_noise_and_outliers():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 2))
    clean = np.column_stack([rows[:, 0] * rows[:, 1], 2 - 0.3 * rows[:, 1] ** 3])
    noisy = clean + rng.normal(0, 0.05, clean.shape)
    noisy[::100] += 5
    scales = Scales.of(rows, noisy)
    found = regress(Polynomial.start(scales, monomials(2, 4)), rows, noisy).pruned()
    assert found.terms == ((), (0, 1), (1, 1, 1))
    np.testing.assert_allclose(found.coefficients, [[0, 2], [1, 0], [0, -0.3]], atol=0.01)
    network = regress(Network.start(scales, (10,), 0), rows, noisy)
    assert np.median(np.abs(network(rows) - clean)) < 0.02


def test_the_smoother_finds_the_noise_and_the_slope_at_uneven_times():
    rng = np.random.default_rng(0)
    times = [np.sort(rng.uniform(0, 6, 500)) for _ in range(2)]
    signal = smooth([(t, np.sin(2 * t) + rng.normal(0, 0.02, len(t))) for t in times])
    assert signal.noise == pytest.approx(0.02, rel=0.1)
    inner = np.linspace(0.5, 5.5)
    np.testing.assert_allclose(signal.curves[1](inner, 1), 2 * np.cos(2 * inner), atol=0.08)


@pytest.mark.parametrize(
    "activation", ["Relu", "Tanh", "Sigmoid", "Softplus", "Elu", "LeakyRelu", "Sin", "Abs"]
)
def test_a_users_graph_gives_what_onnxruntime_gives(activation):
    rng, node = np.random.default_rng(0), helper.make_node
    nodes = [
        node("Slice", ["x", "one", "end", "one"], ["tail"]),
        node("Gather", ["x", "order"], ["picked"], axis=1),
        node("Concat", ["tail", "picked"], ["joined"], axis=-1),
        node("Gemm", ["joined", "first", "bias"], ["sum"], transB=1, alpha=0.5),
        node("BatchNormalization", ["sum", "bias", "bias", "bias", "variance"], ["normal"]),
        node(activation, ["normal"], ["hidden"]),
        node("Reshape", ["hidden", "shape"], ["block"]),
        node("Transpose", ["block"], ["turned"], perm=[0, 2, 1]),
        node("MatMul", ["turned", "second"], ["product"]),
        node("Clip", ["product", "", "most"], ["clipped"]),
        node("Flatten", ["clipped"], ["y"]),
    ]
    shapes = {"first": (6, 5), "bias": 6, "second": (2, 2)}
    floats = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    floats |= {"variance": rng.uniform(1, 2, 6), "most": np.array(0.8)}
    whole = {"one": [1], "end": [2**63 - 1], "order": [0, -1], "shape": [0, 2, -1]}
    arrays = {name: each.astype(np.float32) for name, each in floats.items()}
    data = graph(nodes, **arrays, **{k: np.array(v) for k, v in whole.items()}).SerializeToString()
    rows = rng.normal(size=(30, 4)).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(data).run(None, {"x": rows})
    np.testing.assert_allclose(read_graph(data)(rows.T.astype(float)).full().T, expected, atol=1e-5)


def test_a_graph_that_cannot_be_used_is_refused_with_the_reason():
    product = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    outside = graph(product, w=np.ones((4, 2), np.float32))
    outside.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    for model, reason in [
        (graph([helper.make_node("LSTM", ["x"], ["y"])]), "unsupported operator LSTM"),
        (outside, "other files"),
        (graph(product, w=np.ones((3, 2), np.float32)), "do not fit"),
        (graph(product, w=np.full((4, 2), np.nan, np.float32)), "not finite"),
        (graph(product, width=10**9, w=np.ones((4, 2), np.float32)), "smaller network"),
    ]:
        with pytest.raises(InputError, match=reason):
            read_graph(model.SerializeToString())


def test_a_damaged_graph_is_read_or_refused():
    rng, data, refused = np.random.default_rng(0), STARTS[0].graph(), 0
    for _ in range(200):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(256)
        try:
            read_graph(bytes(damaged))
        except InputError:
            refused += 1
    assert refused > 20
