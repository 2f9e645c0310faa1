"""Write a routine in LLVM's language, and compile it for this processor on first use."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir

from biogeme_star.native.vector_math import DOUBLE, INTEGER, VECTOR, WIDTH, VectorMath
from biogeme_star.threads import once

INTEGERS, DOUBLES = INTEGER.as_pointer(), DOUBLE.as_pointer()


def _number(value: Any) -> Any:
    return value if isinstance(value, ir.Value) else INTEGER(int(value))


class Emitter:
    def __init__(self, function: ir.Function) -> None:
        self.b = ir.IRBuilder(function.append_basic_block())
        self.math = VectorMath(self.b)

    def item(self, array: Any, position: Any) -> Any:
        return self.b.gep(array, [_number(position)])

    def read(self, array: Any, position: Any = 0) -> Any:
        return self.b.load(self.item(array, position))

    def test(self, a: Any, operator: str, b: Any) -> Any:
        return self.b.icmp_signed(operator, _number(a), _number(b))

    @contextmanager
    def loop(self, start: Any, stop: Any, step: int | Callable[[], Any] = 1) -> Iterator[Any]:
        """Runs at least once. A function gives the step at the end of the body."""
        before, body = self.b.block, self.b.append_basic_block()
        self.b.branch(body)
        self.b.position_at_end(body)
        counter = self.b.phi(INTEGER)
        counter.add_incoming(_number(start), before)
        yield counter
        following = self.b.add(counter, step() if callable(step) else INTEGER(step))
        after = self.b.append_basic_block()
        counter.add_incoming(following, self.b.block)
        self.b.cbranch(self.test(following, '<', stop), body, after)
        self.b.position_at_end(after)

    def carried(self, first: Any, before: ir.Block) -> Any:
        """A value that a loop carries. Its next value is added when the body is complete."""
        value = self.b.phi(first.type)
        value.add_incoming(first, before)
        return value

    def broadcast(self, value: Any) -> Any:
        empty = ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined)
        vector = self.b.insert_element(empty, value, INTEGER(0))
        return self.b.shuffle_vector(
            vector, empty, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), 0)
        )

    def load(self, address: Any) -> Any:
        return self.b.load(self.b.bitcast(address, VECTOR.as_pointer()), align=8)

    def store(self, vector: Any, address: Any) -> None:
        self.b.store(vector, self.b.bitcast(address, VECTOR.as_pointer()), align=8)


class Routine:
    """Takes whole numbers and contiguous arrays. Other threads run while it does."""

    def __init__(self, arguments: Sequence[ir.Type], emit: Callable[[ir.Function], object]) -> None:
        self._arguments, self._emit = arguments, emit
        #: Writing holds the interpreter, and compiling does not.
        self.assembly, self.compiled = once(self._write), once(self._compile)

    def _write(self) -> str:
        module = ir.Module()
        self._emit(ir.Function(module, ir.FunctionType(ir.VoidType(), self._arguments), 'run'))
        return str(module)

    def _compile(self) -> Callable[..., None]:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        target = binding.Target.from_triple(binding.get_process_triple())
        processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
        machine = target.create_target_machine(*processor, jit=True)
        # It owns the code, so it must live as long as the function.
        self._engine = binding.create_mcjit_compiler(
            binding.parse_assembly(self.assembly()), machine
        )
        self._engine.finalize_object()
        types = [ctypes.c_int64 if kind == INTEGER else ctypes.c_void_p for kind in self._arguments]
        return ctypes.CFUNCTYPE(None, *types)(self._engine.get_function_address('run'))

    def __call__(self, *arguments: Any) -> None:
        self.compiled()(*(x if isinstance(x, int) else x.ctypes.data for x in arguments))
