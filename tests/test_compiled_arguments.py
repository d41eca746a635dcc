"""Wrong arguments raise an exception before they reach compiled code."""

import gc

import numpy as np
import pytest

import mrmpi
from mrmpi import Strings
from mrmpi.kernels import numbering, scanning, sieve, string_order, totals  # noqa: F401 (loops)
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.kernels.blas import blas_product
from mrmpi.kernels.loops import Loop
from mrmpi.kernels.strings import padded

LOOPS = [value for value in gc.get_objects() if type(value) is Loop]
MISUSES = [
    "s.cut(s.sizes / 2)[0].tolist()",
    "s.cut(np.zeros((3, 3), int))[0].tolist()",
    "s.cut(np.zeros(2, int))",
    "s.cut(np.array([None] * 3))",
    "s.find(np.zeros((10**6, 0), np.uint8))",
    "s[np.zeros((10**6, 0), int)].hashes()",
    "s[None]",
    "s.without_last(0.5)",
    "s.copied_to(padded(0))",
    "s.copied_to(np.frombuffer(bytes(999), np.uint8))",
    "s.sizes.__imul__(10**9)",
    "s.starts.fill(0)",
    "setattr(s, 'sizes', s.sizes * 10**9)",
    "setattr(s, 'buffers', ())",
    "Strings(np.arange(3), s.sizes, s.buffers, True)",
    "Strings(s.starts, s.sizes * 10**9, s.buffers, True)",
    "Strings(s.starts, -s.sizes, s.buffers, True)",
    "Strings(s.starts, s.sizes[:1], s.buffers, True)",
    "Strings(s.starts / 1, s.sizes, s.buffers, True)",
    "Strings(s.starts, s.sizes, (), True)",
    "Strings.end_to_end(padded(4), np.array([10**9]), True)",
    "Strings.end_to_end(padded(4), np.array([-9, 9]), True)",
    "Strings.end_to_end(padded(4), np.array([2**62] * 4), True)",
    "Strings.end_to_end(np.zeros(4, np.uint8), np.array([3]), True)",
    "Strings.end_to_end(padded(400)[::-1], np.array([3]), True)",
    "Strings.of_bytes([np.zeros((10**6, 0), np.uint8)])",
    "Strings.of_integers(np.zeros((10**6, 0), int))",
    "Strings.of_integers(np.array([0.5]))",
    "list(Strings.batches_of_lines(padded(4), 0, 10**9, 9, True))",
    "list(Strings.batches_of_lines(padded(4), -(10**9), 4, 9, True))",
    "mrmpi.Repeated(s, np.array([10**9]))[:].values.tolist()",
    "list(mrmpi.Groups(s, s, np.array([0.5, 1, 2])))",
]


@pytest.mark.parametrize("expression", MISUSES)
def test_a_misuse_of_strings_raises(expression):
    strings = Strings.of_text(["ab", "cde", "fghi"])
    names = {"s": strings, "np": np, "Strings": Strings, "padded": padded, "mrmpi": mrmpi}
    with pytest.raises((TypeError, ValueError, IndexError, AttributeError)):
        eval(expression, names)
    assert strings.tolist() == ["ab", "cde", "fghi"]


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64", ">i8"])
def test_strings_take_integers_of_any_dtype(dtype):
    strings = Strings.of_text(["ab", "cde"])
    assert [part.tolist() for part in strings.cut(np.ones(2, dtype))] == [["a", "c"], ["", "e"]]
    assert strings.cut(1)[0].tolist() == ["a", "c"]
    shortened = Strings(strings.starts, sizes := np.ones(2, dtype), strings.buffers, True)
    sizes[:] = 200
    assert shortened.tolist() == ["a", "c"]


def test_a_misuse_in_a_task_is_an_ordinary_error_under_mpi(mpi):
    script = """if True:
        import mrmpi
        with mrmpi.Context() as mr:
            lines = mr.from_items(["ab", "cde"])
            lines.map_batches(lambda s: s.cut(s.sizes / 2)[0]).collect()
    """
    outcome = mpi(2, "-c", script)
    assert outcome.status != 0
    assert "TypeError: offsets must be a one-dimensional array of integers" in outcome.err


@pytest.mark.parametrize("name", sorted({loop.function.__name__ for loop in LOOPS}))
def test_every_loop_checks_every_argument(name):
    loop = next(loop for loop in LOOPS if loop.function.__name__ == name)
    dtypes = [next(iter(allowed)) for allowed in loop.read_signature().values()]
    valid = [0 if dtype is None else np.zeros(4, dtype) for dtype in dtypes]
    for index, dtype in enumerate(dtypes):
        other_kind = np.zeros(4, np.int64) if dtype is None else 0
        strided = np.zeros(4, dtype)[::2]
        for wrong in 0.5, np.zeros(4, np.float32), np.zeros(4, ">i8"), other_kind, strided:
            with pytest.raises(TypeError):
                loop(*valid[:index], wrong, *valid[index + 1 :])
    with pytest.raises(TypeError, match="arguments"):
        loop(*valid[1:])


@pytest.mark.parametrize("kernel_name", ["blas", "generated", "stacks"])
def test_product_kernels_check_their_operands(kernel_name):
    lane = np.dtype(float)
    arithmetic = Arithmetic(min, np.add, np.inf, lane, lane)
    kernels = {"blas": blas_product, "generated": arithmetic.accumulate}
    kernel = kernels.get(kernel_name, arithmetic.accumulate_stacks)
    shape = (8, 8, 8) if kernel_name == "stacks" else (800, 800)
    c, a = np.zeros(shape), np.ones(shape)
    for operands in [
        (c.astype("f4"), a, a),
        (c, a.astype("i1"), a),
        (c[:1], a, a),
        (c, a[..., :1], a),
        (c, a, a[:1]),
        (c[..., ::-1], a, a),
        (np.broadcast_to(0.0, shape), a, a),
    ]:
        with pytest.raises((TypeError, ValueError)):
            kernel(*operands)
    assert not c.any()
