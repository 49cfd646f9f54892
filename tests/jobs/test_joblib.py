"""joblib's calls run on the cluster."""

import os

import joblib
import pytest

import wattherd.joblib  # noqa: F401


def test_results_come_in_order_and_an_error_is_raised_again(rig, tokens):
    with joblib.parallel_config("wattherd", url=rig.url, token=tokens["host"], n_jobs=4):
        with pytest.raises(ZeroDivisionError):
            joblib.Parallel()(joblib.delayed(divmod)(1, n) for n in range(3))
        found = joblib.Parallel()(joblib.delayed(lambda n: (n, os.environ["WATTHERD_NODE"]))(n) for n in range(20))
    assert [n for n, _ in found] == list(range(20))
    assert {node for _, node in found} <= {"pc1", "pc2"}
