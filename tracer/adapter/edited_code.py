"""Making a runtime module from generated code that the user has edited."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi.libinfo

from tracer.adapter.dispatch import Muted
from tracer.adapter.parsing import ParseError
from tracer.log.state import RUN_VARIABLE

_SUFFIXES = {"llvm": "ll", "c": "cc", "cuda": "cu"}
KINDS = tuple(_SUFFIXES)
_CUDA_HOOKS = "tvm_callback_cuda_postproc", "tilelang_callback_cuda_postproc"
_LOAD = "ffi.Module.load_from_file.ll"
_DECLARATION = re.compile(r"^declare [^@\n]*@([\w.$]+)\(", re.MULTILINE)
_COMPLAINT = re.compile(r"([A-Z][^\n:]*!)\n((?:  .*\n)+)")
_ERROR = re.compile(r"edited\.\w+[:(](\d+)[:)][\d: ]*(?:fatal )?error: (.*)")


def library_from(source: str, target: Any, original: Any, generate: Callable[[], Any], spool_file: Path) -> Any:
    """`generate` made the `original`. Raises `ParseError`, with a line of `source`.

    A helper process keeps the `spool_file` open, so that it is not taken for one of the program's that ran unrecorded.
    """
    kind = str(target.kind.name)
    with tempfile.TemporaryDirectory(prefix="tracer-") as folder, Muted():
        file = Path(folder, f"edited.{_SUFFIXES[kind]}")
        file.write_text(source, encoding="utf-8")
        if kind == "llvm":
            _verify(file, source, spool_file)
            _check_callees(source, original.inspect_source("ll"))
            return _llvm_library(file)
        if kind == "cuda":
            architecture = f"-arch={target.attrs.get('arch', 'sm_80')}"
            _check(["nvcc", "--ptx", architecture, *_tilelangs_options(), "-o", str(file.with_suffix(".ptx"))], file)
            return _cuda_library(source, generate)
        headers = [tvm.libinfo.find_include_path(), *tvm_ffi.libinfo.include_paths()]
        # The pipeline compiles it as C, and TVM as C++. Only what both refuse is an error.
        compiler = ["cc", "-fsyntax-only", "-fopenmp", "-w", *(f"-I{each}" for each in headers)]
        try:
            _check([*compiler, "-xc++", *_tilelangs_options()], file)
        except ParseError:
            if _tilelangs_options():
                raise
            _check([*compiler, "-xc", "-Werror=implicit-function-declaration"], file)
        names = original.get_function("get_func_names")()
        return tvm.get_global_func("runtime.CSourceModuleCreate")(source, "c", names, [])


def _tilelangs_options() -> list[str]:
    """Its code includes its own templates. There are none for a program without tilelang."""
    if (paths := sys.modules.get("tilelang.env")) is None:
        return []
    return ["-std=c++20", f"-I{paths.TILELANG_TEMPLATE_PATH}", f"-I{paths.CUTLASS_INCLUDE_DIR}"]


def _verify(file: Path, source: str, spool_file: Path) -> None:
    """In another process, since LLVM aborts at code that parses but is invalid. It quotes the faulty instructions."""
    environment = {name: value for name, value in os.environ.items() if name != RUN_VARIABLE}
    program = f"import sys; sys.path[:] = {sys.path!r}; import tvm; tvm.get_global_func({_LOAD!r})(sys.argv[1], 'll')"
    command = [sys.executable, "-c", program, str(file)]
    with spool_file.open("rb") as kept_open:
        done = subprocess.run(command, env=environment, stdin=kept_open, capture_output=True, errors="replace")
    if found := _COMPLAINT.search(done.stderr) if done.returncode else None:
        lines = [line.partition(", !")[0].strip() for line in source.split("\n")]
        quoted = [line.partition(", !")[0].strip() for line in found[2].splitlines()]
        raise ParseError(found[1].rstrip("!"), lines.index(quoted[-1]) + 1 if quoted[-1] in lines else None)
    if done.returncode < 0:
        raise ParseError(f"LLVM stops at it: {done.stderr}")


def _check_callees(source: str, original: str) -> None:
    """A call of a function that the process lacks would crash it."""
    known = set(_DECLARATION.findall(original))
    for found in _DECLARATION.finditer(source):
        if not (found[1] in known or found[1].startswith("llvm.") or hasattr(ctypes.CDLL(None), found[1])):
            line = source.count("\n", 0, found.start()) + 1
            raise ParseError(f"nothing that the program has loaded defines {found[1]}", line)


def _llvm_library(file: Path) -> Any:
    try:
        return tvm.get_global_func(_LOAD)(str(file), "ll")
    except Exception as error:
        raise _error_in(str(error)) from None


def _cuda_library(source: str, generate: Callable[[], Any]) -> Any:
    """Only the generator knows how the kernels are launched, so it runs again, and its text is replaced."""
    programs_own = {name: tvm.get_global_func(name, allow_missing=True) for name in _CUDA_HOOKS}
    for name in _CUDA_HOOKS:
        tvm.register_global_func(name, lambda *_: source, override=True)
    try:
        return generate()
    except Exception as error:
        raise _error_in(str(error)) from None
    finally:
        for name, hook in programs_own.items():
            if hook is None:
                tvm_ffi.remove_global_func(name)
            else:
                tvm.register_global_func(name, hook, override=True)


def _check(command: list[str], file: Path) -> None:
    """Without the compiler, the program cannot run this code either."""
    if shutil.which(command[0]):
        done = subprocess.run([*command, str(file)], capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise _error_in(done.stderr)


def _error_in(output: str) -> ParseError:
    found = _ERROR.search(output)
    return ParseError(found[2], int(found[1])) if found else ParseError(output)
