"""The entries for a kernel that tilelang takes from its cache, and so runs no pass for."""

from tracer.adapter.events import CacheHit
from tracer.log.recorder import Recorder
from tracer.probes.passes.entries import has_code_of
from tracer.probes.passes.generated_code import attach_code
from tracer.probes.subscribers import recording


@recording.on(CacheHit)
def _record_hit(recorder: Recorder, event: CacheHit) -> None:
    if event.compiles_again:
        return
    name, target = event.settings["kernel"], str(event.target)
    with recorder.guard, recorder.begin("compile", event.name, {**event.settings, "target": target, "cached": True}):
        if has_code_of(recorder, event.build):
            recorder.note(f"{name} came from tilelang's kernel cache; this run has already recorded it")
            return
        text = f"{name} came from tilelang's kernel cache, so no pass ran; set TILELANG_DISABLE_CACHE=1 to record them"
        recorder.note(text, gap="ir")
        kind = str(event.target.kind.name)
        with recorder.begin("codegen", kind, {"target": target, "cached": True}) as span:
            attach_code(recorder, span.id, kind, event.read_code(), {name, f"{name}_kernel"})
        event.build.attachments[recording] = recorder.run_key
