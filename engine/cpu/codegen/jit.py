"""From LLVM IR to an address that can be called."""

import itertools
import threading
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from llvmlite import binding as llvm

from engine.cpu.codegen.function import SYMBOL, Function, Loaded
from engine.cpu.codegen.target import Target

_lock = threading.Lock()  # LLVM's global context serves one thread at a time
_library_numbers = itertools.count()  # a library's name can never be used again
_LIBRARIES_A_LINKER = 16
_LINKING_BYTES = 2**14  # about what part-filled pages and the linker's records add to the code


class MachineCode:
    """A function loaded into this process. Dropping the last reference unloads it.

    It pickles as its object code, which another process links without compiling anything.
    """

    def __init__(self, function: Function) -> None:
        self._link(object_code(function), function.callees)

    def __getstate__(self) -> tuple[bytes, Mapping[str, Loaded]]:
        return self._image, self._callees

    def __setstate__(self, state: tuple[bytes, Mapping[str, Loaded]]) -> None:
        self._link(*state)

    def __sizeof__(self) -> int:
        return len(self._image) + _LINKING_BYTES

    def _link(self, image: bytes, callees: Mapping[str, Loaded]) -> None:
        self._image, self._callees = image, callees
        library = llvm.JITLibraryBuilder().add_object_img(image).export_symbol(SYMBOL)
        for name, callee in callees.items():
            library.import_symbol(name, callee.address)
        with _lock:
            number = next(_library_numbers)
            linker = _linker(number // _LIBRARIES_A_LINKER)
            self._library = library.add_current_process().link(linker, f"library{number}")
        self.address: int = self._library[SYMBOL]


def object_code(function: Function) -> bytes:
    source = function.finish()
    with _lock:
        machine = _machine(function.target)
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # Kernels are vectorised and unrolled by hand, so those passes would only cost time.
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
        passes = llvm.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        return bytes(machine.emit_object(module))


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """It keeps 10 KB of each library that was ever in it, and goes with the last of them."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The default linker maps code and its constants apart, and aborts if they land 2 GiB apart.
    return llvm.create_lljit_compiler(use_jit_link=True)
