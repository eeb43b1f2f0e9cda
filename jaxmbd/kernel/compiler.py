"""From LLVM IR to machine code. It is kept on disk if JAX's own compiled code is."""

import contextlib
import hashlib
import os
from pathlib import Path

import jax
import llvmlite.binding as llvm

OPTIMISATION = 2  # LLVM's level
_LONG = 30_000  # lines


def compiled(source: str, has_rows: bool) -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    is_long = not has_rows and source.count("\n") > _LONG
    settings = {
        "cpu": llvm.get_host_cpu_name(),
        "features": llvm.get_host_cpu_features().flatten(),
        "opt": min(OPTIMISATION, 1) if is_long else OPTIMISATION,
    }
    machine = llvm.Target.from_default_triple().create_target_machine(**settings)
    file = _cache_file(source, has_rows, settings, machine.triple, llvm.llvm_version_info)
    known = _read(file)
    module = llvm.parse_assembly("" if known else source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    _optimise(module, machine, has_rows, is_long)
    engine = llvm.create_mcjit_compiler(module, machine)
    if file:
        engine.set_object_cache(lambda _, code: _write(file, code), lambda _: known)
    engine.finalize_object()
    return engine


def _optimise(
    module: llvm.ModuleRef, machine: llvm.TargetMachine, has_rows: bool, is_long: bool
) -> None:
    """On hundreds of loops, or on a long program, the full pipeline takes seconds for little."""
    options = llvm.create_pipeline_tuning_options(speed_level=OPTIMISATION)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    if not (has_rows or is_long):
        passes.getModulePassManager().run(module, passes)
        return
    pipeline = llvm.create_new_module_pass_manager()
    if is_long:
        pipeline.add_instruction_combine_pass()
    pipeline.add_simplify_cfg_pass()
    pipeline.add_loop_rotate_pass()
    pipeline.run(module, passes)


def _cache_file(*causes: object) -> Path | None:
    """Loading it runs code, so it lies only where the user has told JAX to trust what it finds."""
    settings = jax.config.values
    folder = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    if not folder or "://" in folder:
        return None
    return Path(folder, "jaxmbd", hashlib.sha256(repr(causes).encode()).hexdigest())


def _read(file: Path | None) -> bytes | None:
    """A file begins with the digest of the rest, so that one cut short or damaged is never run."""
    if file is None or not os.access(file, os.R_OK):
        return None
    stored = file.read_bytes()
    return stored[32:] if stored[:32] == hashlib.sha256(stored[32:]).digest() else None


def _write(file: Path, code: bytes) -> None:
    with contextlib.suppress(OSError):  # a full or read-only cache only costs time
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(hashlib.sha256(code).digest() + code)
