"""The forecast of how long some work will take."""

import pytest

from mmfewshot_ext import forecast


@pytest.mark.parametrize(
    ("steps", "expected"),
    [(4, None), (10, "28 s"), (303, "20 min"), (9003, "10.0 h")],
)
def test_long_work_is_forecast_once_from_the_steps_that_took_time(steps, expected, monkeypatch):
    clock = iter(range(0, 10**6, 4))
    monkeypatch.setattr(forecast, "monotonic", lambda: next(clock))
    work = forecast.Forecast(steps + 100)
    for _ in range(100):
        work.skip()
    assert [work.step() for _ in range(4)] == [None, None, expected, None]
