"""These tests need tilelang, whose TVM cannot share a process with another."""

import importlib.util

import pytest

if importlib.util.find_spec("tilelang") is None:
    collect_ignore_glob = ["test_*.py"]
else:
    import tilelang


@pytest.fixture(autouse=True)
def cache(with_torch, tmp_path, monkeypatch):
    """Each test has an empty kernel cache."""
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TILELANG_PRINT_ON_COMPILATION", "0")
    tilelang.cache._dispatch_map["cython"]._memory_cache.clear()
