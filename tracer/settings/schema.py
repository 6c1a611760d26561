"""Every setting, declared once. Flags, variables, `tracer config` and the reference derive from this."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

Severity = Literal["debug", "info", "warning", "error", "critical"]
SEVERITIES: dict[str, int] = {name: 10 * rank for rank, name in enumerate(get_args(Severity), 1)}

KiB, MiB, GiB = 2**10, 2**20, 2**30
_LARGEST = 2**62


def _about(description: str, unit: str = "", **limits: Any) -> Meta:
    """`unit` says how text is read: as `bytes`, a `path`, a `pattern`, a `command` or a `target`.

    Any other unit only describes the value to people.
    """
    return Meta(description=description, extra={"unit": unit}, **limits)


class LoggerSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The level and the extra file of one named logger."""

    name: str
    level: Severity = "debug"
    filename: str | None = None
    format: Literal["text", "json", "logfmt"] = "text"

    def path(self, log_dir: str) -> Path:
        return Path(log_dir, os.path.expanduser(self.filename or ""))


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The settings of tracer."""

    log_level: Annotated[
        int,
        _about(
            "How much is recorded. 0: the run's header, its outcome and errors. 1: also passes with their "
            "IR, generated code, kernel calls, the inputs and outputs of entry functions, logs and output. "
            "2: also every kernel's tensors, and routine logs if they are on. 3: also the passes of builds "
            "nested in a pass.",
            ge=0,
            le=3,
        ),
    ] = 1
    log_dir: Annotated[str, _about("The folder of the database and of logger files.", "path")] = "log_files"
    build_dir: Annotated[str, _about("The folder of build files.", "path")] = "build_files"
    log_file_stem: Annotated[
        str,
        _about(
            "The database is `<log_dir>/<stem>.db`. With `-`, the run is printed to standard output when it "
            "ends, and no file is kept.",
            "a name without /",
            pattern=r"^[^/\x00]+$",
        ),
    ] = "debug"
    never_capture_stdout: Annotated[
        bool,
        _about(
            "Leave standard output and error alone. Otherwise they are recorded, native `printf` and TVM's "
            "warnings included, and still go where they went."
        ),
    ] = False
    log_level_limit: Annotated[Severity, _about("Log events below this severity are dropped.")] = "debug"
    loggers: Annotated[
        tuple[LoggerSettings, ...],
        _about(
            "A list of `{name, level, filename, format}`: the level and an extra file, inside `log_dir`, for "
            "one logger. The name is `pass`, `codegen`, `runtime`, `routine`, `tvm` or one of your own; the "
            "format is `text`, `json` or `logfmt`."
        ),
    ] = ()
    fixed_state_for_init: Annotated[
        int, _about("The seed for the inputs that tracer makes up for a model.", ge=0, le=_LARGEST)
    ] = 0
    progress: Annotated[bool, _about("Show what a long compile or call is doing, on a terminal.")] = True
    output_debug_files_in_build_directory: Annotated[
        bool,
        _about(
            "When a run ends, write the IR after each pass that changed it, and the generated code, to "
            "`<build_dir>/<stem>-<run>/`."
        ),
    ] = False

    prev_run_prefix: (
        Annotated[
            str,
            _about(
                "The baseline is the newest finished run whose label, or whose database's stem, starts with this. "
                "A run then ends with a verdict against it, and `tracer diff` starts from it.",
                "the start of a name",
            ),
        ]
        | None
    ) = None
    diff_ignore_pattern_pcre: (
        Annotated[str, _about("Matches of this are removed from both sides before comparing.", "pattern")] | None
    ) = None
    diff_atol: Annotated[
        float, _about("The absolute tolerance for tensors, stores and numbers in log lines.", ge=0)
    ] = 0.0
    diff_rtol: Annotated[float, _about("The relative tolerance for the same.", ge=0)] = 0.0
    diff_max_distance_factor: Annotated[
        int,
        _about(
            "The least width of the band in which entries are aligned. A diff says where the band was too narrow.",
            ge=1,
            le=10_000_000,
        ),
    ] = 200
    debug_scope_id_pairs: (
        Annotated[
            str,
            _about(
                "Entries of the earlier and of the later run to treat as the same.",
                "pairs of entry ids such as 12,14;30,41",
                pattern=r"^(\s*\d{1,18}\s*,\s*\d{1,18}\s*(;\s*|$))+$",
            ),
        ]
        | None
    ) = None

    debug_log_from_routines: Annotated[
        bool, _about("Log every store that kernels make. It needs a `log_level` of 2 or more.")
    ] = False
    routine_kernels: (
        Annotated[str, _about("Log only the kernels with a match of this in their name.", "pattern")] | None
    ) = None
    routine_buffers: (
        Annotated[str, _about("Log only the stores to buffers with a match of this in their name.", "pattern")] | None
    ) = None
    routine_log_when: Annotated[
        Literal["always", "nonfinite", "changed", "out_of_bounds"],
        _about(
            "Which stores are logged, as decided inside the kernel: all, those of NaN or inf, those that "
            "change the element, or only accesses outside a buffer's shape."
        ),
    ] = "always"
    routine_max_stores: Annotated[
        int, _about("The stores kept for one run. The rest are counted.", ge=0, le=_LARGEST)
    ] = 10_000_000
    debug_log_to_stream_files: Annotated[
        bool,
        _about("Append routine lines as text to one file for each thread, in `log_dir`, and not to the database."),
    ] = False
    prefer_backend_uniformity: Annotated[
        bool,
        _about(
            "Make routine logs the same for every target, by running each kernel's loops in order on a generic "
            "CPU. Otherwise they follow the target's own rounding and, on CUDA, its threads."
        ),
    ] = False
    cuda_printf_fifo_size: Annotated[
        int,
        _about(
            "The size of a CUDA device's log buffer, for one call. Stores that overflow it are counted.",
            "bytes",
            ge=0,
            le=4 * GiB,
        ),
    ] = 64 * MiB
    ll_ident_style: Annotated[
        Literal["heuristic", "name_only", "name_and_label"],
        _about(
            "Whether a buffer's name is followed by the graph variable that it holds, as in `C(lv3)`, in routine "
            "logs and lists of tensors. `heuristic` adds it where the name stands for several."
        ),
    ] = "heuristic"
    output_prec_in_ll_files: Annotated[bool, _about("Those names carry their type, as in `C<float32>`.")] = False
    print_decimals_precision: Annotated[
        int,
        _about(
            "The decimals shown. Stored values are exact, and a diff shows as many digits as tell two values apart.",
            ge=0,
            le=30,
        ),
    ] = 2
    max_tensor_bytes: Annotated[
        int,
        _about(
            "A tensor is kept whole up to this size; a larger one as a hash, a summary and a fixed sample.",
            "bytes",
            ge=0,
            le=512 * MiB,
        ),
    ] = 16 * MiB
    max_run_tensor_bytes: Annotated[
        int, _about("The same limit for all the tensors of one run together.", "bytes", ge=0, le=_LARGEST)
    ] = GiB
    limit_constant_fill_size: Annotated[
        int,
        _about(
            "Constants of up to this many elements are written out under IR listings; larger ones as type, "
            "shape and content hash.",
            ge=0,
            le=1_000_000,
        ),
    ] = 16

    @property
    def logs_stores(self) -> bool:
        return self.debug_log_from_routines and self.log_level >= 2

    def covering(self, logger: str) -> list[LoggerSettings]:
        """The entries of `loggers` for a name and for its dotted ancestors, nearest first."""
        found = [each for each in self.loggers if f"{logger}.".startswith(f"{each.name}.")]
        return sorted(found, key=lambda each: -len(each.name))

    def least_severity(self, logger: str) -> int:
        """The severity below which a logger's events are dropped."""
        covering = self.covering(logger)
        own = min((SEVERITIES[each.level] for each in covering if each.name == covering[0].name), default=0)
        return max(own, SEVERITIES[self.log_level_limit])

    def keeps(self, logger: str, level: str) -> bool:
        return SEVERITIES[level] >= self.least_severity(logger)


class Declaration(msgspec.Struct, frozen=True):
    """What the schema says about one setting. `annotation` leaves out the None that stands for "not set"."""

    name: str
    annotation: Any
    default: Any

    @property
    def type(self) -> Any:
        return get_args(self.annotation)[0]

    @property
    def meta(self) -> Meta:
        meta: Meta = get_args(self.annotation)[1]
        return meta

    @property
    def unit(self) -> str:
        return str((self.meta.extra or {})["unit"])


DEFAULTS = Settings()
DECLARATIONS = {
    name: Declaration(name, hint if get_origin(hint) is Annotated else get_args(hint)[0], getattr(DEFAULTS, name))
    for name, hint in get_type_hints(Settings, include_extras=True).items()
}
