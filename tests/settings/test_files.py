import random

import jsonschema
import pytest
from harness import ROOT

import tracer
from tracer.settings import reference
from tracer.settings.declarations import DECLARATIONS
from tracer.settings.resolve import resolve
from tracer.settings.schema import DEFAULTS

FILES = {
    "tracer_config": "# é\nLog-Level = 2\n\ntracer_routine_kernels=a|b#c=\\d\"'\n",
    "tracer.toml": "# é\nLog-Level = 2\n\ntracer_routine_kernels = '''a|b#c=\\d\"''''\n",
    "tracer.json": '{\n"Log-Level": 2,\n\n"tracer_routine_kernels": "a|b#c=\\\\d\\"\'"}\n',
    "pyproject.toml": (
        "[tool.tracer]\nLog-Level = 2\n\ntracer_routine_kernels = '''a|b#c=\\d\"''''\n[tool.x]\nlog_level = 0\n"
    ),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_files_as_editors_save_them(project, name, encoding, line_end):
    path = project.folder / name
    path.write_bytes(FILES[name].replace("\n", line_end).encode(encoding))
    found = resolve()
    assert (found.settings.log_level, found.settings.routine_kernels) == (2, "a|b#c=\\d\"'")
    assert (found.source("log_level"), found.source("routine_kernels")) == (f"file {path}:2", f"file {path}:4")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("tracer_config", "log_level=1\n\nLOG-LEVEL=2", "line 1 and line 3"),
        ("tracer.toml", "log_level = 1\n\nlog_level = 2", "line 1 and line 3"),
        ("tracer.json", '{"log_level": 1,\n\n"log_level": 2}', "line 1 and line 3"),
        ("pyproject.toml", "[tool.tracer]\nlog_level = 1\nlog-level = 2", "line 2 and line 3"),
        ("tracer_config", "\nlog_levl=1", "tracer_config:2: unknown setting 'log_levl'. Did you mean log_level?"),
        ("tracer.toml", "\nlog_level = 9", "tracer.toml:2: log_level cannot be 9"),
        ("tracer.json", '{"loggers": [{"name": "x"}],\n"progress": 7}', "tracer.json:2: progress cannot be 7"),
        ("tracer_config", "log_level 2", "tracer_config:1: expected name=value"),
        ("tracer_config", "log_level=2  # more", "quotes and # count as part of the value"),
        ("tracer.toml", "log_level = ", "not valid TOML"),
        ("tracer.toml", "progress = false\n[tracer]\nlog_level = 2", "progress is outside [tracer]"),
        ("tracer.json", '{"log_level": 2,}', "line 1 column"),
        ("tracer.json", "[]", "expected an object"),
        ("tracer.json", "[" * 100_000, "nested too deeply"),
        ("tracer_config", "#" * (2**20 + 1), "at most 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_names_the_cause_and_the_line(project, name, text, words):
    (project.folder / name).write_text(text)
    with pytest.raises(tracer.TracerError) as raised:
        resolve()
    assert words in str(raised.value)


def test_a_legacy_encoding_is_named(project):
    (project.folder / "tracer_config").write_bytes("log_level=2\nlog_dir=é".encode("cp1252"))
    assert "tracer_config:2: this is not UTF-8" in project.refusal("config")


def test_loggers_as_toml_tables(project):
    project.write(
        "pyproject.toml", '[[tool.tracer.loggers]]\nname = "a"\n[[tool.tracer.loggers]]\nname = "b"\nlevel = "WARN"'
    )
    assert [(each.name, each.level) for each in resolve().settings.loggers] == [("a", "debug"), ("b", "warning")]


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_loads_or_gets_a_message(project, name):
    generator, outcomes = random.Random(name), set()
    for _ in range(300):
        data = bytearray(FILES[name].encode())
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(data))
            data[at : at + generator.randint(0, 3)] = generator.choices(
                b"[]{}\"'=.,\n\0\xff\\ a1", k=generator.randint(0, 2)
            )
        (project.folder / name).write_bytes(data)
        try:
            resolve()
            outcomes.add("loaded")
        except tracer.TracerError:
            outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}


def test_the_template_loads_back_to_the_defaults(project):
    template = project.tracer("config", "--template").stdout
    project.write("tracer_config", template)
    assert resolve().settings == DEFAULTS
    lines = [line[1:] for line in template.splitlines() if line.startswith("#") and not line.startswith("# ")]
    assert [line.partition("=")[0] for line in lines] == list(DECLARATIONS)
    project.write("tracer_config", "\n".join(line for line in lines if "_dir=" not in line))
    assert resolve().settings == DEFAULTS


def test_the_schema_checks_files(project):
    validator = jsonschema.Draft202012Validator(project.json("config", "--schema"))
    validator.check_schema(validator.schema)
    assert validator.is_valid({name: entry["value"] for name, entry in project.json("config").items()})
    assert validator.is_valid({"max_tensor_bytes": "4MiB", "loggers": [{"name": "pass"}]})
    for wrong in [{"log_level": 4}, {"log_levl": 1}, {"loggers": [{"level": "info"}]}]:
        assert not validator.is_valid(wrong)


def test_the_reference_page_is_current():
    assert (ROOT / "docs/settings.md").read_text().endswith(reference.markdown()), "run `make docs`"
