"""Jobs that record how many of them ran at once. Scripts under test import this."""

import os
import time


def peak(log="overlap.log"):
    running = most = 0
    with open(log) as file:
        for mark in file.read():
            running += 1 if mark == "+" else -1
            most = max(most, running)
    return most


def mark(text):
    with open("overlap.log", "a") as file:
        file.write(text)


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def job(company=1):
    """Waits until `company` jobs have overlapped, so that a slow machine cannot hide one."""
    mark("+")
    wait_for(lambda: peak() >= company)
    time.sleep(0.03)
    mark("-")
    return os.getpid()
