"""Machine operations that Numba does not offer. All take a contiguous array and a flat index."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

WINDOW = 32  # elements that `first_equal` compares at once


def _address(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [args[1]])


def _fetch_add(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        cell = _address(context, builder, signature, args)
        return builder.atomic_rmw("add", cell, args[2], "monotonic")

    return array.dtype(array, numba.int64, array.dtype), generate


def _add_pair(typing: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        pair_type = ir.VectorType(ir.IntType(64), 2)
        cell = builder.bitcast(_address(context, builder, signature, args), pair_type.as_pointer())
        pair = ir.Constant(pair_type, None)
        for position in (0, 1):
            pair = builder.insert_element(pair, args[2 + position], ir.IntType(32)(position))
        builder.store(builder.add(builder.load(cell, align=8), pair), cell, align=8)

    return numba.void(array, numba.int64, numba.int64, numba.int64), generate


def _first_equal(typing: Any, array: Any, index: Any, skipped: Any, value: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        kind, word = ir.VectorType(args[3].type, WINDOW), ir.IntType(64)
        window = builder.bitcast(_address(context, builder, signature, args), kind.as_pointer())
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), WINDOW), None)
        one = builder.insert_element(ir.Constant(kind, None), args[3], word(0))
        wanted = builder.shuffle_vector(one, one, zeros)
        equal = builder.icmp_signed("==", builder.load(window, align=1), wanted)
        bits = builder.zext(builder.bitcast(equal, ir.IntType(WINDOW)), word)
        return builder.cttz(builder.lshr(bits, args[2]), ir.IntType(1)(0))

    return numba.int64(array, numba.int64, numba.int64, array.dtype), generate


def _load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args))

    return array.dtype(array, numba.int64), generate


def _store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args))

    return numba.void(array, numba.int64, array.dtype), generate


def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        cell = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        builder.call(function, [cell, word(0), word(3), word(1)])

    return numba.void(array, numba.int64), generate


fetch_add: Any = intrinsic(_fetch_add)  # atomic; gives the old value
add_pair: Any = intrinsic(_add_pair)  # one vector addition to two adjacent int64
# Among the WINDOW integers from `index`, but for the first `skipped`: how many come before the
# first that equals `value`, or 64.
first_equal: Any = intrinsic(_first_equal)
load: Any = intrinsic(_load)  # without the test for a negative index
store: Any = intrinsic(_store)
prefetch: Any = intrinsic(_prefetch)
