"""Timing a whole process, and watching the memory of it and its children."""

import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    seconds: float
    peak: int
    # Why there is no result, or "".
    failure: str
    printed: str


def family(pid):
    """Linux's list of children is far cheaper to poll than a scan of every process."""
    with suppress(OSError, psutil.Error):
        yield psutil.Process(pid)
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                yield from family(int(child))


def proportional(process):
    with suppress(psutil.Error):
        return process.memory_full_info().pss
    return 0


def resident(process):
    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def measure(command, memory_cap, time_cap, *, for_time=False):
    """Peak memory is the sum of proportional set sizes (PSS), so a page that a fork shares counts once.

    Reading those walks each process's pages, and slows it. With `for_time`, a rough peak is taken, for the cap alone.
    """
    weigh, pause = (resident, 0.2) if for_time else (proportional, 0.025)
    start, peak, failure, done = time.perf_counter(), 0, "", threading.Event()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)

    def watch():
        nonlocal peak, failure
        while not failure and not done.wait(pause):
            members = list(family(process.pid))
            peak = max(peak, sum(map(weigh, members)))
            failure = (
                "memory cap" if peak > memory_cap else "time cap" if time.perf_counter() - start > time_cap else ""
            )
            for member in members if failure else ():
                with suppress(psutil.Error):
                    member.kill()

    watcher = threading.Thread(target=watch)
    watcher.start()
    printed, _ = process.communicate()
    seconds = time.perf_counter() - start
    done.set()
    watcher.join()
    return Usage(seconds, peak, failure or (f"exit {process.returncode}" if process.returncode else ""), printed)
