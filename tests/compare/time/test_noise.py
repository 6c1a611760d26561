import random

import pytest

from tracer.compare.time.noise import measure


def times(chance, seconds, count, busy):
    """A slow first call, a little jitter, and with the chance `busy` a wait of up to five times the call."""
    waits = [chance.uniform(0, 5) * (chance.random() < busy) for _ in range(count)]
    return [seconds * (chance.uniform(1, 1.08) + wait + 10 * (at == 0)) for at, wait in enumerate(waits)]


def test_equal_work_is_no_change_however_busy_either_run_is():
    chance = random.Random(0)
    pairs = [
        measure(*(times(chance, 1e-3, chance.randint(10, 60), chance.uniform(0, 0.6)) for _ in "ab"))
        for _ in range(2000)
    ]
    assert not any(each.is_change() for each in pairs)


@pytest.mark.parametrize("ratio", [1.5, 4, 1 / 1.5])
def test_a_change_is_found_or_else_not_ruled_out(ratio):
    chance, found = random.Random(1), 0
    for _ in range(500):
        result = measure(times(chance, 1e-3, 20, 0.1), times(chance, 1e-3 * ratio, 20, 0.1))
        found += result.is_change()
        assert result.is_change() or not result.is_precise or 1 / 1.5 < result.ratio < 1.5
        assert result.b / result.a == pytest.approx(ratio, rel=0.1)
    assert found >= 490


def test_two_measurements_decide_nothing():
    result = measure([1.0, 1.0], [9.0, 9.0])
    assert not result.is_change() and not result.is_precise


def test_calls_that_grow_steadily_are_not_noise():
    growing = [1 + step / 10 for step in range(100)]
    assert measure(growing, growing).is_precise and measure(growing, [2 * each for each in growing]).is_change()
