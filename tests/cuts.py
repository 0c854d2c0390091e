"""Jobs in forked processes, to be cut short. A fork finds the kernels compiled already."""

import itertools
import multiprocessing
import os
import resource
import signal
import sys

import pytest

from lattice.runtime import checkpointing
from lattice.runtime.checkpointing import FileCheckpoints

FILE_EVENTS = ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir")
CUT = 9


def fork(job):
    """Start `job` in a process that takes a checkpoint whenever it can."""

    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        checkpointing.INTERVAL = checkpointing.WRITE_TIMES = 0
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115  (it lasts as long as the process)
        job()

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    return process


def status(process):
    process.join(60)
    process.kill()  # in case it hangs
    return process.exitcode


def die_at(number, folder, job):
    """Run `job`, and die just before its file operation `number` in `folder`. True if it died."""

    def run():
        count = itertools.count()

        def watch(event, args):
            if event in FILE_EVENTS and str(folder) in str(args[0]) and next(count) == number:
                os._exit(CUT)

        sys.addaudithook(watch)
        job()

    ended = status(fork(run))
    assert ended in (0, CUT)
    return ended == CUT


def fill_disk_at(size, job):
    """Run `job` where no file can grow past `size` bytes. True if that raised an OSError."""

    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        try:
            job()
        except OSError:
            os._exit(CUT)

    ended = status(fork(run))
    assert ended in (0, CUT)
    return ended == CUT


def interrupt(job, after):
    """Run `job` here, and press Ctrl-C once it has taken `after` checkpoints."""
    count, keep = itertools.count(1), FileCheckpoints.save

    def keep_then_stop(*args):
        keep(*args)
        if next(count) == after:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FileCheckpoints, "due", lambda _: True)
        patch.setattr(FileCheckpoints, "save", keep_then_stop)
        with pytest.raises(KeyboardInterrupt):
            job()
