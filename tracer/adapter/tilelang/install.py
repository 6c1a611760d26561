"""tilelang imports its TVM before its own modules, so each of those is patched once it is there."""

from types import ModuleType

from tracer.adapter.abilities import attempting, follow


def install() -> None:
    follow("tilelang", _install, "tilelang", "record")


def _install(_: ModuleType) -> None:
    from tracer.adapter.tilelang import builds, calls, passes

    with attempting("the names of tilelang's passes in Python"):
        passes.install()
    follow("tilelang.engine.lower", builds.follow_lowering, "tilelang's compiles")
    follow("tilelang.jit.kernel", builds.follow_compiles, "tilelang's compiles and cache", "ir")
    follow("tilelang.cache.kernel_cache", builds.follow_memory_cache, "tilelang's cache in memory")
    follow("tilelang.backend.module", builds.follow_code_generation, "tilelang's generated code", "code")
    follow("tilelang.jit.adapter.libgen", builds.follow_native_compiler, "tilelang's use of a C++ compiler")
    follow("tilelang.jit.kernel", calls.follow_calls, "the calls of tilelang's kernels", "values")
    follow("tilelang.profiler.bench", calls.follow_timing, "tilelang's timed calls")
