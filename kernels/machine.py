"""Turn LLVM modules into functions that this processor runs, without the GIL."""

import ctypes
import threading
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding as llvm
from llvmlite import ir

from mrmpi.kernels.cache import cached
from mrmpi.kernels.residence import limit_fault_size, unmap

_LLVM_FILE = "/libllvmlite."  # A compilation leaves about 35 MiB of it resident.
_INT32 = ir.IntType(32)
_TIDYING = "always_inliner", "sroa", "instruction_combine", "simplify_cfg"
_LLVM_LOCK = threading.Lock()  # `mrmpi.local` runs its ranks as threads.

limit_fault_size(_LLVM_FILE)
unmap(_LLVM_FILE)  # Its static initializers have touched most of its folios.


class Processor(NamedTuple):
    """What to generate code for. `name` and `features` are LLVM's."""

    triple: str
    name: str
    features: str
    vector_bytes: int
    vectors_per_row: int  # 4 where there are 32 registers, 2 where there are 16

    @property
    def has_spare_multipliers(self) -> bool:
        """On AMD's Zen, sums and minima share two units, and multiply-adds have two more."""
        return self.name.startswith("znver") and "+fma" in self.features


@cache
def this_processor() -> Processor:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if features.get("avx512bw"):
        shape = 64, 4
    elif triple.startswith("x86"):
        shape = 32 if features.get("avx") else 16, 2
    else:
        shape = 16, 4
    return Processor(triple, llvm.get_host_cpu_name(), features.flatten(), *shape)


def load(function: ir.Function, processor: Processor, *, tidy: bool = False) -> Any:
    """A callable for a function of 64-bit integers. `tidy` is for code that was written naively."""
    source = str(function.module)
    with _LLVM_LOCK:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(processor.triple).create_target_machine(
            processor.name, processor.features, opt=2 if tidy else 3, jit=True
        )
        passes = _TIDYING if tidy else ()
        recipe = f"{llvmlite.__version__} {llvm.llvm_version_info} {processor} {passes} {source}"
        compiled = cached(recipe, partial(_compile, source, machine, passes))
        code = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        code.add_object_file(llvm.ObjectFileRef.from_data(compiled))
        code.finalize_object()
        result = None if function.return_value.type == ir.VoidType() else ctypes.c_int64
        signature = ctypes.CFUNCTYPE(result, *[ctypes.c_int64] * len(function.args))
        run: Any = signature(code.get_function_address(function.name))
    run.code = code  # The machine code lives as long as this.
    return run


def _compile(source: str, machine: Any, passes: Sequence[str]) -> bytes:
    unmap(_LLVM_FILE)
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    if passes:
        manager = llvm.create_new_module_pass_manager()
        for name in passes:
            getattr(manager, f"add_{name}_pass")()
        manager.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
    compiled: bytes = machine.emit_object(module)
    unmap(_LLVM_FILE)
    return compiled


def call_intrinsic(code: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    name, signature = f"llvm.{name}", ir.FunctionType(result, [o.type for o in operands])
    function = code.module.globals.get(name) or ir.Function(code.module, signature, name)
    return code.call(function, operands)


def pointer(code: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return code.inttoptr(address, ir.PointerType())


def prefetch(code: ir.IRBuilder, address: ir.Value, *, nearness: int) -> None:
    """`nearness` is 3 for the first level of the cache, and 2 for the second."""
    read, near, data = map(_INT32, (0, nearness, 1))
    call_intrinsic(code, "prefetch.p0", ir.VoidType(), pointer(code, address), read, near, data)


def broadcast(code: ir.IRBuilder, scalar: ir.Value, width: int) -> ir.Value:
    empty = ir.VectorType(scalar.type, width)(ir.Undefined)
    first = code.insert_element(empty, scalar, _INT32(0))
    return code.shuffle_vector(first, empty, ir.VectorType(_INT32, width)(None))
