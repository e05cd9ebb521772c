import threading
import time

import pytest

import hushgrad as hg
from hushgrad.base.threads import run_all

LARGE = 1 << 30


@pytest.fixture(autouse=True)
def three_threads():
    hg.set_threads(3)
    yield
    hg.set_threads(None)


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_results_keep_their_order(count):
    assert run_all(str, range(count), LARGE) == [str(number) for number in range(count)]


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_on_any_thread_reaches_the_caller(in_caller):
    all_started, caller = threading.Barrier(3, timeout=60), threading.current_thread()

    def job(_):
        all_started.wait()
        if (threading.current_thread() is caller) == in_caller:
            raise IndexError("the job's own")

    with pytest.raises(IndexError, match="own"):
        run_all(job, range(3), LARGE)


def test_bad_thread_counts_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="positive"):
        hg.set_threads(0)
    hg.set_threads(None)
    monkeypatch.setenv("HUSHGRAD_THREADS", "many")
    with pytest.raises(ValueError, match="HUSHGRAD_THREADS"):
        run_all(str, [1], LARGE)


def test_ctrl_c_leaves_the_remaining_items_undone():
    hg.set_threads(2)
    done = []

    def job(item):
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        time.sleep(0.01)
        done.append(item)

    with pytest.raises(KeyboardInterrupt):
        run_all(job, range(1000), LARGE)
    assert len(done) < 999
