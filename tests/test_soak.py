from harness import ROOT


def test_a_short_soak_loses_and_damages_nothing(project):
    done = project.python(ROOT / "benchmarks/soak.py", "--kills=8")
    assert done.returncode == 0, done.stdout + done.stderr
    _, kills, acknowledged, _, *faults = (cell.strip() for cell in done.stdout.splitlines()[-1].strip("|").split("|"))
    assert (kills, faults) == ("8", ["0", "0", "0"]) and acknowledged != "0"
