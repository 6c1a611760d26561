"""TVM targets from the settings."""

import json
from typing import Any

import tvm
from tvm.target import codegen

from tracer.errors import TracerError, suggestion
from tracer.settings.schema import Settings


def given_target(settings: Settings, kind: str) -> dict[str, Any] | None:
    """The setting `target` as a dict, if it is set. It must be of this kind."""
    if (text := settings.target) is None:
        return None
    try:
        given = json.loads(text) if text.lstrip().startswith("{") else dict(tvm.target.Target(text.strip()).export())
    except (ValueError, RuntimeError) as error:
        raise _refusal(text, error) from None
    if given.get("kind") != kind:
        raise TracerError(
            f"the target's kind is {given.get('kind')}, and the back end {settings.backend} takes {kind}. "
            "Change target or backend."
        )
    return dict(given)


def cpu_target(settings: Settings, given: dict[str, Any] | None) -> Any:
    # Nothing is known of a server's CPU.
    config = given or {"kind": "llvm", **({} if settings.remote else {"mcpu": codegen.llvm_get_system_cpu()})}
    cpu, triple = config.get("mcpu"), config.get("mtriple") or codegen.llvm_get_system_triple()
    # TVM would only log this, and compile for a generic CPU.
    if cpu and not codegen.llvm_is_valid_cpu(str(cpu), str(triple)):
        known = map(str, codegen.llvm_get_cpu_archlist(as_target({"kind": "llvm", "mtriple": triple})))
        hint = suggestion(str(cpu), known) or f" This machine's is {codegen.llvm_get_system_cpu()}."
        raise TracerError(f"LLVM knows no CPU {cpu!r} for {triple}.{hint}")
    fast_math = {"fast-math": True} if settings.cc_backend_fast_math else {}
    return as_target({"opt-level": settings.cc_backend_optimization_level, **fast_math, **config})


def check_runs_here(host: Any) -> None:
    own = str(codegen.llvm_get_system_triple())
    if (triple := str(host.attrs.get("mtriple", own))).partition("-")[0] != own.partition("-")[0]:
        raise TracerError(
            f"code for {triple} cannot run on this machine, which is {own}. Set remote to a server on such a machine, "
            "or use pipeline.lower to see the IR."
        )


def as_target(config: dict[str, Any]) -> Any:
    try:
        return tvm.target.Target(config)
    except (ValueError, RuntimeError, TypeError) as error:
        raise _refusal(json.dumps(config, default=str), error) from None


def vector_bits(target: Any) -> int:
    """Not llvm_get_vector_width, which gives 512 for CPUs that have only AVX2."""
    features = set(map(str, codegen.llvm_get_cpu_features(target)))
    return 512 if "avx512f" in features else 256 if "avx" in features else 128


def _refusal(text: str, error: Exception) -> TracerError:
    reason = " ".join(str(error).split())[:300]
    return TracerError(
        f'TVM refuses the target {text}: {reason}. Write one such as {{"kind": "llvm", "mcpu": "haswell"}}.'
    )
