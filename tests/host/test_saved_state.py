import pytest

from tests.tariffs.lab import site
from wattherd.control import Controller
from wattherd.errors import UserError
from wattherd.store.controller_state import STATE_FILE, ControlState, learnt_meters
from wattherd.store.state_file import StateFile


def test_the_findings_come_from_the_saved_state_and_a_write_in_progress_is_left_alone(tmp_path):
    assert learnt_meters(site(), tmp_path / "none") == ()
    controller = Controller(site())
    StateFile(tmp_path / STATE_FILE, "").save(dict(ControlState(controller=controller.memory())))
    (unfinished := tmp_path / f".{STATE_FILE}.1").touch()
    assert learnt_meters(site(), tmp_path) == controller.meter_findings() != ()
    assert unfinished.exists()


def test_damaged_state_is_named_and_stays_where_it_is(tmp_path):
    (tmp_path / STATE_FILE).write_text("{")
    with pytest.raises(UserError, match=r"memory\.json is damaged"):
        learnt_meters(site(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [STATE_FILE]
