"""Making a runtime module from generated code that the user has edited."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi.libinfo

from tracer.adapter.dispatch import Muted
from tracer.adapter.parsing import ParseError

KINDS = ("llvm", "c", "cuda")
_CUDA_HOOK = "tvm_callback_cuda_postproc"
_ERROR = re.compile(r"edited\.\w+[:(](\d+)[:)][\d: ]*(?:fatal )?error: (.*)")


def library_from(source: str, kind: str, original: Any, generate: Callable[[], Any]) -> Any:
    """`generate` made the `original`. Raises `ParseError`, with a line of `source`."""
    with tempfile.TemporaryDirectory(prefix="tracer-") as folder, Muted():
        file = Path(folder, f"edited.{ {'llvm': 'll', 'c': 'cc', 'cuda': 'cu'}[kind] }")
        file.write_text(source, encoding="utf-8")
        if kind == "llvm":
            return _llvm_library(file)
        if kind == "cuda":
            _check(["nvcc", "--ptx", "-arch=sm_80", "-o", str(file.with_suffix(".ptx"))], file)
            return _cuda_library(source, generate)
        headers = [tvm.libinfo.find_include_path(), *tvm_ffi.libinfo.include_paths()]
        # The pipeline compiles it as C, and TVM as C++. Only what both refuse is an error.
        compiler = ["cc", "-fsyntax-only", "-fopenmp", "-w", *(f"-I{each}" for each in headers)]
        try:
            _check([*compiler, "-xc++"], file)
        except ParseError:
            _check([*compiler, "-xc", "-Werror=implicit-function-declaration"], file)
        names = original.get_function("get_func_names")()
        return tvm.get_global_func("runtime.CSourceModuleCreate")(source, "c", names, [])


def _llvm_library(file: Path) -> Any:
    try:
        return tvm.get_global_func("ffi.Module.load_from_file.ll")(str(file), "ll")
    except Exception as error:
        raise _error_in(str(error)) from None


def _cuda_library(source: str, generate: Callable[[], Any]) -> Any:
    """Only the generator knows how the kernels are launched, so it runs again, and its text is replaced."""
    programs_own = tvm.get_global_func(_CUDA_HOOK, allow_missing=True)
    tvm.register_global_func(_CUDA_HOOK, lambda *_: source, override=True)
    try:
        return generate()
    except Exception as error:
        raise _error_in(str(error)) from None
    finally:
        if programs_own is None:
            tvm_ffi.remove_global_func(_CUDA_HOOK)
        else:
            tvm.register_global_func(_CUDA_HOOK, programs_own, override=True)


def _check(command: list[str], file: Path) -> None:
    """Without the compiler, the program cannot run this code either."""
    if shutil.which(command[0]):
        done = subprocess.run([*command, str(file)], capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise _error_in(done.stderr)


def _error_in(output: str) -> ParseError:
    found = _ERROR.search(output)
    return ParseError(found[2], int(found[1])) if found else ParseError(output)
