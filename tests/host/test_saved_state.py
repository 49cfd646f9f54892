import pytest

from tests.tariffs.lab import site
from wattherd.control import Controller
from wattherd.errors import UserError
from wattherd.model.overrides import Override
from wattherd.server.overrides import SavedOverrides
from wattherd.store.state_file import STATE_FILE, ControlState, StateFile, learnt_meters, write_state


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


@pytest.mark.parametrize(
    ("stored", "loaded"),
    [
        ({"running": ["pc1"], "added_later": 1}, ControlState(running=["pc1"])),
        (
            {"overrides": [{"kind": "hold", "who": "ada", "end": 9, "nodes": ["pc1"], "added_later": 1}]},
            SavedOverrides(overrides=[Override("hold", "ada", 9, nodes=("pc1",))._asdict()]),
        ),
    ],
)
def test_saved_state_loads_with_a_field_added_or_missing(tmp_path, stored, loaded):
    write_state(tmp_path / "state.json", stored)
    file = StateFile(tmp_path / "state.json", "it")
    assert (file.load_model(type(loaded)), file.alarms()) == (loaded, [])


@pytest.mark.parametrize("stored", [[1], {"overrides": 1}, {"overrides": [1]}, {"overrides": [{"kind": "pause"}]}])
def test_saved_state_that_fits_no_model_is_set_aside_with_an_alarm(tmp_path, stored):
    write_state(tmp_path / "state.json", stored)
    file = StateFile(tmp_path / "state.json", "it")
    assert file.load_model(SavedOverrides) == SavedOverrides()
    assert [alarm.key for alarm in file.alarms()] == ["damaged:state.json"]
    assert len(list(tmp_path.glob("state.json.damaged-*"))) == 1
