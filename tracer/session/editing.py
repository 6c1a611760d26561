"""`tracer.edit()`: change a run's IR or code in an editor, and run its program again with that."""

import contextlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from tracer.api.runs import Run, reader_of
from tracer.errors import TracerError
from tracer.private_imports import PATH_VARIABLE
from tracer.query.listings import code_listings, code_text, ir_at, listing_text
from tracer.recording.interpreters import dependency_path, python_running
from tracer.recording.launcher import Program
from tracer.recording.opening import OpenRun
from tracer.session.experiments import kept_changes, replacement
from tracer.session.launching import record_program, say
from tracer.session.programs import is_model, program_of
from tracer.settings import process, secrets
from tracer.settings.declarations import DECLARATIONS
from tracer.settings.resolve import Configuration
from tracer.store.files import origins, permissions
from tracer.store.files.output_files import file_name
from tracer.store.format.experiments import CODE, StageCheck
from tracer.store.read.passes import PassNode
from tracer.store.read.reader import RunReader
from tracer.text.words import path_text, printable

_SUFFIXES = {"tvmscript": "py", "llvm": "ll", "c": "c", "cuda": "cu"}
_NOT_INHERITED = ("log_dir", "log_file_stem", "build_dir", "prev_run_prefix", "debug_scope_id_pairs")


def edit(
    run: Run,
    *,
    after: str | int | None = None,
    code: bool = False,
    function: str | None = None,
    editor: Callable[[Path], object] | None = None,
    confirm: Callable[[str], bool] | None = None,
    label: str | None = None,
    db: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Run:
    """Edit the IR after a pass, or the generated code, and return the experiment that runs the program with that.

    `editor` is given the file to change, in place of `$VISUAL` or `$EDITOR`. If the run was not recorded here,
    `confirm` is given what would be run, and must return true.
    """
    if (after is not None) == code:
        raise TracerError("name what to edit: the IR with --after PASS, or the generated code with --code.")
    reader = reader_of(run)
    kept = kept_changes(reader)
    if not code and any(each.target == CODE for each in kept):
        raise TracerError(f"the edited code of run {run.id} would hide a change of its IR. Edit a run without that.")
    node, listings = (None, code_listings(reader, function)) if code else ir_at(reader, after, None, function, False)
    text = code_text(reader, function) if code else listing_text(reader, listings[0], function)
    configuration, inherited = _with_settings_of(reader, process.current().with_arguments(settings))
    folder, words = _command_of(reader)
    if reader.info.facts.get(origins.FACT) != origins.origin_of(reader.path, reader.info.key):
        _ask(reader, folder, words, inherited, confirm)
    database = Path(db).expanduser().absolute() if db else configuration.database_path().absolute()
    edits = Path(configuration.settings.build_dir, "edits").absolute()
    with contextlib.chdir(folder):
        program = _program(reader, words)
        if node:
            _check_stage(reader, node, function, program)
    target = node.reference if node else CODE
    file = _new_file(edits, f"run-{reader.info.id}-{target}", _SUFFIXES.get(listings[0].language, "txt"))
    permissions.write_new(file, text.rstrip("\n") + "\n", reader.path)
    (editor or _open_editor)(file)
    change = replacement(target, os.path.relpath(file) if os.path.samefile(folder, ".") else str(file))
    change = msgspec.structs.replace(change, builds_on_earlier=True)
    is_edited = change.text.split() != text.split()
    say(f"{'the edit is kept in' if is_edited else 'nothing was changed in'} {path_text(file)}")
    with contextlib.chdir(folder):
        opened = OpenRun(configuration, database, label, launched=True, changes=(*kept, change))
        record_program(opened, program, is_brief=True)
    return Run(opened.database, opened.id)


def _with_settings_of(reader: RunReader, current: Configuration) -> tuple[Configuration, dict[str, Any]]:
    """The run's own, so that the two can be compared; but those that are given here come first."""
    names = [name for name in DECLARATIONS if name not in _NOT_INHERITED]
    given = {name for name in names if current.source(name).startswith(("command line", "argument"))}
    own = reader.info.recorded_with()
    differing = (name for name in names if name not in given and getattr(own, name) != getattr(current.settings, name))
    inherited = {name: reader.info.setting(name) for name in differing if secrets.MASK not in str(getattr(own, name))}
    return current.with_arguments(inherited), inherited


def _command_of(reader: RunReader) -> tuple[str, list[str]]:
    info = reader.info
    command, folder = experiment.command if (experiment := info.experiment) else info.command, info.facts.get("folder")
    if not isinstance(folder, str):
        raise TracerError(f"run {info.id} was imported, and has no program to run again.")
    instead = "Save the text with `tracer ir` or `tracer code`, and pass it to `tracer run --replace`."
    if secrets.MASK in command:
        raise TracerError(f"the command of run {info.id} held a secret, which was not kept. {instead}")
    try:
        return folder if os.path.isdir(folder) else os.getcwd(), shlex.split(command)
    except ValueError:
        raise TracerError(f"the command of run {info.id} cannot be read. {instead}") from None


def _ask(
    reader: RunReader, folder: str, words: list[str], settings: dict[str, Any], confirm: Callable[[str], bool] | None
) -> None:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    python = ["--python", str(path)] if (path := reader.info.facts.get("interpreter")) else []
    changes = " ".join(map(str, kept_changes(reader)))
    command = " ".join(filter(None, [shlex.join(["tracer", "run", *python, *flags]), changes, shlex.join(words)]))
    question = (
        f"run {reader.info.id} was not recorded here. Editing it runs its IR as Python, and then this command:\n"
        f"  {printable(f'cd {shlex.quote(folder)} && {command}')}"
    )
    if not (confirm and confirm(question)):
        raise TracerError(f"nothing was run. Agree to run the command of run {reader.info.id} only if you trust it.")


def _program(reader: RunReader, words: list[str]) -> Program:
    python = reader.info.facts.get("interpreter")
    if not (words and is_model(words[0])):
        return program_of(tuple(words), python=python)
    options = list(zip(words[1::2], words[2::2], strict=False))
    shapes, inputs = ([value for flag, value in options if flag == wanted] for wanted in ("--shape", "--input"))
    return program_of((words[0],), shapes, inputs, python)


def _check_stage(reader: RunReader, node: PassNode, function: str | None, program: Program) -> None:
    """In a process with the program's TVM, whose parser may also crash."""
    with tempfile.NamedTemporaryFile(prefix="tracer-") as answer:
        library = "tilelang" if "tilelang" in reader.info.facts else "tvm"
        arguments = [library, str(reader.path), str(reader.info.id), str(node.row.id), function or "", answer.name]
        command = [*python_running("tracer.probes.experiments.stages_start", program.python), *arguments]
        environment = os.environ | ({PATH_VARIABLE: dependency_path()} if program.python else {})
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            return say(f"could not check that TVM parses this IR: {done.stderr.strip().rpartition(chr(10))[2]}")
        check = msgspec.json.decode(answer.read(), type=StageCheck)
    if check.obstacle:
        advice = f"The nearest pass after which it can is {check.nearest}." if check.nearest else "Try --code."
        raise TracerError(f"TVM cannot parse the IR after {node.reference} ({check.obstacle}). {advice}")
    return None


def _new_file(folder: Path, stem: str, suffix: str) -> Path:
    """An earlier edit is never overwritten."""
    folder.mkdir(parents=True, exist_ok=True)
    number = 1
    while (path := folder / f"{file_name(stem)}{f'-{number}' if number > 1 else ''}.{suffix}").exists():
        number += 1
    return path


def _open_editor(file: Path) -> None:
    try:
        click.edit(filename=str(file))
    except click.ClickException as error:
        raise TracerError(
            f"{error.message}. Nothing was run; the text is in {path_text(file)}. Check $EDITOR."
        ) from None
