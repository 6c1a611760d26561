"""Reusing builds.

An entry is a folder that is written aside and then renamed, so it is there whole or not at all.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import msgspec
import tvm
import tvm_ffi
import xxhash
import zstandard

import tracer
from tracer.adapter.kernels import Build
from tracer.log import state
from tracer.log.spans import Span
from tracer.pipeline.backends import Backend
from tracer.pipeline.options import shaping_a_build
from tracer.pipeline.products import Product
from tracer.pipeline.sources import Source
from tracer.pipeline.weights import WeightsFile
from tracer.probes.calls.exported_kernels import SavedBuild
from tracer.probes.console.messages import say, warn
from tracer.probes.passes.cached_builds import CachedEntries
from tracer.probes.subscribers import active_recorder
from tracer.settings.schema import Settings
from tracer.store.files.output_files import file_name
from tracer.store.files.own_files import locked
from tracer.store.files.spool import Counter

_LIBRARY, _WEIGHTS, _CONTENTS = "library.so", "weights.bin", "contents.zst"
_ENTRY = re.compile(r"[0-9a-f]{32}")
_PARTIAL = ".partial-"
_THIS_PROCESS = uuid.uuid4().hex[:12]


class _Contents(msgspec.Struct):
    library_hash: bytes
    weights: WeightsFile
    code: str
    build: SavedBuild
    history: CachedEntries | None


def cache_for(settings: Settings, backend: Backend, source: Source, *, has_own_stages: bool) -> "Cache | None":
    if not settings.use_cache:
        return None
    fingerprint = source.fingerprint()
    reasons = {
        "this run is an experiment": bool(state.recorder and state.recorder.manifest.changes),
        "the back end interpret builds nothing": not backend.generates_code,
        "it cannot tell whether your own stages have changed": has_own_stages,
        "the module holds something that has no hash, such as an external module": fingerprint is None,
        "the pass context has instruments": bool(len(tvm.transform.PassContext.current().instruments)),
        "enable_device_only is false": not settings.enable_device_only,
        "the settings ask to see the build": settings.watches_passes or settings.output_dlls_in_build_directory,
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        say(f"the cache is not used: {reason}")
        return None
    return Cache(settings, source.name, _key(settings, backend, fingerprint))


class Cache:
    def __init__(self, settings: Settings, name: str, key: str) -> None:
        stem = file_name(name)
        folders = {"hash": f"{stem}-{key[:16]}", "name": stem, "unique": f"{stem}-{_THIS_PROCESS}", "single": "single"}
        self._root = Path(settings.build_dir, "cache").absolute()
        self._entry = self._root / folders[settings.cache] / key

    def load(self, build: Build, entry: Span | None, scratch: Path) -> Product | None:
        """On a hit, the build's passes and code go into the record, under `entry`."""
        library = scratch / _LIBRARY
        try:
            packed = zstandard.decompress((self._entry / _CONTENTS).read_bytes())
            contents = msgspec.msgpack.decode(packed, type=_Contents)
            history, recorder = contents.history, active_recorder()
            if recorder and not (history and history.suits(recorder)):
                return None
            # A copy, since another process may replace the entry, and a damaged library would crash its loader.
            shutil.copyfile(self._entry / _LIBRARY, library)
            weights = contents.weights.read(self._entry / _WEIGHTS)
        except (OSError, zstandard.ZstdError, msgspec.DecodeError):
            return None
        if weights is None or _digest(library) != contents.library_hash:
            return None
        if recorder and history and entry:
            history.replay(recorder, entry.id)
        return Product(contents.build.restore(build), None, library, contents.code, weights)

    def store(self, product: Product, entry: Span | None) -> None:
        assert product.library is not None
        recorder = active_recorder()
        history = CachedEntries.of(recorder, entry) if recorder and entry else None
        if recorder and recorder.spool.total(Counter.FAULTS):  # Every hit would lack what this run has lost.
            history = None
        try:
            with self._partial_folder() as partial:
                (new := partial / "new").mkdir()
                shutil.copyfile(product.library, new / _LIBRARY)
                weights = WeightsFile.write(new / _WEIGHTS, product.weights)
                build = SavedBuild.of(product.build)
                contents = _Contents(_digest(product.library), weights, product.code, build, history)
                packed = zstandard.ZstdCompressor(write_checksum=True).compress(msgspec.msgpack.encode(contents))
                (new / _CONTENTS).write_bytes(packed)
                with locked(self._root):
                    self._entry.parent.mkdir(exist_ok=True)
                    for older in filter(_is_entry, list(self._entry.parent.iterdir())):
                        older.rename(partial / older.name)
                    new.rename(self._entry)
        except OSError as error:
            warn(f"the build could not be put into the cache {self._root}: {error.strerror}.")

    @contextlib.contextmanager
    def _partial_folder(self) -> Iterator[Path]:
        """Its writer holds a lock on it, so one without a lock was left by a process that was killed."""
        self._root.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as held:
            with locked(self._root):
                for other in self._root.glob(f"{_PARTIAL}*.tracer"):
                    with contextlib.suppress(OSError), locked(other, fcntl.LOCK_EX | fcntl.LOCK_NB):
                        shutil.rmtree(other)
                folder = Path(tempfile.mkdtemp(".tracer", _PARTIAL, self._root))
                held.enter_context(locked(folder))
            held.callback(shutil.rmtree, folder, ignore_errors=True)
            yield folder


def _is_entry(path: Path) -> bool:
    is_named_so = _ENTRY.fullmatch(path.name) and path.is_dir() and not path.is_symlink()
    return bool(is_named_so) and set(os.listdir(path)) <= {_LIBRARY, _WEIGHTS, _CONTENTS}


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).digest()


def _key(settings: Settings, backend: Backend, fingerprint: str | None) -> str:
    context = tvm.transform.PassContext.current()
    tools = (Path(path).resolve() for path in map(shutil.which, backend.tools()) if path)
    facts = [
        fingerprint,
        shaping_a_build(settings),
        bool(settings.remote),
        [str(backend.target), str(backend.host), str(backend.logged_as)],
        [tracer.__version__, tvm.__version__, tvm_ffi.__version__],
        [(str(tool), tool.stat().st_mtime_ns) for tool in tools],
        [sorted(map(str, dict(context.config).items())), list(context.disabled_pass), list(context.required_pass)],
    ]
    return xxhash.xxh3_128_hexdigest(repr(facts).encode())
