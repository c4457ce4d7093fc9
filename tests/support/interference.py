"""Threads and signals that interfere with a call, and inputs that make the call long."""

import contextlib
import itertools
import signal
import threading

import numpy as np

from tests.support.encodings import small


@contextlib.contextmanager
def busy(work):
    """Keeps another thread at work."""
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            work()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def alarms(handler, period=0.02):
    """Runs a signal handler whenever the call lets one run, as Ctrl-C's would."""
    before = signal.signal(signal.SIGALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_REAL, period, period)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def letters(size, alphabet=b"abcd"):
    table = (alphabet * 256)[:256]
    return np.random.default_rng(0).bytes(size).translate(table)


def pairs():
    return small(*map(bytes, itertools.product(b"abcd", repeat=2)), b"abab", b"abc")
