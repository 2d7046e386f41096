"""LLVM through llvmlite: IR text to object code, and object code into this process."""

import itertools
import os
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

# ORC refuses a library name that it has seen before, even after that library is gone.
_library_numbers = itertools.count()
# An engine keeps some memory for each library that it ever loaded, until its last one goes.
_LIBRARIES_PER_ENGINE = 64
# llvmlite refuses JITLink on Windows. The older linker there loads only ELF objects soundly, and
# may place their sections far apart.
_JITLINK = sys.platform != "win32"


Library: TypeAlias = llvm.ResourceTracker


class Host(NamedTuple):
    """Everything about this machine that shapes generated code."""

    triple: str
    cpu: str
    features: str
    llvm_version: tuple[int, ...]

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx") else 16

    @property
    def converts_halves(self) -> bool:
        """Without the instruction LLVM would call helper functions that are not there."""
        return self.has("f16c") or self.triple.startswith(("aarch64", "arm64"))


@cache
def host() -> Host:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # on some hosts, Apple's among them, the processor's name must do
        features = ""
    if os.environ.get("OPGAUGE_NO_AVX512"):
        features = re.sub(r"\+(?=avx512|avx10|evex512)", "-", features)
    return Host(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), features, llvm.llvm_version_info
    )


@cache
def _machine(opt: int) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features, _ = host()
    target = llvm.Target.from_triple(triple if _JITLINK else f"{triple}-elf")
    reloc, model = ("pic", "small") if _JITLINK else ("static", "large")
    return target.create_target_machine(cpu, features, opt, reloc, model)


@lru_cache(maxsize=1)
def _engine(generation: int) -> llvm.LLJIT:
    return llvm.create_lljit_compiler(_machine(1), use_jit_link=_JITLINK)


@cache
def _passes(from_numba: bool) -> llvm.ModulePassManager:
    passes = llvm.create_new_module_pass_manager()
    if from_numba:
        # Seeing that nothing raises removes Numba's error paths, and with them its runtime.
        passes.add_ipsccp_pass()
        passes.add_simplify_cfg_pass()
        passes.add_global_dead_code_eliminate_pass()
    else:
        # The emitter has already vectorised, hoisted and shared. Only registers are left.
        passes.add_sroa_pass()
    return passes


def assemble(
    text: str, export: Mapping[str, str] | None = None, *, opt: int = 1, level: int = 0
) -> bytes:
    """Object code for a module. With `export`, only those functions are kept, under new names.

    Only scalar loops gain from a higher `opt`, and from LLVM's own pipeline at `level` 1 or 2.
    """
    machine = _machine(opt)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        if export is not None:
            _keep_only(module, export)
        options = llvm.PipelineTuningOptions(speed_level=level)
        options.loop_unrolling = options.loop_vectorization = level > 1
        builder = llvm.create_pass_builder(machine, options)
        passes = builder.getModulePassManager() if level else _passes(export is not None)
        passes.run(module, builder)
        if level:  # `close` frees nothing here, as a base class hides the method that would
            NewPassManager._dispose(passes)
            passes.detach()
        return bytes(machine.emit_object(module))


def _keep_only(module: llvm.ModuleRef, export: Mapping[str, str]) -> None:
    for item in [*module.functions, *module.global_variables]:
        if item.name in export:
            item.name, item.linkage = export[item.name], "external"
        elif not item.is_declaration:
            item.linkage = "internal"


def link(
    objects: Iterable[bytes], names: Iterable[str], imports: Mapping[str, int] | None = None
) -> Library:
    """Loads object code. The result maps `names` to addresses, and frees the code when dropped."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    for data in objects:
        builder.add_object_img(data)
    for name in names:
        builder.export_symbol(name)
    for name, address in (imports or {}).items():
        builder.import_symbol(name, address)
    number = next(_library_numbers)
    return builder.link(_engine(number // _LIBRARIES_PER_ENGINE), f"opgauge{number}")
