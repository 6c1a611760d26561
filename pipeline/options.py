"""The settings of one routine: those of the open run or of the process, under the ones given in code."""

from collections.abc import Mapping
from typing import Any

from tracer.errors import TracerError
from tracer.log import state
from tracer.probes.install import install
from tracer.settings import process
from tracer.settings.declarations import DECLARATIONS
from tracer.settings.resolve import Configuration
from tracer.settings.schema import Settings
from tracer.settings.values import declaration_of

_NAMES = list(DECLARATIONS)
# The schema ends with the pipeline's settings, and those with the ones that only watch it.
_OF_THE_PIPELINE = _NAMES[_NAMES.index("backend") :]
_WATCHING = _NAMES[_NAMES.index("explain") :]
_ACCEPTED = {*_OF_THE_PIPELINE, "build_dir", "output_debug_files_in_build_directory"} - {"randomness_lib"}
_NO_PART_OF_A_BUILD = {
    *_WATCHING,
    *("device", "remote", "use_cache", "cache", "output_dlls_in_build_directory", "randomness_lib"),
    *("automatic_host_transfers", "minimize_copies", "check_args", "max_shape_error_origins"),
    "cc_backend_post_compile_timeout",
}


class Options:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = {declaration_of(name, "argument").name: value for name, value in given.items()}
        for name in self.given.keys() - _ACCEPTED:
            raise TracerError(f"{name} is a setting of a run, and not of a routine. Pass it to tracer.record().")
        self._known: tuple[Configuration, Settings] | None = None

    def now(self) -> Settings:
        base = state.recorder.manifest.configuration if state.recorder else process.current()
        if (known := self._known) is None or known[0] is not base:
            known = self._known = base, base.with_arguments(self.given).settings
            if known[1].traces:
                install()
        return known[1]


def shaping_a_build(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in _OF_THE_PIPELINE if name not in _NO_PART_OF_A_BUILD}
