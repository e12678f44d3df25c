"""Measure speed, deadline and memory against the stand-in. --brief only shows that it works."""

import json
import platform
import ssl
import subprocess
import sys
from functools import partial
from pathlib import Path

from check_install import ROOT, install
from probe import URL, medians
from stand_in import BRANCH, answer, drip, head, send, serve, silence

from repository_tool import MAX_BYTES

SIZES = {"7 KB": 7000, "256 KiB": MAX_BYTES}
BARE_URLLIB = (
    "import json; from urllib.request import urlopen;"
    f"print(json.load(urlopen({URL!r}))['default_branch'])"
)
LIBRARIES = {
    "PyGithub": "import github; print(github.Github().get_repo('psf/requests').default_branch)",
    # .json() spares githubkit its slow model classes, so this is its best case.
    "githubkit": "import githubkit; client = githubkit.GitHub();"
    "print(client.rest.repos.get('psf', 'requests').json()['default_branch'])",
}
CHUNKED = head("Transfer-Encoding: chunked")
OPEN_HEAD = b"HTTP/1.1 200 OK\r\nX-Slow: "
STALLS = {
    "silent lookup": ("overshoot_in_lookup", silence, "reply"),
    "silent connect": ("overshoot_in_connect", silence, "reply"),
    "silent proxy": ("overshoot", silence, "tunnel"),
    "dripping proxy": ("overshoot", drip(OPEN_HEAD), "tunnel"),
    "silent handshake": ("overshoot", silence, "handshake"),
    "dripping handshake": ("overshoot", drip(b"\x16\x03\x03\x10\x00"), "handshake"),
    "silent server": ("overshoot", silence, "reply"),
    "dripping headers": ("overshoot", drip(OPEN_HEAD), "reply"),
    "silent body": ("overshoot", drip(head("Content-Length: 9999"), pause=1), "reply"),
    "dripping body": ("overshoot", drip(head("Content-Length: 9999")), "reply"),
}
FLOODS = {
    "endless body": drip(head(), b" " * 65536, 0),
    "endless chunk of size -1": drip(CHUNKED + b"-1\r\n", b" " * 65536, 0),
    "endless 6-byte chunks": drip(CHUNKED, b"6\r\n      \r\n" * 6000, 0),
}


def run(command: list[object], env: dict[str, str]) -> str:
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


def probe(commands: Path, env: dict[str, str], measure: str, count: int) -> object:
    command = [commands / "python", ROOT / ".ci/probe.py", measure, str(count)]
    # Through a shell, or the probe's peak memory would start at that of this larger process.
    return json.loads(run(["sh", "-c", '"$@"; exit', "sh", *command], env))


def row(label: str, figure: str) -> None:
    print(f"  {label:52}{figure}", flush=True)


def ratio(times: dict[str, float], name: str, base: str) -> None:
    figure = f"{times[name] / times[base]:.2f}x  ({times[name]:.2f} ms, {times[base]:.2f} ms)"
    row(f"{name} against {base}", figure)


def cold_starts(commands: Path, count: int) -> None:
    def read(command: list[object]) -> None:
        assert BRANCH in run(command, env)

    arguments = ["psf/requests", "--live-read"]
    rivals = {
        "installed": [commands / "repository-tool", *arguments],
        "script": [commands / "python", ROOT / "repository_tool.py", *arguments],
        **{name: [sys.executable, "-c", code] for name, code in LIBRARIES.items()},
        "urllib": [commands / "python", "-c", BARE_URLLIB],
    }
    for label, size in SIZES.items():
        print(f"Cold start, {label} body, medians of {count}")
        with serve(send(answer(size))) as env:
            times = medians({name: partial(read, each) for name, each in rivals.items()}, count)
        for name in ("installed", "script"):
            ratio(times, name, "urllib")
        for name in LIBRARIES:
            ratio(times, name, "installed")


def warm_calls(commands: Path, count: int) -> None:
    for label, size in SIZES.items():
        print(f"Warm, {label} body, medians of {count}")
        with serve(send(answer(size))) as env:
            times = probe(commands, env, "warm", count)
        for name in ("repository_report", "Dispatcher.call"):
            ratio(times, name, "urllib")


def refusals(commands: Path, count: int) -> None:
    print("Refusal of arguments ten times the size limit")
    with serve(silence) as env:
        times = probe(commands, env, "refusal", count)
    for name, milliseconds in times.items():
        row(f"as {name}", f"{milliseconds:.3f} ms")


def deadlines(commands: Path, count: int) -> None:
    print(f"Time past the deadline, worst of {count}")
    for label, (measure, act, stage) in STALLS.items():
        with serve(act, stage) as env:
            row(label, f"{probe(commands, env, measure, count):.1f} ms")


def memory(commands: Path, count: int) -> None:
    with serve(send(answer())) as env:
        normal, _ = probe(commands, env, "memory", 1)
    print(f"Peak memory over the {normal:.1f} MB of one normal call")
    for label, act, calls, wanted in (
        *((label, act, 1, "RESPONSE_TOO_LARGE") for label, act in FLOODS.items()),
        (f"{count} calls", send(answer()), count, None),
    ):
        with serve(act) as env:
            peak, error = probe(commands, env, "memory", calls)
        assert error == wanted, error
        row(label, f"{peak - normal:+.1f} MB")


if __name__ == "__main__":
    print(f"Python {platform.python_version()}, {ssl.OPENSSL_VERSION}, {platform.platform()}")
    installed = install("benchmark", ROOT)
    for measure, full in (
        (cold_starts, 60),
        (warm_calls, 1000),
        (refusals, 1000),
        (deadlines, 100),
        (memory, 10_000),
    ):
        measure(installed, 2 if "--brief" in sys.argv else full)
