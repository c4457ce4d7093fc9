"""Stops a tokenize job at a chosen change to the disk."""

import itertools
import os
import signal
import traceback

import pytest

from fastbpe._shards import appender, store, writer
from tests.support.shards import content, data_files


def sabotage(patch, step, accident):
    """Has an accident in place of the n-th change to the disk and all later ones. A write gets halfway."""
    steps = itertools.count()

    def risky(change):
        def call(*arguments, **options):
            if next(steps) >= step:
                if change is write_all:
                    data = bytes(arguments[1])
                    change(arguments[0], data[: len(data) // 2])
                accident()
            return change(*arguments, **options)

        return call

    write_all = writer.write_all
    for module in (appender, writer, store):
        patch.setattr(module, "write_all", risky(write_all))
    for name in ("mkdir", "link", "rename", "replace", "unlink", "rmdir", "fsync"):
        patch.setattr(os, name, risky(getattr(os, name)))


def in_child(run):
    """Whether `run` returned, in a process of its own, and was not killed."""
    if (child := os.fork()) == 0:
        try:
            run()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status == 0


def killed_at(step, run):
    def doomed():
        sabotage(pytest.MonkeyPatch(), step, lambda: os.kill(os.getpid(), signal.SIGKILL))
        run()

    return not in_child(doomed)


class Died(BaseException):
    pass


def stopped_at(step, run):
    """As the disk sees it this is a kill too, since no later change gets through. It needs no fork."""

    def die():
        raise Died

    with pytest.MonkeyPatch.context() as patch:
        sabotage(patch, step, die)
        try:
            run()
        except Died:
            return True
    return False


def assert_whole(out, wanted):
    """Whatever can be seen is as it will be in the end, and ids are never there without their index."""
    seen = {name: data for name, data in content(out).items() if name[0] != "."} if out.exists() else {}
    assert seen == {name: wanted[name] for name in seen}
    for path in data_files(out, ""):
        assert {name for name in wanted if name.startswith(f"{path.stem}.")} <= set(seen)
    assert "manifest.json" not in seen or seen == wanted


def stopped_at_every_step(run, prepare, folder, wanted, stride=1):
    """Stops `run(out)` at each step in turn, and sees that another run ends as wanted. Returns the steps."""
    for step in itertools.count(0, stride):
        prepare(out := folder / f"stopped-{step}")
        if not stopped_at(step, lambda out=out: run(out)):
            return step
        run(out)
        assert content(out) == wanted, step
