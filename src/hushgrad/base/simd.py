"""Writing vector instructions, for the few loops in which LLVM does not find them by itself."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen

VECTOR_BYTES = 64 if "+avx512f" in codegen.get_host_cpu_features() else 32
"""Where the registers are narrower, as on Arm, LLVM splits each vector."""
_WORD = ir.IntType(32)


class Lanes:
    """Instructions on vectors of `count` numbers. Loads and stores touch only the lanes in the `mask`."""

    def __init__(self, builder: Any, count: int, mask: Any = None) -> None:
        self._builder, self.count, self._mask = builder, count, mask

    def _first(self, count: Any) -> "Lanes":
        """For the end of a row, where only `count` lanes are left. The others load as zeros."""
        places, end = self.of(_WORD)(list(range(self.count))), self.splat(self._builder.trunc(count, _WORD))
        return Lanes(self._builder, self.count, self._builder.icmp_signed("<", places, end))

    def up_to(self, room: Any, emit: Callable[["Lanes"], None]) -> None:
        """Emit code that touches at most `room` lanes. Masks are slow, so it has a branch without one."""
        with self._builder.if_else(self._builder.icmp_signed("<", room, room.type(self.count))) as branches:
            with branches[0]:
                emit(self._first(room))
            with branches[1]:
                emit(self)

    def along(self, length: Any, emit: Callable[["Lanes", Any], None]) -> None:
        """Emit a loop over `length` numbers. `emit` gets the lanes to use, and the index of the first."""
        builder, step = self._builder, length.type(self.count)
        end = builder.sub(length, builder.urem(length, step))
        with cgutils.for_range_slice(builder, length.type(0), end, step) as (index, _):
            emit(self, index)
        with builder.if_then(builder.icmp_signed("<", end, length)):
            emit(self._first(builder.sub(length, end)), end)

    def of(self, number_type: Any) -> Any:
        return ir.VectorType(number_type, self.count)

    def splat(self, number: Any) -> Any:
        single = self._builder.insert_element(self.of(number.type)(None), number, _WORD(0))
        return self._builder.shuffle_vector(single, single, self.of(_WORD)(None))

    def load(self, address: Any) -> Any:
        vector = self.of(address.type.pointee)
        address = self._builder.bitcast(address, vector.as_pointer())
        if self._mask is None:
            return self._builder.load(address, align=1)
        name = f"masked.load.{self._name(vector)}.p0"
        return _call(self._builder, name, vector, [address, _WORD(1), self._mask, vector(None)])

    def store(self, values: Any, address: Any) -> None:
        address = self._builder.bitcast(address, values.type.as_pointer())
        if self._mask is None:
            self._builder.store(values, address, align=1)
        else:
            name = f"masked.store.{self._name(values.type)}.p0"
            _call(self._builder, name, ir.VoidType(), [values, address, _WORD(1), self._mask])

    def total(self, values: Any) -> Any:
        """The sum of the lanes, in any order."""
        name, number = f"vector.reduce.fadd.{self._name(values.type)}", values.type.element
        return _call(self._builder, name, number, [number(0), values], fastmath=["reassoc", "nsz"])

    def _name(self, vector: Any) -> str:
        return f"v{self.count}{vector.element.intrinsic_name}"


def emit_prefetch(builder: Any, address: Any) -> None:
    """A hint to load the line of the cache at `address`. Any address is harmless."""
    arguments = [builder.bitcast(address, cgutils.voidptr_t), _WORD(0), _WORD(2), _WORD(1)]
    _call(builder, "prefetch.p0", ir.VoidType(), arguments)


def _call(builder: Any, name: str, result: Any, arguments: list[Any], **options: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments, **options)
