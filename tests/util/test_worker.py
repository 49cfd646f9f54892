import threading

from wattherd_scheduler.util.worker import Worker


def test_a_step_chooses_its_pause_and_a_failed_one_is_logged(caplog):
    results, errors = iter([None, 7.0]), []
    worker = Worker("the pump", lambda: next(results), 1.0, retry=30.0, on_error=errors.append)
    assert [worker.step() for _ in range(3)] == [1.0, 7.0, 30.0]
    assert [type(error) for error in errors] == [StopIteration]
    assert "the pump failed" in caplog.text


def test_waking_and_stopping_cut_a_long_wait_short():
    stepped, ended = threading.Semaphore(0), threading.Event()
    worker = Worker("the pump", stepped.release, 3600.0, on_stop=ended.set)
    worker.start()
    assert stepped.acquire(timeout=10)
    worker.wake()
    assert stepped.acquire(timeout=10)
    worker.stop(10)
    assert ended.is_set()
    assert not stepped.acquire(blocking=False)
