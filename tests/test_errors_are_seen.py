"""No error is swallowed in a future or a thread."""

import ast
import threading

from tests.helpers import ROOT, until
from tests.host.rig import METER_URL, SITE
from wattherd.common.logs import logged
from wattherd.nodes.local import LocalSwitch
from wattherd.site import parse_site
from wattherd_scheduler.transport import bundle


def test_a_future_that_nobody_keeps_logs_its_error():
    dropped = []
    for path in [*ROOT.glob("host/**/*.py"), *ROOT.glob("scheduler/**/*.py")]:
        text = path.read_text()
        for node in ast.walk(ast.parse(text)) if "PoolExecutor" in text else ():
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                call = node.value
                is_dropped = getattr(call.func, "attr", "") in ("submit", "map")
                if is_dropped and ast.unparse(call.args[0]) != "call_guarded":
                    dropped.append(f"{path}:{node.lineno}")
    assert not dropped, "ask the future for its result, or submit call_guarded with the function"


def test_a_thread_that_dies_is_in_the_hosts_log(capfd):
    with logged(verbose=False):
        thread = threading.Thread(target=lambda: 1 / 0, name="doomed")
        thread.start()
        thread.join()
    assert "error   the thread 'doomed' has ended with an error" in capfd.readouterr().err


def test_a_bug_in_starting_an_agent_is_that_nodes_alarm(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(bundle, "zipapp", lambda: int("unmarshallable"))
    switch = LocalSwitch(parse_site(SITE.replace(METER_URL, "http://127.0.0.1:9/")), tmp_path, None)
    switch.wake("pc1")
    assert "unmarshallable" in until(switch.alarms)[0].text
    assert "Traceback" in caplog.text
    switch.close()
