import random

import pytest

from tracer.compare import sequences
from tracer.compare.noise import without_noise
from tracer.compare.sequences import blocks


def longest_common(a, b):
    row = [0] * (len(b) + 1)
    for item in a:
        above = row[:]
        for at, other in enumerate(b):
            row[at + 1] = above[at] + 1 if item == other else max(above[at + 1], row[at])
    return row[-1]


@pytest.mark.parametrize("most_cells", [sequences._MOST_CELLS, 20])
def test_blocks_cover_both_sides_and_agree_where_they_say_so(monkeypatch, most_cells):
    monkeypatch.setattr(sequences, "_MOST_CELLS", most_cells)
    monkeypatch.setattr(sequences, "_STRETCH", 4)
    generator = random.Random(0)
    for _ in range(500):
        a, b = (generator.choices(range(generator.choice([3, 30])), k=generator.randrange(25)) for _ in "ab")
        found = blocks(a, b)
        assert [at for block in found for at in block.a] == list(range(len(a)))
        assert [at for block in found for at in block.b] == list(range(len(b)))
        assert all([a[at] for at in block.a] == [b[at] for at in block.b] for block in found if block.same)
        assert all(block.same for block in blocks(a, a))
        if most_cells > 20:
            assert sum(len(block.a) for block in found if block.same) == longest_common(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("[12:00:01] start", "[13:59:02] start"),
        ("at 2025-01-02T03:04:05.678Z", "at 2026-11-12T13:14:15.001Z"),
        ("compiled in 1.25 s", "compiled in 980ms"),
        ("elapsed: 0.0123", "elapsed: 1.5e-05"),
        ("<Foo object at 0x7f3a2c1d0e50>", "<Foo object at 0x2c1d0e50>"),
        ("data=0x55d0c8a01234", "data=0x7f12c8a01230"),
        ("wrote /tmp/tmpab12cd_4/lib.so", "wrote /tmp/tmp99zz88yy/lib.so"),
    ],
)
def test_chance_is_masked(a, b):
    assert without_noise(a) == without_noise(b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("loss 0.25", "loss 0.26"),
        ("3 steps", "4 steps"),
        ("/tmp/model_resnet18.onnx", "/tmp/model_resnet50.onnx"),
        ("mean lifetime=3.2", "mean lifetime=9.9"),
        ("count of 1s: 5", "count of 0s: 5"),
        ("checksum 0xdeadbeef1234", "checksum 0xdeadbeef9999"),
        ("time step 3", "time step 4"),
        ("bits 0x3f800000", "bits 0x3f800001"),
        ("hash 0x0123456789abcdef", "hash 0x0123456789abcdee"),
        ("/tmp/tmpab12cd_4/a.so", "/tmp/tmpab12cd_4/b.so"),
        ("x[10:20:30]", "x[10:20:40]"),
    ],
)
def test_results_are_not_masked(a, b):
    assert without_noise(a) != without_noise(b)
