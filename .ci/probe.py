"""The client's side of the benchmark: `probe.py MEASURE COUNT` prints its result as JSON.

It runs where the project is installed, in the environment that the stand-in hands out.
"""

import json
import os
import resource
import socket
import ssl
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from urllib.request import urlopen

import repository_tool as tool

PAYLOAD = {"repository": "psf/requests"}
URL = "https://api.github.com/repos/psf/requests"
DEADLINE = 0.1


def medians(rivals: dict[str, Callable[[], object]], count: int) -> dict[str, float]:
    """Time the rivals in turn, count times each after one warm-up, and return milliseconds."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for turn in range(count + 1):
        for name in sorted(rivals, reverse=turn % 2 == 0):
            started = time.perf_counter()
            rivals[name]()
            times[name].append((time.perf_counter() - started) * 1000)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def call(dispatcher: tool.Dispatcher, error: str | None, arguments: object = PAYLOAD) -> None:
    report = dispatcher.call(tool.TOOL_NAME, arguments)
    assert report.get("error") == error, report


def warm(count: int) -> dict[str, float]:
    context = ssl.create_default_context()
    rivals = {
        "urllib": lambda: json.load(urlopen(URL, context=context))["default_branch"],
        "repository_report": partial(tool.repository_report, PAYLOAD),
        "Dispatcher.call": partial(call, tool.Dispatcher(), None),
    }
    return medians(rivals, count)


def refusal(count: int) -> dict[str, float]:
    huge = {"repository": "x" * 10 * tool.MAX_BYTES}
    rivals = {
        "a dict": partial(call, tool.Dispatcher(), "REPOSITORY_NOT_ALLOWED", huge),
        "JSON text": partial(call, tool.Dispatcher(), "INPUT_SHAPE", json.dumps(huge)),
    }
    return medians(rivals, count)


def overshoot(count: int) -> float:
    """Return the most milliseconds by which a call came back late, the first one included."""
    dispatcher, longest = tool.Dispatcher(tool.Policy(deadline=DEADLINE)), 0.0
    for _ in range(count):
        started = time.perf_counter()
        call(dispatcher, "DEADLINE_EXCEEDED")
        longest = max(longest, time.perf_counter() - started)
    return (longest - DEADLINE) * 1000


def overshoot_in_lookup(count: int) -> float:
    socket.getaddrinfo = lambda *_: time.sleep(1) or []
    return overshoot(count)


def overshoot_in_connect(count: int) -> float:
    """A listener whose queue is full leaves a connect unanswered."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        fillers = [socket.socket() for _ in range(200)]
        for filler in fillers:
            filler.setblocking(False)
            filler.connect_ex(listener.getsockname())
        os.environ["HTTPS_PROXY"] = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return overshoot(count)


def memory(count: int) -> tuple[float, str | None]:
    """Return the peak megabytes of this process, and the last call's stop code."""
    dispatcher = tool.Dispatcher()
    for _ in range(count):
        report = dispatcher.call(tool.TOOL_NAME, PAYLOAD)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6, report.get("error")


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](int(sys.argv[2]))))
