"""Every setting, declared once. Flags, variables, `tracer config` and the reference derive from this."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

Severity = Literal["debug", "info", "warning", "error", "critical"]
BackendName = Literal["llvm", "sync_cc", "multicore_cc", "cuda", "interpret"]
SEVERITIES: dict[str, int] = {name: 10 * rank for rank, name in enumerate(get_args(Severity), 1)}

KiB, MiB, GiB = 2**10, 2**20, 2**30
_LARGEST = 2**62


def _about(description: str, unit: str = "", **limits: Any) -> Meta:
    """`unit` says how text is read: as `bytes`, a `path`, `paths`, a `pattern`, a `command` or a `target`.

    A unit of time, such as `ms`, is that of a plain number. Any other unit only describes the value to people.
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
            "How much is recorded. 0: the run's command, settings, outcome and errors. 1: also passes with their "
            "IR, generated code, kernel calls, the inputs and outputs of entry functions, logs and output. 2: also "
            "every kernel's tensors, and routine logs if they are on. 3: also the passes of builds nested in a "
            "pass.",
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
            "Do not record standard output and error. By default they are recorded, including native `printf` and "
            "TVM's warnings, and still reach their destination."
        ),
    ] = False
    log_level_limit: Annotated[Severity, _about("Log events below this severity are dropped.")] = "debug"
    loggers: Annotated[
        tuple[LoggerSettings, ...],
        _about(
            "A list of `{name, level, filename, format}`. Each item sets one logger's level, and can copy its "
            "events to a file in `log_dir`. The name is `pass`, `codegen`, `runtime`, `routine`, `tvm` or one of "
            "your own; the format is `text`, `json` or `logfmt`."
        ),
    ] = ()
    fixed_state_for_init: Annotated[
        int, _about("The seed for the inputs that tracer generates for a model or a kernel.", ge=0, le=_LARGEST)
    ] = 0
    headless: Annotated[bool, _about("`tracer view` opens no browser.")] = False
    progress: Annotated[bool, _about("Show what a long compile or call is doing, on a terminal.")] = True
    output_debug_files_in_build_directory: Annotated[
        bool,
        _about(
            "Give each build a folder in `build_dir`. It holds the IR after each pass that changed it, loop "
            "listings, generated code and assembly, and from `log_level` 2 a library for gdb. When a run ends, all "
            "its IR and code also go to `<build_dir>/<stem>-<run>/`."
        ),
    ] = False

    snapshot_every_sec: (
        Annotated[float, _about("While a run is live, write a snapshot this often.", "s", ge=0.05, le=10**9)] | None
    ) = None
    keep_runs: Annotated[int, _about("Keep only this many of the newest runs.", ge=1, le=_LARGEST)] | None = None
    keep_days: (
        Annotated[float, _about("Keep only the runs that are younger than this.", "d", ge=0, le=10**6)] | None
    ) = None
    keep_snapshots: Annotated[int, _about("Keep only this many of the newest snapshots.", ge=1, le=_LARGEST)] | None = (
        None
    )
    max_db_size: (
        Annotated[int, _about("Remove the oldest runs until the database fits this.", "bytes", ge=0, le=_LARGEST)]
        | None
    ) = None
    clean_up_log_files_on_startup: Annotated[
        bool, _about("When a recording starts, remove the automatic reports of finished runs.")
    ] = True
    clean_up_build_files_on_startup: Annotated[
        bool, _about("When a recording starts, remove the files of finished builds. The cache and reproducers stay.")
    ] = True
    watch_paths: Annotated[
        tuple[str, ...], _about("What `tracer watch` watches, in place of the program's own files.", "paths")
    ] = ()
    watch_debounce_ms: Annotated[
        float, _about("How long `tracer watch` waits after the last change to a file.", "ms", ge=0, le=10**7)
    ] = 200.0

    prev_run_prefix: (
        Annotated[
            str,
            _about(
                "Compare each run with a baseline: the newest finished run whose label, or whose database's name, "
                "starts with this. The run ends with a verdict, and `tracer diff` uses the baseline too.",
                "the start of a name",
            ),
        ]
        | None
    ) = None
    diff_ignore_pattern_pcre: (
        Annotated[str, _about("Matches of this are removed from both sides before comparing.", "pattern")] | None
    ) = None
    diff_mask: Annotated[
        bool, _about("A diff ignores times, progress rates, addresses and temporary paths in lines.")
    ] = True
    diff_atol: Annotated[
        float, _about("The absolute tolerance for tensors, stores and numbers in log lines.", ge=0)
    ] = 0.0
    diff_rtol: Annotated[
        float, _about("The relative tolerance for tensors, stores and numbers in log lines.", ge=0)
    ] = 0.0
    diff_max_distance_factor: Annotated[
        int,
        _about(
            "How many entries ahead a diff first looks for a match in long lists. It says if it had to give up.",
            ge=1,
            le=10_000_000,
        ),
    ] = 200
    debug_scope_id_pairs: (
        Annotated[
            str,
            _about(
                "Which entries of the earlier and the later run a diff should pair.",
                "pairs of entry ids such as 12,14;30,41",
                pattern=r"^(\s*\d{1,18}\s*,\s*\d{1,18}\s*(;\s*|$))+$",
            ),
        ]
        | None
    ) = None

    debug_highlights: (
        Annotated[
            str, _about("Mark entries with these literal terms, and their ancestors.", "terms with a bar between them")
        ]
        | None
    ) = None
    debug_highlight_pcre: (
        Annotated[str, _about("Mark entries that match this, and their ancestors.", "pattern")] | None
    ) = None
    debug_log_prune_upto: (
        Annotated[
            int,
            _about(
                "Hide each scope at this depth or less that holds no highlight and no difference.", ge=0, le=_LARGEST
            ),
        ]
        | None
    ) = None
    debug_log_truncate_children: (
        Annotated[int, _about("Show only the last children of each entry, up to this many.", ge=0, le=_LARGEST)] | None
    ) = None
    debug_backend: Annotated[
        Literal["db", "text", "html", "markdown", "flushing"],
        _about(
            "The report to write beside the database when a run ends, and at each snapshot. `db` writes none. "
            "`flushing` writes text, line by line as it happens."
        ),
    ] = "db"
    log_main_domain_to_stdout: Annotated[bool, _about("Also print the main thread's entries as they happen.")] = False
    time_tagged: Annotated[
        Literal["elapsed", "clock", "not_tagged"], _about("How the time of each entry is shown.")
    ] = "elapsed"
    elapsed_times: Annotated[
        Literal["not_reported", "seconds", "milliseconds", "microseconds", "nanoseconds"],
        _about("The unit in which each scope's duration is shown."),
    ] = "not_reported"
    location_format: Annotated[
        Literal["no_location", "file_only", "beg_line", "beg_pos", "range_line", "range_pos"],
        _about("How much of an entry's source location is shown."),
    ] = "beg_pos"
    hyperlink_prefix: Annotated[
        str, _about("The text before a source file's path in a link.", "text such as vscode://file/home/me/")
    ] = "./"
    logs_print_scope_ids: Annotated[bool, _about("Show the id of each scope.")] = False
    logs_verbose_scope_ids: Annotated[bool, _about("Show the id of every entry.")] = False
    toc_entry_minimal_depth: (
        Annotated[int, _about("The table of contents lists only scopes of greater height.", ge=0, le=_LARGEST)] | None
    ) = None
    toc_entry_minimal_size: (
        Annotated[int, _about("The table of contents lists only scopes with more entries.", ge=0, le=_LARGEST)] | None
    ) = None
    toc_entry_minimal_span: (
        Annotated[float, _about("The table of contents lists only scopes that last longer.", "ns", ge=0)] | None
    ) = None

    debug_log_from_routines: Annotated[
        bool, _about("Log every store that kernels make. It needs a `log_level` of 2 or more.")
    ] = False
    routine_kernels: (
        Annotated[str, _about("Log only the kernels whose name has a match of this.", "pattern")] | None
    ) = None
    routine_buffers: (
        Annotated[str, _about("Log only the stores to buffers whose name has a match of this.", "pattern")] | None
    ) = None
    routine_log_when: Annotated[
        Literal["always", "nonfinite", "changed", "out_of_bounds"],
        _about(
            "Which stores are logged: all, those of NaN or inf, those that change the element, or only accesses "
            "outside a buffer's shape. The test runs inside the instrumented kernel."
        ),
    ] = "always"
    routine_max_stores: Annotated[
        int, _about("How many stores one run keeps. The rest are only counted.", ge=0, le=_LARGEST)
    ] = 10_000_000
    debug_log_to_stream_files: Annotated[
        bool,
        _about("Write logged stores as text to one file for each thread, in `log_dir`, and not to the database."),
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
            "The size of the store buffer on a CUDA device, for one call. Stores that do not fit are only counted.",
            "bytes",
            ge=0,
            le=4 * GiB,
        ),
    ] = 64 * MiB
    ll_ident_style: Annotated[
        Literal["heuristic", "name_only", "name_and_label"],
        _about(
            "Whether routine logs and lists of tensors follow a buffer's name with the graph variable that it "
            "holds, as in `C(lv3)`. `heuristic` does so only if the name alone is ambiguous."
        ),
    ] = "heuristic"
    output_prec_in_ll_files: Annotated[bool, _about("Show each buffer's name with its type, as in `C<float32>`.")] = (
        False
    )
    print_decimals_precision: Annotated[
        int,
        _about(
            "How many decimals are shown. Stored values are exact, and a diff shows enough digits to tell two "
            "values apart.",
            ge=0,
            le=30,
        ),
    ] = 2
    max_tensor_bytes: Annotated[
        int,
        _about(
            "Keep a tensor whole up to this size. Of a larger one, keep a hash, a summary and a fixed sample.",
            "bytes",
            ge=0,
            le=512 * MiB,
        ),
    ] = 16 * MiB
    max_run_tensor_bytes: Annotated[
        int, _about("Keep tensors whole until those of one run add up to this size.", "bytes", ge=0, le=_LARGEST)
    ] = GiB
    record_in_full: (
        Annotated[
            str,
            _about(
                "Keep the tensors of these calls whatever is left of `max_run_tensor_bytes`, and copy them from a "
                "device. Each process counts its calls of a function from 1.",
                "calls such as decode:500 or prefill:1,decode:10-12",
                pattern=r"^([^,]+:[1-9]\d{0,17}(-[1-9]\d{0,17})?(,|$))+$",
            ),
        ]
        | None
    ) = None
    max_history_constant_bytes: Annotated[
        int,
        _about(
            "Keep the IR behind an exported library for blame, while the program's constants add up to no more than "
            "this. 0 keeps none.",
            "bytes",
            ge=0,
            le=_LARGEST,
        ),
    ] = 16 * MiB
    limit_constant_fill_size: Annotated[
        int,
        _about(
            "Constants of up to this many elements are written out under IR listings; larger ones as type, "
            "shape and content hash.",
            ge=0,
            le=1_000_000,
        ),
    ] = 16

    backend: Annotated[
        BackendName,
        _about(
            "What runs a routine: LLVM's code, C on one thread or on several, CUDA, or NumPy with no code generator."
        ),
    ] = "llvm"
    target: (
        Annotated[
            str,
            _about(
                "A complete TVM target. The default is this machine's CPU or GPU, or a generic CPU for `remote`.",
                "target",
            ),
        ]
        | None
    ) = None
    device: Annotated[int, _about("The number of the device.", ge=0, le=1023)] = 0
    remote: (
        Annotated[
            str,
            _about(
                "A TVM RPC server that runs the routine. Calls and outputs are recorded on this machine.",
                "an address such as localhost:9090",
                pattern=r"^[^\s/]+:\d{1,5}$",
            ),
        ]
        | None
    ) = None
    number_of_threads: (
        Annotated[int, _about("How many threads run parallel loops. The default is one for each core.", ge=1, le=1024)]
        | None
    ) = None
    opt_level: Annotated[int, _about("Passes of a higher level are skipped, as in TVM's pass context.", ge=0, le=4)] = 3
    disabled_passes: Annotated[tuple[str, ...], _about("Passes to skip.", "names with commas between them")] = ()
    pass_limit: (
        Annotated[int, _about("Skip every optional pass after this many, for bisecting by hand.", ge=0, le=_LARGEST)]
        | None
    ) = None
    use_vectorized_exec: Annotated[bool, _about("Fuse operators, then vectorise and parallelise their loops.")] = True
    matmul_tile: Annotated[bool, _about("Tile matrix multiplications and convolutions.")] = True
    matmul_fixed_tile_sizes: Annotated[
        tuple[Annotated[int, Meta(ge=1, le=4096)], ...],
        _about(
            "The rows, columns and depth of a tile. tracer chooses any that you leave out.",
            "up to three sizes from 1 to 4,096, such as 4,16,256",
            max_length=3,
        ),
    ] = ()
    matmul_vec_size_bits: (
        Annotated[
            int, _about("The width of a tile's vectors, or 0 for none. The default is the target's.", ge=0, le=4096)
        ]
        | None
    ) = None
    matmul_unroll_factor: Annotated[int, _about("How many steps of a tile's sum are unrolled.", ge=1, le=64)] = 1
    matmul_invert_loops: Annotated[bool, _about("Go through the tiles row by row, and not column by column.")] = False
    virtualize_max_visits: Annotated[
        int,
        _about(
            "Inline an intermediate buffer only if each element is read at most this often. 0 turns all inlining off.",
            ge=0,
            le=_LARGEST,
        ),
    ] = 1
    virtualize_max_tracing_dim: Annotated[
        int,
        _about("Count reads for `virtualize_max_visits` over at most this many steps of each loop.", ge=1, le=_LARGEST),
    ] = 5
    inline_scalar_constexprs: Annotated[
        bool, _about("Inline a buffer that holds one constant, however often it is read.")
    ] = True
    inline_simple_computations: Annotated[
        bool, _about("Inline a plain copy or an index expression, however often it is read.")
    ] = True
    inline_complex_computations: Annotated[bool, _about("A reduction may be computed inside its consumer.")] = False
    stack_threshold_in_bytes: Annotated[
        int,
        _about(
            "On a CPU, a kernel's buffers above this size are not put on the stack. 0 or less means no limit.",
            "bytes",
            ge=-_LARGEST,
            le=_LARGEST,
        ),
    ] = 16 * KiB
    big_models: Annotated[
        bool, _about("Use 64-bit index arithmetic. Otherwise a tensor of 2**31 elements or more is refused.")
    ] = False
    default_prec: Annotated[
        Literal["single", "half", "bfloat16", "double"],
        _about(
            "The type of tensors that are declared without one. `half` also runs a float32 graph in mixed precision."
        ),
    ] = "single"
    check_half_prec_constants_cutoff: Annotated[
        float, _about("A float16 constant of greater magnitude gets a warning.", ge=0)
    ] = 16384.0
    allow_tf32: Annotated[
        bool, _about("Round the float32 inputs of matrix multiplications to TF32, on any back end.")
    ] = False
    randomness_lib: Annotated[
        Literal["stdlib", "for_tests"],
        _about("The generator of a model's inputs: NumPy's, or a 32-bit one whose numbers never change."),
    ] = "stdlib"
    automatic_host_transfers: Annotated[
        bool,
        _about(
            "Copy NumPy arrays to the device and back automatically. If false, use `routine.to_device` and "
            "`routine.to_host`."
        ),
    ] = True
    minimize_copies: Annotated[
        bool, _about("An input that is on the device already, and unchanged, is not copied again.")
    ] = True
    enable_device_only: Annotated[
        bool, _about("If false, `routine.intermediates` holds every intermediate tensor after a call.")
    ] = True
    check_args: Annotated[
        bool, _about("Check the shapes, types and layout of the arguments at each call. If false, only TVM checks.")
    ] = True
    max_shape_error_origins: Annotated[
        int, _about("A shape error names up to this many sources of the expected sizes.", ge=0, le=_LARGEST)
    ] = 20
    cc_backend_compiler_command: Annotated[
        str, _about("The C compiler. It also links the libraries of the other back ends.", "command")
    ] = "cc"
    cc_backend_optimization_level: Annotated[
        int, _about("The optimisation level of the C compiler and of LLVM.", ge=0, le=3)
    ] = 3
    cc_backend_arch_flags: Annotated[
        str, _about("The C compiler's flags for the CPU. An empty value on the command line means none.", "command")
    ] = "-march=native"
    cc_backend_fast_math: Annotated[
        bool, _about("Let the C compiler and LLVM reorder sums, and assume that there is no NaN or inf.")
    ] = False
    cc_backend_post_compile_timeout: Annotated[
        float, _about("The seconds to wait for the library to appear once the compiler has ended.", ge=0, le=3600)
    ] = 10.0
    cc_backend_linker_args: Annotated[str, _about("Further arguments for linking.", "command")] | None = None
    cuda_compiler: Annotated[Literal["nvcc", "nvrtc"], _about("The CUDA compiler.")] = "nvcc"
    cuda_arch: (
        Annotated[
            str,
            _about(
                "The GPU to compile for. The default is the device's, or `sm_80` if there is none.",
                "a name such as sm_90",
                pattern=r"^sm_\d{2,3}[a-z]?$",
            ),
        ]
        | None
    ) = None
    cuda_compiler_args: Annotated[str, _about("Further arguments for the CUDA compiler.", "command")] | None = None
    use_cache: Annotated[bool, _about("Reuse a build whose source, settings and versions match.")] = False
    cache: Annotated[
        Literal["hash", "name", "unique", "single"],
        _about(
            "How many folders `<build_dir>/cache/` has: one for each distinct build (`hash`), for each source's "
            "name (`name`), for each process (`unique`), or one in all (`single`). A folder keeps only its latest "
            "build."
        ),
    ] = "hash"
    output_dlls_in_build_directory: Annotated[bool, _about("Keep each build's shared library in its folder.")] = False

    explain: Annotated[
        tuple[str, ...],
        _about(
            "Print the IR after these stages or passes: `parsing`, `legalize`, `fusion`, `schedule`, `kernels`, "
            "`lowered`, `codegen`, `all`, or a pass's name.",
            "names with commas between them",
        ),
    ] = ()
    show_compilation_phases: Annotated[bool, _about("Print each stage of a build, with its time.")] = False
    show_device_info: Annotated[bool, _about("Print each build's target and device.")] = False
    trace_calls: Annotated[bool, _about("Print the entry to and the exit from each function and kernel.")] = False
    trace_enqueues: Annotated[bool, _about("Print each launch of a kernel, with its device and arguments.")] = False
    trace_copies: Annotated[bool, _about("Print each copy to and from a device.")] = False
    trace_skipped_copies: Annotated[bool, _about("Print each copy that was avoided.")] = False
    show_why: Annotated[bool, _about("Print the reason for each copy, made or avoided.")] = False
    show_state: Annotated[
        bool, _about("Print each change in where a buffer's values are: on the host, on the device, or on both.")
    ] = False
    enable_statistics: Annotated[bool, _about("At the end, print the slowest passes and kernels.")] = False
    enable_profiling: Annotated[
        bool, _about("Repeat each call of a routine, and print the median time and its spread.")
    ] = False
    treps: Annotated[int, _about("How often a profile repeats a call.", ge=1, le=1000000000)] = 100
    report_each_invocation: Annotated[
        bool, _about("Print a profile after each call. If false, print one for each routine, at the end.")
    ] = True
    verify_each_pass: Annotated[
        bool, _about("Check that the IR is well formed after each pass, and name the first that fails.")
    ] = False
    check_serialization: Annotated[
        bool, _about("Check that the IR can be saved and loaded after each pass, and name the first that fails.")
    ] = False
    syncdebug: Annotated[
        bool, _about("Wait for the device after each kernel, so that an error is raised at the kernel that caused it.")
    ] = False

    @property
    def logs_stores(self) -> bool:
        return self.debug_log_from_routines and self.log_level >= 2

    @property
    def watches_passes(self) -> bool:
        """Whether something is asked for that only a build that really runs can give."""
        return bool(
            self.explain
            or self.verify_each_pass
            or self.check_serialization
            or self.show_compilation_phases
            or self.output_debug_files_in_build_directory
        )

    @property
    def shows_copies(self) -> bool:
        return self.trace_copies or (self.show_why and not self.trace_skipped_copies)

    @property
    def traces(self) -> bool:
        return (
            self.watches_passes
            or self.show_device_info
            or self.trace_calls
            or self.trace_enqueues
            or self.trace_copies
            or self.trace_skipped_copies
            or self.show_why
            or self.show_state
            or self.enable_statistics
            or self.syncdebug
        )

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
        return SEVERITIES.get(level, SEVERITIES["critical"]) >= self.least_severity(logger)  # A damaged one is kept.


DEFAULTS = Settings()
