"""A SIMD number for Numba: one value for each of `LANES` particles.

A kernel is written as if for one particle. `load` gives it a `Lanes` value from an array whose
last axis is `LANES` long, and every operator then acts on all of those particles at once, so
vector code never depends on the compiler's guesses. A plain number mixed in takes the lanes' type.
There is no `if` on lanes: use `np.where`.

On a CUDA GPU the lanes are `LANES` adjacent threads, so each holds one number and no vector.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

LANES = 16
TABLE = 8  # the entries that `lookup` chooses from: one AVX2 register

EMULATED: dict[str, Callable[..., Any]] = {}
"""What the intrinsics do when Python calls them, as only the CUDA simulator does."""


def intrinsic(describe: Callable[..., Any]) -> Callable[..., Any]:
    """Like Numba's own, but a plain function, which can also be `EMULATED`."""

    @functools.wraps(describe)
    def function(*args: Any) -> Any:
        return EMULATED[describe.__name__](*args)

    class Typing(AbstractTemplate):
        key = function

        def generic(self, args: Any, _: Any) -> Any:
            return (describe(self.context, *args) or [None])[0]

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = describe(context, *signature.args)[1](context, builder, signature, args)
        return context.get_dummy_value() if result is None else result

    infer_global(function, types.Function(Typing))
    return function


class Lanes(types.Type):
    """The Numba type of `width` values of one `dtype`."""

    def __init__(self, dtype: types.Type, width: int = LANES) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """A vector pointer to `array[index]`, where these are the first two arguments."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    if isinstance(index_type, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, args[1]), signature.args[1], strict=True))
    else:
        parts = [(args[1], index_type)]
    shape = cgutils.unpack_tuple(builder, array.shape)
    row = context.get_constant(types.intp, 0)
    for (value, kind), length in zip(parts, shape[:-1], strict=True):
        row = builder.add(builder.mul(row, length), context.cast(builder, value, kind, types.intp))
    vector = context.get_value_type(Lanes(array_type.dtype))
    if not isinstance(vector, ir.VectorType):
        lane = _call(builder, "llvm.nvvm.read.ptx.sreg.tid.x", ir.IntType(32))
        row = builder.add(builder.mul(row, row.type(LANES)), builder.zext(lane, row.type))
    return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [row])


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _spread(context: Any, builder: Any, value: Any, kind: types.Type, lanes: Lanes) -> Any:
    """`value` as a vector: itself if it is one, else the same number in every lane."""
    if isinstance(kind, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    number = context.cast(builder, value, kind, lanes.dtype)
    if not isinstance(empty.type, ir.VectorType):
        return number
    first = builder.insert_element(empty, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), lanes.width)(None))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` as lanes. The array is C-contiguous, and `index` leaves only its last axis."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=1)

    return (Lanes(array.dtype)(array, index), build) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`, for lanes of the array's own type."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=1)

    fits = array.layout == "C" and value == Lanes(array.dtype)
    return (types.void(array, index, value), build) if fits else None


@intrinsic
def cast(_: Any, value: Any, dtype: Any) -> Any:
    """Lanes converted to `dtype` (such as `np.float32`), or a number spread over all lanes."""
    result = Lanes(dtype.instance_type, getattr(value, "width", LANES))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not isinstance(value, Lanes) or value == result:
            return _spread(context, builder, args[0], value, result)
        convert = getattr(builder, _conversion(value.dtype, result.dtype))
        return convert(args[0], context.get_value_type(result))

    return result(value, dtype), build


def _conversion(old: Any, new: Any) -> str:
    """The LLVM instruction that turns one kind of number into another."""
    signed, wider = getattr(old, "signed", False), getattr(old, "bitwidth", 1) < new.bitwidth
    if isinstance(old, types.Float):
        return ("fpext" if wider else "fptrunc") if isinstance(new, types.Float) else "fptosi"
    if isinstance(new, types.Float):
        return "sitofp" if signed else "uitofp"
    return ("sext" if signed else "zext") if wider else "trunc"


@intrinsic
def view(_: Any, value: Any, dtype: Any) -> Any:
    """The same bits, read as `dtype`."""
    result = Lanes(dtype.instance_type, value.width)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(value, dtype), build


@intrinsic
def bit_mask(_: Any, flags: Any) -> Any:
    """Boolean lanes as the bits of one number, with the first lane lowest."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.IntType(LANES))

    return (types.uint16(flags), build) if flags == Lanes(types.boolean) else None


@intrinsic
def lookup(_: Any, table: Any, index: Any) -> Any:
    """`table[index]` in each lane, for a contiguous table of `TABLE` entries: one permutation."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(table)(context, builder, args[0]).data
        result = context.get_value_type(signature.return_type)(None)
        if not isinstance(result.type, ir.VectorType):
            return builder.load(builder.gep(data, [args[1]]))
        whole = ir.VectorType(result.type.element, TABLE).as_pointer()
        entries = builder.load(builder.bitcast(data, whole), align=1)
        for lane in map(ir.IntType(32), range(LANES)):
            entry = builder.extract_element(entries, builder.extract_element(args[1], lane))
            result = builder.insert_element(result, entry, lane)
        return result

    return (Lanes(table.dtype)(table, index), build) if table.layout == "C" else None


def define(function: Any, arity: int, emit: Callable[..., Any], *, test: bool = False) -> None:
    """Extend `function` to lanes: `emit(builder, dtype, *vectors)` writes its instructions.

    The result has the type of the arguments, or is boolean for a `test`. Arguments before the
    last two (the condition of `np.where`) are passed as they are.
    """

    def operand_type(args: Any) -> Lanes | None:
        found = {kind for kind in args[-2:] if isinstance(kind, Lanes)}
        if not found and isinstance(args[0], Lanes):
            return Lanes(types.float32, args[0].width)
        return found.pop() if len(found) == 1 else None

    class Typing(AbstractTemplate):
        key = function

        def generic(self, args: Any, _: Any) -> Any:
            lanes = operand_type(args) if len(args) == arity else None
            return lanes and (Lanes(types.boolean, lanes.width) if test else lanes)(*args)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes: Any = operand_type(signature.args)
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, lanes.dtype, *(_spread(context, builder, *p, lanes) for p in pairs))

    infer_global(function, types.Function(Typing))
    patterns: dict[int, list[tuple[Any, ...]]] = {
        1: [(Lanes,)],
        2: [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)],
        3: [(Lanes, types.Any, types.Any)],
    }
    for pattern in patterns[arity]:
        lower_builtin(function, *pattern)(lower)


def _instruction(real: str, signed: str, unsigned: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, *vectors: Any) -> Any:
        if isinstance(dtype, types.Float):
            return getattr(builder, real)(*vectors, flags=["contract"])
        return getattr(builder, signed if getattr(dtype, "signed", False) else unsigned)(*vectors)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return builder.fcmp_ordered(symbol, left, right)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, left, right)

    return emit


def _extreme(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        return builder.select(_comparison(symbol)(builder, dtype, right, left), right, left)

    return emit


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, vector: Any) -> Any:
        if isinstance(vector.type, ir.VectorType):
            kind = f"v{vector.type.count}f{dtype.bitwidth}"
            return _call(builder, f"llvm.{name}.{kind}", vector.type, vector)
        return _call(builder, f"__nv_{name}" + "f" * (dtype.bitwidth == 32), vector.type, vector)

    return emit


def _negate(builder: Any, dtype: Any, vector: Any) -> Any:
    if isinstance(dtype, types.Float):
        return builder.fsub(vector.type(-0.0), vector)  # NVIDIA's LLVM has no fneg
    return builder.sub(vector.type(None), vector)


for _name, _instructions in {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "truediv": ("fdiv", "", ""),
    "and": ("", "and_", "and_"),
    "or": ("", "or_", "or_"),
    "xor": ("", "xor", "xor"),
    "lshift": ("", "shl", "shl"),
    "rshift": ("", "ashr", "lshr"),
}.items():
    for _form in (f"__{_name}__", f"__i{_name}__"):
        define(getattr(operator, _form), 2, _instruction(*_instructions))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    define(getattr(operator, _name), 2, _comparison(_symbol), test=True)
define(operator.ne, 2, _comparison("!="), test=True)
define(operator.neg, 1, _negate)
define(np.maximum, 2, _extreme(">"))
define(max, 2, _extreme(">"))
define(np.minimum, 2, _extreme("<"))
define(min, 2, _extreme("<"))
define(np.abs, 1, _llvm("fabs"))
define(abs, 1, _llvm("fabs"))
define(np.sqrt, 1, _llvm("sqrt"))
define(np.where, 3, lambda builder, _, *vectors: builder.select(*vectors))
