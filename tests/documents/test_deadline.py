import threading

import pytest

from fastbpe._documents.deadline import within
from tests.support.accidents import in_child


def test_a_call_leaves_no_thread_ending_that_a_fork_could_meet():
    thread = within(60, threading.current_thread)
    with pytest.raises(ZeroDivisionError):
        within(60, lambda: 1 / 0)
    assert within(60, threading.current_thread) is thread and thread.is_alive()


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_fork_has_threads_of_its_own():
    within(60, int)
    assert in_child(lambda: within(60, int))


def test_a_call_that_is_left_behind_holds_up_no_other():
    answer = threading.Event()
    with pytest.raises(TimeoutError):
        within(0.01, answer.wait)
    assert within(60, lambda: 7) == 7
    answer.set()
