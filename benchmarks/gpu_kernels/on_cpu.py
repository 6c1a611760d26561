"""Runs generated CUDA on the CPU, under g++'s address and alignment sanitizers, in two orders of its threads."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

_RENAMED = {
    r"ptx_cp_async_legacy_ca_4_4_4": "copy_async",
    r"tvm_builtin_ptx_cp_async_commit_group\w+": "commit_group",
    r"tvm_builtin_ptx_cp_async_wait_group\w+_(\d+)\(\)": r"wait_group(\1)",
}
_FLAGS = "-w -fsanitize=address,alignment -fno-sanitize-recover=all --param asan-stack=0".split()


def results(source: str, extents: dict[str, int], arrays: dict[str, np.ndarray], plain_atomics: bool = False) -> list:
    """The last array after each of the two runs, or None where a run was stopped. The source has one kernel."""
    kernel = source[source.rindex('extern "C" __global__') :]
    for pattern, name in _RENAMED.items():
        kernel = re.sub(pattern, name, kernel)
    parameters = re.findall(r"(\w+)_ptr[,)]", kernel.partition("\n")[0])
    grid, block = (
        ", ".join(str(extents.get(f"{kind}Idx.{axis}", 1)) for axis in "xyz") for kind in ("block", "thread")
    )
    last = list(arrays)[-1]
    program = f"""#include "{Path(__file__).with_name("cuda_on_cpu.h")}"
        {kernel}
        {"".join(f"static float* {name} = read_array({array.nbytes});" for name, array in arrays.items())}
        int main(int count, char**) {{
          backwards = count > 1;
          kernel_call = [] {{ main_kernel({", ".join(parameters)}); }};
          run_grid({{{grid}}}, {{{block}}});
          fwrite({last}, 1, {arrays[last].nbytes}, stdout);
        }}"""
    given, environment = (
        b"".join(each.tobytes() for each in arrays.values()),
        os.environ | {"ASAN_OPTIONS": "detect_leaks=0"},
    )
    with tempfile.TemporaryDirectory() as folder:
        binary, defines = f"{folder}/kernel", ["-DPLAIN_ATOMICS"] if plain_atomics else []
        subprocess.run(["g++", *_FLAGS, *defines, "-xc++", "-", "-o", binary], input=program.encode(), check=True)
        runs = [
            subprocess.run([binary, *more], input=given, capture_output=True, env=environment) for more in ([], ["b"])
        ]
    return [None if each.returncode else np.frombuffer(each.stdout, "float32") for each in runs]
