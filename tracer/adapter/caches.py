"""TVM's KV caches and recurrent states. Python sees nothing of one but through the global functions named here."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm_ffi

from tracer.adapter.dispatch import Muted, during, is_watched
from tracer.adapter.events import CacheCall
from tracer.intercept import Hook

_PREFIXES = tuple(f"vm.builtin.{each}_" for each in ("attention_kv_cache", "kv_cache", "kv_state", "rnn_state"))
_TYPES = ("relax.vm.AttentionKVCacheLegacy", "relax.vm.PagedAttentionKVCache", "relax.vm.RNNStateImp")

# Of the cache that is one tensor, which `relax.frontend.nn.KVCache` uses.
CREATE, APPEND, UPDATE, VIEW = (f"{_PREFIXES[0]}{each}" for each in ("create", "append", "update", "view"))
OVERRIDES = (f"{_PREFIXES[0]}window_override", f"{_PREFIXES[0]}window_override_with_sinks")

_ONLY_WRITE = frozenset(
    """create append update window_override window_override_with_sinks array_popn array_clear clear add_sequence
    remove_sequence fork_sequence popn begin_forward end_forward enable_sliding_window_for_seq
    commit_accepted_token_tree_nodes append_mla_kv set""".split()
)
# How many of a function's last arguments take its results.
_RESULT_COUNTS = {
    "attention_with_fused_qkv": 1,
    "attention_with_shared_kv": 1,
    "self_attention": 2,
    "cross_attention": 2,
    "debug_get_kv": 2,
    "debug_get_kv_mla": 1,
    "get": 1,
}


def is_cache(value: Any) -> bool:
    return isinstance(value, tvm_ffi.Object) and _type_key(type(value)) in _TYPES


def reads_a_cache(function: str) -> bool:
    return function.startswith(_PREFIXES) and _verb(function) not in _ONLY_WRITE


@functools.cache
def function_names() -> frozenset[str]:
    return frozenset(name for name in tvm_ffi.registry.list_global_func_names() if name.startswith(_PREFIXES))


def result_arguments(function: str, arguments: Sequence[Any]) -> dict[str, Any]:
    """The tensors that a function which reads a cache may have written to, by name."""
    first = len(arguments) - _RESULT_COUNTS.get(_verb(function), len(arguments))
    return {f"arg{at}": each for at, each in enumerate(arguments) if at >= first and isinstance(each, tvm_ffi.Tensor)}


def filled_rows(cache: Any) -> int:
    with Muted():
        return int(tvm.get_global_func(VIEW)(cache).shape[0])


def hook_for(function: str) -> Hook | None:
    return functools.partial(_call, function) if function.startswith(_PREFIXES) else None


def _call(function: str, call: Callable[..., Any], /, *args: Any) -> Any:
    if not is_watched(CacheCall):
        return call(*args)
    with during(CacheCall(function, args)) as event:
        event.result = call(*args)
    return event.result


def _verb(function: str) -> str:
    return next(function.removeprefix(prefix) for prefix in _PREFIXES if function.startswith(prefix))


def _type_key(kind: type) -> str | None:
    return getattr(getattr(kind, "__tvm_ffi_type_info__", None), "type_key", None)
