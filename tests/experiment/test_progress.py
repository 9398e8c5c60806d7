import pytest

from servemark.experiment.progress import Forecast


def test_each_kind_of_step_learns_its_own_pace():
    forecast = Forecast({"load": 100, "capacity": 100})
    assert forecast.left_s() == 200
    forecast.learn("load", 20, 100)
    assert forecast.left_s() == pytest.approx(5 * 180, rel=0.05), "the other kind goes alike"
    forecast.learn("capacity", 50, 25)
    assert forecast.left_s() == pytest.approx(5 * 80 + 25, rel=0.05)
    forecast.learn("load", 80, None)
    assert forecast.left_s() == pytest.approx(25, rel=0.05)
