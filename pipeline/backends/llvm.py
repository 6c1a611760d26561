"""The back ends that need no outside compiler."""

from tracer.errors import TracerError
from tracer.pipeline.backends.base import Backend
from tracer.pipeline.backends.targets import as_target, cpu_target, given_target
from tracer.settings.schema import Settings


class LlvmBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.target = self.host = cpu_target(settings, given_target(settings, "llvm"))
        self.logged_as = self.target


class InterpretBackend(Backend):
    generates_code = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.remote:
            raise TracerError("the back end interpret runs in this process. Unset remote, or choose another back end.")
        # A generic CPU has no fused multiply-add, so its routine logs round as NumPy does.
        self.target = self.host = self.logged_as = as_target({"kind": "llvm"})
