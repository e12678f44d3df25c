"""The promises of repository_tool, proved offline. Run with --demo to watch some of them.

Only the socket, TLS and the clock are fake. The real urllib and http.client parse scripted bytes,
and a twenty-second deadline passes at once. Every run goes through World.check.
"""

import io
import itertools
import json
import math
import os
import random
import re
import socket
import ssl
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import unittest
import uuid
from collections.abc import Iterable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import formatdate
from pathlib import Path
from unittest import mock
from urllib.error import HTTPError

import repository_tool as tool

HERE = Path(__file__).parent
HOST, PATH = "api.github.com", "/repos/"
REPOSITORY = min(tool.ALLOWED_REPOSITORIES)
PAYLOAD = {"repository": REPOSITORY}
STRANGER = {"repository": "stranger/not-on-the-allowlist"}
SOURCE_URL = f"https://{HOST}{PATH}{REPOSITORY}"
BRANCH = "SYNTHETIC-not-a-real-branch"
ANSWER = {**PAYLOAD, "default_branch": BRANCH, "source_url": SOURCE_URL}
FOREIGN = "FOREIGN"  # Planted wherever an outsider can write. It must never come out.
PROXY = {"https_proxy": f"http://user:{FOREIGN}@proxy.invalid:3128", "no_proxy": "other.invalid"}
SERVER_TIME = 1_750_000_000
LIMIT = 262_144

RATE, WAIT, NETWORK = "RATE_OR_PERMISSION_REVIEW", "SERVER_WAIT_REVIEW", "NETWORK_STOP"
FIX_INPUT = {"UNKNOWN_TOOL", "INPUT_SHAPE", "REPOSITORY_NOT_ALLOWED"}
RETRY_LATER = {RATE, WAIT, NETWORK, "SERVER_UNAVAILABLE", "DEADLINE_EXCEEDED"}

# --- What a server can say -----------------------------------------------------------------------


def http_date(seconds_from_now=0):
    return formatdate(SERVER_TIME + seconds_from_now, usegmt=True)


def metadata(**changes):
    fields = {"full_name": REPOSITORY, "default_branch": BRANCH, "description": FOREIGN}
    return json.dumps(fields | changes).encode()


def reply(status=200, headers=None, body=None):
    """A whole reply, good unless told otherwise. None drops a header, and a list repeats it."""
    body = metadata() if body is None else body
    usual = {"Date": http_date(), "Content-Type": "application/json", "Content-Length": len(body)}
    lines = [f"HTTP/1.1 {status} {FOREIGN}"]
    for name, value in (usual | {"X-Note": FOREIGN} | (headers or {})).items():
        values = value if isinstance(value, list) else [value]
        lines += [f"{name}: {each}" for each in values if each is not None]
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + body


def in_chunks(body, size=50):
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    return b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)


def chunked(body, size=50):
    return CHUNKED_HEAD + in_chunks(body, size) + b"0\r\n\r\n"


def spent_quota(seconds):
    return {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": SERVER_TIME + seconds}


def drip(first, piece, pause=1):
    """Steps that outlast any budget here, yet do end, so that a missing guard fails a test."""
    return itertools.chain([first], *itertools.repeat([pause, piece], 200))


CHUNKED_HEAD = reply(200, {"Content-Length": None, "Transfer-Encoding": "chunked"}, b"")
OPEN_HEAD = b"HTTP/1.1 200 OK\r\nX-Slow: "
SILENCE = math.inf


@dataclass
class Peer:
    """One connection, as steps for each stage: bytes to send, seconds to wait, errors to raise."""

    reply: Iterable = ()
    connect: Iterable = ()
    tunnel: Iterable = (b"HTTP/1.1 200 Connection established\r\n\r\n",)
    handshake: Iterable = ()


# --- The fake wire -------------------------------------------------------------------------------


class FakeSocket(socket.socket):
    """A socket that is never connected. It plays a Peer's steps instead."""

    def __init__(self, world, peer, timeout):
        super().__init__()
        self.world, self.peer, self.opened_at = world, peer, world.now
        self.tls, self.steps, self.unread = None, iter(()), b""
        self.settimeout(timeout)

    def play(self, steps):
        """Return the next bytes, or none at the end. As on a real socket, the timeout restarts."""
        give_up = self.world.now + self.gettimeout() - self.world.timer_error
        for step in steps:
            if isinstance(step, bytes):
                return step
            if isinstance(step, BaseException):
                raise step
            self.world.now = min(self.world.now + step, give_up)
            if self.world.now == give_up:
                raise TimeoutError(FOREIGN)
        return b""

    def sendall(self, data):
        tunnelling = data.startswith(b"CONNECT") and not self.tls
        self.steps = iter(self.peer.tunnel if tunnelling else self.peer.reply)
        if not tunnelling:
            self.world.requests.append((self.tls, data.decode()))
            self.world.log.append({"event": "GET"})

    def recv_into(self, buffer):
        self.unread = self.unread or self.play(self.steps)
        count = min(len(buffer), len(self.unread))
        buffer[:count], self.unread = self.unread[:count], self.unread[count:]
        self.world.bytes_read += count
        return count


class World(ExitStack):
    """A network and a clock. Connection N meets peer N; bytes are a peer that just replies."""

    def __init__(self, *peers, env=None, **settings):
        super().__init__()
        self.peers = (each if isinstance(each, Peer) else Peer([each]) for each in peers)
        self.env = {"no_proxy": "*"} | (env or {})  # With no variable, macOS asks the system.
        self.policy = tool.Policy(**settings)
        self.addresses, self.sockets, self.requests, self.log = [], [], [], []
        self.now, self.bytes_read = 3.0, 0
        self.timer_error = 0  # Seconds by which a timeout fires early.
        self.lateness = 0  # Seconds past the deadline that are not the tool's doing.
        self.reachable = True  # So far, every attempt should have got as far as its request.

    def __enter__(self):
        for patch in (
            mock.patch.object(os, "environ", self.env),
            mock.patch.object(tool, "time", self),
            mock.patch.object(socket, "create_connection", self.connect),
            mock.patch.object(ssl.SSLContext, "wrap_socket", lambda *a, **k: self.wrap(*a, **k)),
        ):
            self.enter_context(patch)
        self.dispatcher = tool.Dispatcher(self.policy, self.log.append)
        return self

    def monotonic(self):
        return self.now

    def time(self):
        return SERVER_TIME + 500  # The local clock has drifted.

    def sleep(self, seconds):
        assert seconds >= 0
        self.now += seconds

    def connect(self, address, timeout):
        self.addresses.append(address)
        peer = next(self.peers)
        self.reachable &= peer == Peer(peer.reply)
        sock = FakeSocket(self, peer, timeout)
        self.sockets.append(sock)
        with ExitStack() as on_failure:
            on_failure.enter_context(sock)
            sock.play(peer.connect)
            on_failure.pop_all()
        return sock

    def wrap(self, context, sock, server_hostname):
        sock.play(sock.peer.handshake)
        sock.tls = context, server_hostname
        return sock

    def call(self, arguments=PAYLOAD, name=tool.TOOL_NAME, call_id=None):
        self.log.clear()
        return self.check(self.dispatcher.call(name, arguments, call_id), self.log)

    def command(self, *argv, policy=None):
        """Return main's exit status and its report. The events go to the log."""
        stdout, stderr = io.StringIO(), mock.Mock()
        stderr.write = lambda line: line and self.log.append(json.loads(line))
        with redirect_stdout(stdout), redirect_stderr(stderr):
            status = tool.main(argv, policy or self.policy)
        assert stdout.getvalue().isascii() and stdout.getvalue().count("\n") == 1
        report = json.loads(stdout.getvalue())
        return status, self.check(report, self.log) if self.log else report

    def check(self, report, log):
        """Assert what holds for every run, whatever happened in it."""
        assert FOREIGN not in json.dumps([report, log]), (report, log)
        assert all(sock.fileno() == -1 for sock in self.sockets), "a socket is still open"
        for tls, request in self.requests:
            assert tls and tls[1] == HOST and request.startswith(f"GET {PATH}"), request
        check_report(report)
        check_trail(log, report, self)
        return report


def check_report(report):
    keys = {"status", "execution_id", "attempts"}
    if error := report.get("error"):
        keys |= {"error", "message", "next_action"} | report.keys() & {"http_status"}
        action = "retry_later" if error in RETRY_LATER else "ask_human"
        action = "fix_input" if error in FIX_INPUT else action
        assert report["next_action"] == action or report["http_status"] == 403, report
        assert report["status"] == "stopped" and report["message"].endswith("."), report
    else:
        keys |= {"default_branch", "retrieved_at_utc"}
        age = datetime.now(UTC) - datetime.fromisoformat(report["retrieved_at_utc"])
        assert report["status"] == "ok" and abs(age.total_seconds()) < 60, report
        assert re.fullmatch(r"[-\d]{10}T[:\d]{8}\+00:00", report["retrieved_at_utc"]), report
    if error not in FIX_INPUT:
        keys |= {"repository", "source_url"}
        assert report["source_url"] == f"https://{HOST}{PATH}{report['repository']}", report
    assert report.keys() - {"call_id", "retry_after_seconds"} == keys, report
    assert None not in report.values() and uuid.UUID(report["execution_id"]).version == 4, report
    assert report.get("retry_after_seconds", 1) in range(1, 86_401), report


def check_trail(log, report, world):
    """The log has the run's events and, in their true order among them, a GET for each request."""
    policy = world.policy
    attempt = " TOOL_ATTEMPT GET" if world.reachable else " TOOL_ATTEMPT( GET)?"
    ending = f"({attempt})? STOP" if "error" in report else f"{attempt} TOOL_SUCCESS"
    assert re.fullmatch(f"START({attempt} RETRY)*{ending}", " ".join(e["event"] for e in log)), log
    events = [event for event in log if event["event"] != "GET"]
    for event in events:
        assert None not in event.values(), event
        assert all(event.get(key) == report.get(key) for key in ("execution_id", "call_id")), event
    times = [event["elapsed_ms"] for event in events]
    assert times == sorted(times) and times[-1] <= (policy.deadline + world.lateness) * 1000, times
    attempts = [event for event in events if event["event"] == "TOOL_ATTEMPT"]
    assert len(attempts) == report["attempts"] <= policy.max_attempts, log
    for number, event in enumerate(attempts, 1):
        assert (event["attempt"], event["attempts_left"]) == (number, policy.max_attempts - number)
        assert event["seconds_left"] == max(
            round(policy.deadline - event["elapsed_ms"] / 1000, 3), 0
        )
    if "error" in report:
        for key in ("error", "http_status", "retry_after_seconds"):
            assert events[-1].get(key) == report.get(key), (events[-1], report)
    else:
        assert events[-1]["attempt"] == report["attempts"], events[-1]


def play(*peers, **settings):
    """Return the checked report of one good call into a new World."""
    with World(*peers, **settings) as world:
        return world.call()


class OfflineTest(unittest.TestCase):
    def setUp(self):
        lookup = self.enterContext(mock.patch("socket.getaddrinfo", side_effect=OSError))
        self.addCleanup(lookup.assert_not_called)  # Whatever would reach a real host fails.
        crash = self.enterContext(mock.patch("threading.excepthook"))
        self.addCleanup(crash.assert_not_called)  # So does a traceback from a thread.

    def expect(self, report, error=None, **fields):
        """Assert this stop, or else the answer, with these fields. None means absent."""
        wanted = {"error": error, "default_branch": None if error else BRANCH} | fields
        self.assertEqual({key: report.get(key) for key in wanted}, wanted)


# --- One class for each promise ------------------------------------------------------------------


class AuthorityLivesInCode(OfflineTest):
    def test_refused_input_gets_its_code_and_sends_nothing(self):
        shapes = (None, 7, [], {}, "", "{" + FOREIGN, "[" * 100_000, "9" * 5000, [REPOSITORY])
        shapes += (PAYLOAD | {"url": FOREIGN}, json.dumps(json.dumps(PAYLOAD)), {1: REPOSITORY})
        names = (FOREIGN, "", None, [REPOSITORY], {}, f" {REPOSITORY}")
        names += (f"{REPOSITORY}\n", f"{REPOSITORY}/../x", f"https://github.com/{REPOSITORY}")
        for name, arguments, error in (
            *((name, PAYLOAD, "UNKNOWN_TOOL") for name in (FOREIGN, "~", None, [])),
            *((tool.TOOL_NAME, shape, "INPUT_SHAPE") for shape in shapes),
            *((tool.TOOL_NAME, {"repository": name}, "REPOSITORY_NOT_ALLOWED") for name in names),
        ):
            with self.subTest(name=name, arguments=str(arguments)[:50]), World() as world:
                self.expect(world.call(arguments, name), error, attempts=0)
                self.assertEqual(world.addresses, [])

    def test_a_call_is_taken_as_an_sdk_parses_it(self):
        name, arguments = json.loads(json.dumps([tool.TOOL_NAME, PAYLOAD]))
        with World(reply()) as world:
            self.expect(world.call(arguments, name))

    def test_a_model_must_match_the_letter_case_too(self):
        with World(allowed=["a/b"]) as world:
            self.expect(world.call({"repository": "A/b"}), "REPOSITORY_NOT_ALLOWED")

    def test_arguments_over_the_size_limit_are_not_parsed(self):
        text = json.dumps(PAYLOAD)
        with World(reply()) as world:
            self.expect(world.call(text.ljust(LIMIT + 1)), "INPUT_SHAPE")
            self.expect(world.call(text.ljust(LIMIT)))

    def test_the_url_is_built_from_the_allowlist_and_not_from_the_caller(self):
        class Impostor(str):
            def __format__(self, _):
                return FOREIGN

        with World(reply()) as world:
            self.expect(world.call({"repository": Impostor(REPOSITORY)}), source_url=SOURCE_URL)

    def test_a_policy_replaces_the_allowlist_in_the_check_the_message_and_the_schema(self):
        with World(reply(body=metadata(full_name="b/b")), allowed=["b/b", "a/a"]) as world:
            self.expect(world.call({"repository": "b/b"}), repository="b/b")
            self.assertIn(": a/a, b/b.", world.call()["message"])
        enum = world.dispatcher.schema["properties"]["repository"]["enum"]
        self.assertEqual(enum, ["a/a", "b/b"])

    def test_editing_the_schema_widens_nothing(self):
        with World() as world:
            world.dispatcher.schema["properties"]["repository"]["enum"].extend(STRANGER.values())
            self.expect(world.call(STRANGER), "REPOSITORY_NOT_ALLOWED")

    def test_a_policy_cannot_be_changed(self):
        names = {"a/b"}
        policy = tool.Policy(allowed=names)
        names.add("c/d")
        self.assertRaises(AttributeError, setattr, policy, "allowed", names)
        self.assertRaises(AttributeError, delattr, policy, "deadline")
        self.assertEqual((policy.allowed, type(policy.allowed)), ({"a/b"}, frozenset))

    def test_a_senseless_policy_is_refused_by_name(self):
        entries = ("a", "a/", "/b", "a/.", "a/..", "a/b/c", "a/b?x", "a/b\n", "a/é", "./b", 7, [])
        entries += ("https://github.com/a/b", "a" * 40 + "/b", "a/" + "b" * 101)
        never = (-1, math.nan, "1", None, True)
        for name, values in {
            "allowed": ("", [], *([entry] for entry in entries)),
            "max_attempts": (*never, 0, 1.0),
            "retry_delay": (*never, 86_401),
            "io_timeout": (*never, 0, 86_401),
            "deadline": (*never, 0, math.inf, 10**400),
            "max_bytes": (*never, 0, 1.0),
        }.items():
            for value in values:
                with self.subTest(name=name, value=value), self.assertRaisesRegex(ValueError, name):
                    tool.Policy(**{name: value})

    def test_one_name_is_not_taken_for_a_collection_of_letters(self):
        self.assertRaisesRegex(ValueError, "collection", tool.Policy, allowed="a/b")

    def test_a_policy_may_go_to_the_edge_of_each_limit(self):
        names = frozenset({"a" * 39 + "/" + "b" * 100, "a_-9/.github", "a/..b"})
        for values in ((names, 1, 0, 1e-99, 1e-99, 1), (names, 99, 86_400, 86_400, 1e300, 2**30)):
            self.assertEqual(tuple(vars(tool.Policy(*values)).values()), values)

    def test_the_schema_is_strict_and_lists_the_allowlist(self):
        repository = {"type": "string", "enum": sorted(tool.ALLOWED_REPOSITORIES)}
        properties = {"repository": repository | {"description": mock.ANY}}
        strict = {"type": "object", "required": ["repository"], "additionalProperties": False}
        self.assertEqual(tool.TOOL_SCHEMA, strict | {"properties": properties})


class OneFixedRequest(OfflineTest):
    def test_the_request_is_the_same_whatever_secrets_lie_around(self):
        secrets = {"GITHUB_TOKEN": FOREIGN, "GH_TOKEN": FOREIGN, "GH_HOST": FOREIGN}
        for env, address in ((secrets, (HOST, 443)), (PROXY, ("proxy.invalid", 3128))):
            with self.subTest(env=env), World(reply(), env=env) as world:
                self.expect(world.call(), attempts=1, repository=REPOSITORY)
                self.assertEqual(world.addresses, [address])
                self.assertCountEqual(
                    world.requests[0][1].strip().splitlines(),
                    [
                        f"GET {PATH}{REPOSITORY} HTTP/1.1",
                        f"Host: {HOST}",
                        "Accept: application/vnd.github+json",
                        "X-Github-Api-Version: 2026-03-10",
                        f"User-Agent: repository-tool/{tool.__version__}",
                        "Accept-Encoding: identity",
                        "Connection: close",
                    ],
                )

    def test_no_redirect_is_followed_or_even_parsed(self):
        places = ("/repositories/1", f"http://[{FOREIGN}", f"file:///{FOREIGN}", None)
        for status, place in itertools.product((301, 302, 303, 307, 308), places):
            with self.subTest(status=status, place=place):
                report = play(reply(status, {"Location": place}), reply())
                self.expect(report, "REDIRECT_REVIEW", http_status=status, attempts=1)

    def test_every_attempt_through_a_proxy_is_over_tls(self):
        report = play(*[reply(503)] * 3, reply(), env=PROXY, max_attempts=4)
        self.expect(report, attempts=4)

    def test_no_proxy_is_honoured(self):
        with World(reply(), env=PROXY | {"no_proxy": HOST}) as world:
            self.expect(world.call())
        self.assertEqual(world.addresses, [(HOST, 443)])

    def test_tls_is_verified_strictly_and_its_keys_are_not_logged(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "roots.pem").touch()
        env = {"SSLKEYLOGFILE": str(folder / "keys"), "SSL_CERT_FILE": str(folder / "roots.pem")}
        load = self.enterContext(mock.patch.object(ssl.SSLContext, "load_default_certs"))
        with World(reply(), reply(), env=env) as world:
            world.call({})
            load.assert_not_called()  # The roots are loaded for the first request, and only once.
            world.call(), world.call()
            load.assert_called_once()
        context, _ = world.requests[0][0]
        strict = ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        self.assertEqual((context.verify_mode, context.check_hostname), (ssl.CERT_REQUIRED, True))
        self.assertEqual(context.verify_flags, strict | ssl.VERIFY_X509_TRUSTED_FIRST)
        self.assertEqual(os.listdir(folder), ["roots.pem"])

    def test_an_untrusted_certificate_is_not_tried_again_and_names_the_remedies(self):
        report = play(Peer(handshake=[ssl.SSLCertVerificationError(FOREIGN)]), reply())
        self.expect(report, "TLS_UNTRUSTED", attempts=1)
        self.assertRegex(report["message"], "SSL_CERT_FILE.*Install Certificates.command")

    def test_readers_can_mock_the_opener(self):
        with World() as world, mock.patch.object(tool, "build_opener") as builder:
            world.reachable = False
            response = builder().open().__enter__()
            response.configure_mock(status=200, headers={"Content-Type": "application/json"})
            response.read.return_value = metadata()
            self.expect(world.call())
            builder().open.side_effect = HTTPError("", 429, "", {"Retry-After": "7"}, None)
            self.expect(world.call(), RATE, retry_after_seconds=7)


class EverythingIsBounded(OfflineTest):
    def test_the_defaults(self):
        defaults = (tool.ALLOWED_REPOSITORIES, 2, 0.5, 8, 20, LIMIT)
        self.assertEqual(tuple(vars(tool.Policy()).values()), defaults)

    def test_a_passing_fault_is_tried_again_after_a_pause(self):
        for peer, error, status in (
            *((reply(status), "SERVER_UNAVAILABLE", status) for status in (500, 502, 503, 504)),
            (Peer(connect=[socket.gaierror(FOREIGN)]), NETWORK, None),
            (Peer(connect=[UnicodeError(FOREIGN)]), NETWORK, None),
            (Peer(handshake=[ssl.SSLError(FOREIGN)]), NETWORK, None),
            (Peer([ConnectionResetError(FOREIGN)]), NETWORK, None),
            (Peer([reply()[:-9], ssl.SSLError(FOREIGN)]), NETWORK, 200),
            (b"", NETWORK, None),
            (FOREIGN.encode() + b"\r\n\r\n", NETWORK, None),
            (reply(200, {"X-Many": [FOREIGN] * 200}), NETWORK, None),
        ):
            with self.subTest(peer=peer), World(peer, reply(), peer, peer, reply()) as world:
                self.expect(world.call(), attempts=2)
                retry = next(event for event in world.log if event["event"] == "RETRY")
                self.expect(retry, error, http_status=status, elapsed_ms=0)
                self.assertEqual(world.log[-1]["elapsed_ms"], 500)
                self.expect(world.call(), error, attempts=2, http_status=status)

    def test_the_report_is_of_the_last_attempt(self):
        self.expect(play(reply(503), b""), NETWORK, http_status=None)

    def test_silence_costs_one_io_timeout(self):
        for stage in ("connect", "tunnel", "handshake", "reply"):
            with (
                self.subTest(stage),
                World(Peer(**{stage: [SILENCE]}), reply(), env=PROXY) as world,
            ):
                self.expect(world.call(), attempts=2)
                self.assertEqual(world.log[-1]["elapsed_ms"], 8500)

    def test_the_deadline_covers_every_stage(self):
        for label, peers in {
            "connect": [Peer(connect=[SILENCE])],
            "tunnel": [Peer(connect=[2], tunnel=drip(OPEN_HEAD, b"a"))],
            "handshake": [Peer(tunnel=[2, *Peer.tunnel], handshake=[SILENCE])],
            "first byte": [Peer([SILENCE], handshake=[2])],
            "interim replies": [Peer(drip(0, b"HTTP/1.1 100 Continue\r\n\r\n"))],
            "headers": [Peer(drip(OPEN_HEAD, b"a"))],
            "body": [Peer(drip(reply(200, {"Content-Length": 999}), b" "))],
            "chunks": [Peer(drip(CHUNKED_HEAD, in_chunks(b" ")))],
            "trailers": [Peer(drip(chunked(metadata())[:-2], b"X: y\r\n"))],
            "second attempt": [reply(503), Peer([SILENCE])],
        }.items():
            with self.subTest(label), World(*peers, reply(), env=PROXY, deadline=7.25) as world:
                self.expect(world.call(), "DEADLINE_EXCEEDED", attempts=len(peers))
                self.assertEqual(world.log[-1]["elapsed_ms"], 7250)

    def test_a_timeout_that_fires_a_tick_early_is_still_the_deadline(self):
        for early, error in ((0.016, "DEADLINE_EXCEEDED"), (0.03, NETWORK)):
            with self.subTest(early), World(Peer([SILENCE]), deadline=7) as world:
                world.timer_error = early
                self.expect(world.call(), error)

    def test_a_refusal_just_before_the_deadline_is_not_a_timeout(self):
        self.expect(play(Peer(connect=[6.99, ConnectionRefusedError()]), deadline=7), NETWORK)

    def test_the_attempts_end_however_many_are_allowed(self):
        report = play(*[b""] * 300, reply(), max_attempts=300, retry_delay=0.001)
        self.expect(report, NETWORK, attempts=300)

    def test_a_pause_that_does_not_fit_is_not_begun(self):
        for delay in (5, 6):
            with self.subTest(delay), World(reply(503), deadline=5, retry_delay=delay) as world:
                self.expect(world.call(), "SERVER_UNAVAILABLE", attempts=1)
                self.assertEqual(world.log[-1]["elapsed_ms"], 0)

    def test_a_slow_listener_shortens_the_pause_and_nothing_is_sent_late(self):
        def listen(event):
            world.log.append(event)
            world.sleep(delay if event["event"] == "RETRY" else 0)

        for delay in (19.75, 20.25):
            with self.subTest(delay), World(reply(503), reply()) as world:
                world.dispatcher = tool.Dispatcher(on_event=listen)
                world.reachable, world.lateness = False, max(delay - 20, 0)
                self.expect(world.call(), "DEADLINE_EXCEEDED")
                self.assertEqual(len(world.addresses), 1)

    def test_a_hung_lookup_is_abandoned_and_its_socket_closed_unused(self):
        released, threads = threading.Event(), []

        def hang():
            threads.append(threading.current_thread())
            released.wait(5)
            yield 0

        with World(Peer([reply()], connect=hang()), io_timeout=0.02, max_attempts=1) as world:
            report = world.dispatcher.call(tool.TOOL_NAME, PAYLOAD)
            released.set()
            while not threads:
                time.sleep(0.001)
            threads[0].join()
            self.expect(world.check(report, world.log), NETWORK)
        self.assertEqual((world.requests, threads[0].daemon), ([], True))

    def test_a_body_may_fill_the_limit_and_no_more(self):
        for label, framed in {
            "with a length": lambda body: reply(body=body),
            "to the close": lambda body: reply(200, {"Content-Length": None}, body),
            "in small chunks": lambda body: chunked(body, 16),
        }.items():
            with self.subTest(label):
                self.expect(play(framed(metadata().ljust(LIMIT))))
                self.expect(play(framed(metadata().ljust(LIMIT + 1))), "RESPONSE_TOO_LARGE")

    def test_one_byte_over_the_limit_is_enough_to_stop_reading(self):
        body = b" " * 20_002
        for start in (reply(200, {"Content-Length": None}, body), CHUNKED_HEAD + in_chunks(body)):
            with self.subTest(start[:200]):
                self.expect(play(Peer([start, SILENCE]), max_bytes=20_001), "RESPONSE_TOO_LARGE")

    def test_a_body_may_come_in_chunks_of_one_byte(self):
        self.expect(play(chunked(metadata().ljust(150_000), 1), max_bytes=150_000))

    def test_an_endless_reply_is_dropped_early(self):
        block = b" " * 60_000
        for label, first, piece, most in (
            ("body", reply(200, {"Content-Length": None}), block, LIMIT + 9999),
            ("chunk of size -1", CHUNKED_HEAD + b"-1\r\n", block, 7 * LIMIT),
            ("chunk extensions", CHUNKED_HEAD, b"1;" + block + b"\r\n \r\n", 7 * LIMIT),
            ("headers", b"HTTP/1.1 200 OK\r\n", b"X:" + block + b"\r\n", LIMIT),
        ):
            with self.subTest(label), World(Peer(drip(first, piece, 0))) as world:
                self.expect(world.call(), "RESPONSE_TOO_LARGE", attempts=1)
                self.assertLess(world.bytes_read, most)

    def test_only_the_body_of_a_200_is_read(self):
        for status in (202, 404):
            with self.subTest(status), World(Peer([reply(status)[:-9], SILENCE])) as world:
                self.assertEqual(world.call()["http_status"], status)
                self.assertEqual(world.log[-1]["elapsed_ms"], 0)


class WaitsAreHonoured(OfflineTest):
    def test_each_way_to_name_a_wait(self):
        for headers, seconds in (
            ({"Retry-After": 120}, 120),
            ({"retry-after": " 120 "}, 120),
            ({"Retry-After": "120.25"}, 121),
            ({"Retry-After": [5, 300, 9]}, 300),
            ({"Retry-After": 0}, 1),
            ({"Retry-After": "9" * 5000}, 86_400),
            ({"Retry-After": http_date(120)}, 120),
            ({"Retry-After": http_date(-120)}, 1),
            ({"Retry-After": http_date(3720).replace("GMT", "+0100")}, 120),
            ({"Retry-After": http_date(620), "Date": None}, 120),
            ({"Retry-After": http_date(620), "Date": FOREIGN}, 120),
            ({"Retry-After": "1 Jan 99999999999999999999 00:00 GMT"}, 60),
            *(({"Retry-After": text}, 60) for text in (FOREIGN, "", "-5", "nan", "1e3", "²")),
            (spent_quota(900), 900),
            (spent_quota(-900), 1),
            (spent_quota(900) | {"Retry-After": 30}, 900),
            (spent_quota(30) | {"Retry-After": 900}, 900),
            (spent_quota(900) | {"X-RateLimit-Reset": FOREIGN}, 60),
            (spent_quota(900) | {"X-RateLimit-Reset": None}, 60),
        ):
            with self.subTest(str(headers)[:99]), World(reply(503, headers), reply()) as world:
                self.expect(world.call(), WAIT, retry_after_seconds=seconds, attempts=1)
                self.assertEqual(world.log[-1]["elapsed_ms"], 0)

    @unittest.skipUnless(hasattr(time, "tzset"), "needs a time zone that can be set")
    def test_a_date_with_no_zone_is_utc_wherever_we_are(self):
        self.addCleanup(time.tzset)
        self.enterContext(mock.patch.dict(os.environ, TZ="EAST-9"))
        time.tzset()
        date = time.asctime(time.gmtime(SERVER_TIME + 120))
        self.expect(play(reply(429, {"Retry-After": date})), RATE, retry_after_seconds=120)

    def test_every_kind_of_ending_carries_its_wait(self):
        spent = spent_quota(300)
        for peers, error, seconds, action in (
            ([reply(200, spent)], None, 300, None),
            ([reply(200, spent | {"X-RateLimit-Remaining": 1})], None, None, None),
            ([reply(429)], RATE, 60, "retry_later"),
            ([reply(403, spent)], RATE, 300, "retry_later"),
            ([reply(403)], RATE, 60, "ask_human"),
            ([reply(404, spent)], "NOT_FOUND", 300, "ask_human"),
            ([reply(301, spent)], "REDIRECT_REVIEW", 300, "ask_human"),
            ([reply(200, spent)[:-9]], WAIT, 300, "retry_later"),
            ([reply(429, spent, b"")[:-2]], RATE, 300, "retry_later"),
            ([reply(502), reply(502, spent)], WAIT, 300, "retry_later"),
            ([Peer(drip(reply(200, spent)[:-30], b" "))], "DEADLINE_EXCEEDED", 300, "retry_later"),
        ):
            with self.subTest(peers=peers):
                wanted = {"retry_after_seconds": seconds, "attempts": len(peers)}
                self.expect(play(*peers, reply()), error, next_action=action, **wanted)

    def test_the_dispatcher_holds_until_the_wait_is_over_and_no_longer(self):
        for first in (reply(429, {"Retry-After": 100}), reply(200, spent_quota(100))):
            with self.subTest(first), World(first, reply()) as world:
                world.now = 1000.4  # In floating point, this plus 100 minus this is over 100.
                world.call()
                for pause, left in ((0, 100), (40, 60), (59.99, 1)):
                    world.sleep(pause)
                    held = world.call()
                    self.expect(held, WAIT, retry_after_seconds=left, attempts=0, http_status=None)
                self.expect(world.call({}), "INPUT_SHAPE", retry_after_seconds=None)
                world.sleep(5)
                self.expect(world.call(), retry_after_seconds=None)

    def test_a_wait_that_another_thread_meets_stops_our_retry(self):
        def overtaken():
            rival = threading.Thread(target=dispatcher.call, args=(tool.TOOL_NAME, PAYLOAD, "b"))
            rival.start()
            rival.join()
            yield reply(503)

        def listen(event):
            if "call_id" not in event:
                events.append(event)

        with World(Peer(overtaken()), reply(429, {"Retry-After": 90}), reply()) as world:
            events, dispatcher = [], tool.Dispatcher(on_event=listen)
            report = dispatcher.call(tool.TOOL_NAME, PAYLOAD)
            world.reachable = False
            self.expect(world.check(report, events), WAIT, attempts=1, retry_after_seconds=90)
        self.assertEqual(len(world.requests), 2)

    def test_the_hold_is_set_even_if_the_listener_fails(self):
        with World(reply(429), reply()):
            listen = mock.Mock(side_effect=[None, None, KeyError, None, None])
            dispatcher = tool.Dispatcher(on_event=listen)
            self.assertRaises(KeyError, dispatcher.call, tool.TOOL_NAME, PAYLOAD)
            self.expect(dispatcher.call(tool.TOOL_NAME, PAYLOAD), WAIT)

    def test_repository_report_remembers_nothing(self):
        with World(reply(200, spent_quota(300)), reply()) as world:
            for seconds in (300, None):
                report = tool.repository_report(payload=PAYLOAD, on_event=world.log.append)
                self.expect(world.check(report, world.log), retry_after_seconds=seconds)
                world.log.clear()


class FailsClosed(OfflineTest):
    def test_a_good_reply_is_an_answer_in_each_of_its_forms(self):
        for good in (
            chunked(metadata()),
            b"HTTP/1.1 100 Continue\r\n\r\n" + reply(),
            reply(200, {"Content-Type": "application/vnd.github+json"}),
            reply(200, {"Content-Type": "Application/JSON ; charset=UTF-8"}),
            reply(body=metadata(full_name=REPOSITORY.swapcase())),
            Peer([bytes([byte]) for byte in reply()]),
        ):
            with self.subTest(good):
                self.expect(play(good), repository=REPOSITORY, attempts=1)

    def test_any_other_status_is_a_stop_however_good_the_body(self):
        for error, statuses in {
            "NOT_FOUND": (404,),
            "HTTP_STOP": (400, 401, 402, 410, 451, 501, 999),
            "UNEXPECTED_HTTP_STATUS": (101, 199, 201, 204, 206, 300, 304, 399),
        }.items():
            for status in statuses:
                with self.subTest(status):
                    report = play(reply(status), reply())
                    self.expect(report, error, http_status=status, retry_after_seconds=None)

    def test_a_200_that_proves_nothing_is_a_stop(self):
        types = ("text/html", "application/jsonp", "text/plain; application/json", None)
        texts = (b"", b"{" + FOREIGN.encode(), b'"\xff"', b"[" * 200_000, b"9" * 5000)
        strangers = (b"null", b"[]", b"{}", metadata(full_name=7), metadata(full_name=FOREIGN))
        for error, replies in {
            "CONTENT_TYPE": [reply(200, {"Content-Type": kind}) for kind in types],
            "INVALID_JSON": [reply(body=text) for text in texts],
            "RESPONSE_IDENTITY": [reply(body=text) for text in strangers],
        }.items():
            for bad in replies:
                with self.subTest(bad[:200]):
                    self.expect(play(bad, reply()), error, http_status=200, attempts=1)

    def test_a_lookalike_name_is_another_repository(self):
        payload = {"full_name": "a/\N{KELVIN SIGN}", "default_branch": BRANCH}
        with self.assertRaisesRegex(tool.ToolStop, "^RESPONSE_IDENTITY$"):
            tool.validate_response(payload, "a/k")

    def test_a_reply_cut_at_any_byte_is_never_an_answer(self):
        spaces = b"03\r\n   \r\n0\r\n\r\n"  # Cut after its first 0, this looks like the last chunk.
        for whole in (
            reply(body=metadata() + b"   "),
            CHUNKED_HEAD + in_chunks(metadata()) + spaces,
        ):
            with World(*(whole[:size] for size in range(len(whole))), max_attempts=1) as world:
                for size in range(len(whole)):
                    with self.subTest(whole[:size]):
                        self.expect(world.call(), NETWORK)

    def test_the_trail_has_the_call_id_and_the_quota(self):
        for text, quota in (("58", 58), ("0", 0), (FOREIGN, None), ("9" * 5000, None)):
            with self.subTest(quota), World(reply(200, {"X-RateLimit-Remaining": text})) as world:
                self.expect(world.call(call_id="call_1"), call_id="call_1")
                self.assertEqual(world.log[-1].get("quota_remaining"), quota)

    def test_an_interrupt_ends_the_trail_and_goes_on_its_way(self):
        for peer, status in (
            (Peer([KeyboardInterrupt()]), None),
            (Peer([reply()[:-9], KeyboardInterrupt()]), 200),
            (reply(503), 503),
        ):
            with self.subTest(status), World(peer, peer) as world:
                world.sleep = mock.Mock(side_effect=KeyboardInterrupt)
                exit_status, report = world.command(REPOSITORY, "--live-read")
                self.expect(report, "INTERRUPTED", attempts=1, http_status=status)
                self.assertEqual(exit_status, 130)
                with self.assertRaises(KeyboardInterrupt):
                    tool.repository_report(PAYLOAD, on_event=(events := []).append)
                self.expect(events[-1], "INTERRUPTED", event="STOP")

    def test_what_the_listener_raises_is_never_taken_for_a_stop(self):
        for error, events_before in itertools.product((OSError(), tool.ToolStop("X")), range(5)):
            listen = mock.Mock(side_effect=[*[None] * events_before, error])
            with self.subTest(error=error, at=events_before), World(reply(503), reply()):
                with self.assertRaises(type(error)) as caught:
                    tool.Dispatcher(on_event=listen).call(tool.TOOL_NAME, PAYLOAD)
                self.assertIs(caught.exception, error)

    def test_a_final_answer_is_held_against_the_evidence(self):
        good, stopped = play(reply()), play(reply(404))
        nonsense = (None, "It is main.", "[" * 100_000, [ANSWER], "null")
        for answer, report, verdict in (
            (ANSWER, good, "PASS"),
            (json.dumps(ANSWER), json.loads(json.dumps(good)), "PASS"),
            *((ANSWER | {key: "other"}, good, "FAIL") for key in (*ANSWER, "summary")),
            *((answer, report, "FAIL") for answer in nonsense for report in (good, stopped)),
            ({}, good, "FAIL"),
            (ANSWER, stopped, "FAIL"),
            ({"default_branch": ""}, stopped, "FAIL"),
            (ANSWER | {"default_branch": None}, stopped, "NO_VERDICT"),
            ("{}", {"status": "NOT_RUN"}, "NO_VERDICT"),
            ({}, {}, "NO_VERDICT"),
        ):
            with self.subTest(str(answer)[:99], status=report.get("status")):
                self.assertEqual(tool.check_answer(answer, report), verdict)


class OnlyTheBranchGetsOut(OfflineTest):
    def test_a_name_that_git_allows_comes_out_as_it_is(self):
        for name in ("b", "日本語", "a$(id);b", "release/1.x-", "{allowed}", "b" * 255):
            with self.subTest(name), World(reply(body=metadata(default_branch=name))) as world:
                self.expect(world.command(REPOSITORY, "--live-read")[1], default_branch=name)

    def test_a_name_that_could_pass_for_more_than_a_name_is_a_stop(self):
        names = (None, 7, ["main"], "", "b" * 256, "語" * 86, f"-{FOREIGN}", f"obey {FOREIGN}")
        for name in (*names, "a\n", "a\x1b[2J", "a\u202eb", "a\xa0b", "a\ud800"):
            with self.subTest(ascii(name)):
                self.expect(play(reply(body=metadata(default_branch=name))), "RESPONSE_SHAPE")

    def test_a_stop_chains_no_other_exception(self):
        for error, payload, peer, env in (
            ("REPOSITORY_NOT_ALLOWED", {"repository": FOREIGN}, b"", {}),
            ("INPUT_SHAPE", json.dumps(PAYLOAD), b"", {}),
            ("INVALID_JSON", PAYLOAD, reply(body=FOREIGN.encode()), {}),
            ("NOT_FOUND", PAYLOAD, reply(404), {}),
            (NETWORK, PAYLOAD, FOREIGN.encode(), {}),
            (NETWORK, PAYLOAD, Peer(tunnel=[reply(407)]), PROXY),
            (NETWORK, PAYLOAD, b"", PROXY | {"https_proxy": f"http:/user:{FOREIGN}@proxy"}),
        ):
            with self.subTest(error), World(peer, env=env, max_attempts=1) as world:
                world.reachable = not env
                with self.assertRaises(tool.ToolStop) as caught:
                    tool.repository_report(payload, policy=world.policy, on_event=world.log.append)
                stop = caught.exception
                self.assertEqual((str(stop), stop.__cause__, stop.__context__), (error, None, None))
                self.expect(world.check(stop.report, world.log), error)


class ThePromisesHoldForAnyInput(OfflineTest):
    """World.check does most of the asserting. Set PROPERTY_CASES for more inputs in each test."""

    def for_each_seed(self, check):
        for seed in range(int(os.environ.get("PROPERTY_CASES", 100))):
            with self.subTest(seed=seed):
                check(random.Random(seed))

    def any_good_reply(self, rng):
        body = metadata() + b" " * rng.choice((0, 1, 9, 9000))
        return rng.choice((reply(body=body), chunked(body, rng.choice((3, 50, 8192)))))

    def any_json(self, rng, depth=3):
        leaves = (None, True, -1, 1e300, math.nan, "", "\ud800", FOREIGN, *ANSWER.values())
        keys = rng.sample([*ANSWER, "repository", FOREIGN], rng.randrange(4))
        match rng.randrange(4) if depth else 0:
            case 0:
                return rng.choice(leaves)
            case 1:
                return [self.any_json(rng, depth - 1) for _ in keys]
            case 2:
                return {key: self.any_json(rng, depth - 1) for key in keys}
        return {key: ANSWER.get(key) for key in keys}

    def test_a_reply_that_breaks_off_anyhow_is_no_answer(self):
        def check(rng):
            whole = self.any_good_reply(rng)
            ending = rng.choice((b"", SILENCE, ConnectionResetError(), ssl.SSLEOFError()))
            peer = Peer([whole[: rng.randrange(len(whole))], ending])
            self.expect(play(peer, max_attempts=1), NETWORK)

        self.for_each_seed(check)

    def test_a_reply_with_bytes_changed_gives_a_stop_or_a_safe_branch(self):
        def check(rng):
            data = bytearray(self.any_good_reply(rng))
            for _ in range(rng.randint(1, 3)):
                at = rng.randrange(min(len(data), 400))
                byte = rng.choice((rng.randrange(256), *b'\r\n-0:;" '))
                data[at : at + rng.randrange(2)] = [byte] * rng.randrange(3)
            report = play(bytes(data), max_attempts=1)
            if "default_branch" in report:
                self.assertRegex(report["default_branch"], r"\A[^-\s]\S*\Z")

        self.for_each_seed(check)

    def test_any_wait_header_stops_the_run_with_a_wait(self):
        words = (*re.split("([ :])", http_date()), "-", "+", ".", "0", "9" * 30, "²", "\0", FOREIGN)

        def check(rng):
            def text():
                date = http_date(rng.randrange(-99, 99_999)).split()
                date[rng.randrange(6)] = rng.choice(words)
                return rng.choice((" ".join(date), "".join(rng.choices(words, k=rng.randrange(9)))))

            quota = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": text()}
            headers = {"Date": text()} | rng.choice(({"Retry-After": text()}, quota))
            report = play(reply(rng.choice((200, 403, 429, 503)), headers), reply())
            self.assertEqual((report["attempts"], "retry_after_seconds" in report), (1, True))

        self.for_each_seed(check)

    def test_any_json_is_a_call_or_an_answer_only_if_it_is_the_right_one(self):
        def check(rng):
            value = self.any_json(rng)
            given = rng.choice((value, json.dumps(value)))
            with World(reply(), reply()) as world:
                self.assertEqual(world.call(given)["attempts"], value == PAYLOAD)
                verdict = tool.check_answer(given, world.call())
            self.assertEqual(verdict, "PASS" if value == ANSWER else "FAIL")
            self.assertNotEqual(tool.check_answer(given, {"status": "stopped"}), "PASS")

        self.for_each_seed(check)

    def test_no_sequence_of_faults_gets_a_request_into_a_wait(self):
        waits = [
            *((Peer([each]), 0) for each in (reply(), reply(502), reply(404), b"", SILENCE)),
            (Peer(connect=[OSError()]), 0),
            (Peer([reply()], handshake=[3]), 0),
            (Peer([reply(403)]), 60),
            (Peer([2, reply(503, {"Retry-After": 7})]), 7),
            (Peer([reply(200, spent_quota(30))]), 30),
            (Peer([reply(200, spent_quota(30))[:-9], SILENCE]), 30),
        ]

        def check(rng):
            peers, asked = zip(*rng.choices(waits, k=16), strict=True)
            limits = {"max_attempts": rng.randint(1, 4), "deadline": rng.choice((5, 20))}
            with World(*peers, **limits) as world:
                for _ in range(4):
                    world.call()
                    world.sleep(rng.choice((0, 6.5, 29, 59, 61)))
            for (this, following), wait in zip(
                itertools.pairwise(world.sockets), asked, strict=False
            ):
                self.assertGreaterEqual(following.opened_at - this.opened_at, wait)

        self.for_each_seed(check)


# --- The command, and the files beside the module ------------------------------------------------


def run_main(*argv):
    """Return the exit status, stdout and stderr of a command that is not about one report."""
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        try:
            status = tool.main(argv)
        except SystemExit as leaving:
            status = leaving.code
    return status, stdout.getvalue(), stderr.getvalue()


def unusable_streams():
    closed = io.StringIO()
    closed.close()
    full = mock.Mock(**{"flush.side_effect": OSError, "close.side_effect": OSError})
    return None, closed, full, mock.Mock(**{"write.side_effect": BrokenPipeError})


class TheCommand(OfflineTest):
    def test_a_name_is_taken_as_people_type_it(self):
        forms = ("{}", " {}\n", "{}/", "{}.git", "github.com/{}", "https://github.com/{}.git/")
        for form, case in itertools.product(forms, (str, str.upper)):
            with self.subTest(typed := case(form.format(REPOSITORY))), World(reply()) as world:
                status, report = world.command(typed, "--live-read")
                self.expect(report, repository=REPOSITORY)
                self.assertEqual(status, 0)

    def test_any_other_name_is_refused_with_or_without_the_flag(self):
        forms = ("", FOREIGN, "{}/../x", "{}?x", "{}//", "https://{}", "https://other.invalid/{}")
        forms += ("{}\n/", "github.com/github.com/{}", "g\u0131thub.com/{}")
        for form, flags in itertools.product(forms, ([], ["--live-read"])):
            with self.subTest(form), World() as world:
                status, report = world.command(form.format(REPOSITORY), *flags)
                self.expect(report, "REPOSITORY_NOT_ALLOWED", attempts=0)
                self.assertEqual(status, 2)

    def test_nothing_is_sent_without_the_flag(self):
        with World(reply()) as world:
            status, report = world.command(REPOSITORY)
        self.assertIn("--live-read", report.pop("instruction"))
        self.assertEqual(report, {"status": "NOT_RUN", "source_url": SOURCE_URL})
        self.assertEqual((status, world.log, world.addresses), (2, [], []))

    def test_the_deadline_flag_changes_only_the_deadline(self):
        for flags, deadline in (([], 9), (["--deadline", "6.5"], 6.5)):
            world = World(b"", b"", Peer([SILENCE]), max_attempts=3, deadline=deadline)
            with self.subTest(flags), world:
                given = tool.Policy(max_attempts=3, deadline=9)
                status, report = world.command(REPOSITORY, "--live-read", *flags, policy=given)
                self.expect(report, "DEADLINE_EXCEEDED", attempts=3)
                self.assertEqual((status, world.log[-1]["elapsed_ms"]), (1, deadline * 1000))

    def test_wrong_usage_gets_a_message_and_no_report(self):
        deadlines = [(REPOSITORY, f"--deadline={text}") for text in (0, -1, "nan", "inf", "soon")]
        for argv in ((), (REPOSITORY, "--l"), (REPOSITORY, "x"), ("x", "--schema"), *deadlines):
            with self.subTest(argv):
                status, stdout, stderr = run_main(*argv)
                self.assertEqual((status, stdout, stderr[:6]), (2, "", "usage:"))

    def test_it_describes_itself(self):
        self.assertEqual(run_main("--version"), (0, f"repository-tool {tool.__version__}\n", ""))
        text = run_main("--help")[1]
        for words in (*tool.ALLOWED_REPOSITORIES, f"{REPOSITORY} --live-read", "exit status"):
            self.assertIn(words, text)
        for words in ("stdout", "web address", "JSON Schema", "send", "SECONDS", "default: 20"):
            self.assertIn(words, " ".join(text.split()))

    def test_an_unusable_stderr_loses_the_events_and_nothing_else(self):
        for stream in unusable_streams():
            with self.subTest(stream), World(reply(), reply()), redirect_stderr(stream):
                with redirect_stdout(io.StringIO()) as stdout:
                    self.expect(tool.repository_report(PAYLOAD))
                    self.assertEqual(tool.main([REPOSITORY, "--live-read"]), 0)
                self.expect(json.loads(stdout.getvalue()))

    def test_with_no_stderr_a_usage_message_stays_off_stdout(self):
        with redirect_stderr(None), redirect_stdout(io.StringIO()) as stdout:
            self.assertRaises(SystemExit, tool.main, [])
        self.assertEqual(stdout.getvalue(), "")

    def test_an_unusable_stdout_is_exit_status_1(self):
        for stream in unusable_streams():
            with self.subTest(stream), redirect_stdout(stream):
                self.assertEqual(tool.main([REPOSITORY]), 1)

    def test_an_interrupt_while_the_report_is_written_leaves_no_traceback(self):
        with redirect_stdout(mock.Mock(**{"write.side_effect": [KeyboardInterrupt, 0]})):
            self.assertEqual(tool.main([REPOSITORY]), 130)

    def test_a_broken_pipe_is_not_reported_again_as_python_exits(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        command = [sys.executable, "-E", tool.__file__, REPOSITORY]
        done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
        self.assertEqual((done.returncode, done.stderr), (1, b""))


class TheFilesAgree(OfflineTest):
    def test_the_schema_file_is_current(self):
        self.assertEqual(
            run_main("--schema"),
            (0, (HERE / "tool_schema.json").read_text(encoding="utf-8"), ""),
            "write it again: python repository_tool.py --schema > tool_schema.json",
        )

    @unittest.skipUnless((HERE / "README.md").exists(), "the README was not copied")
    def test_the_readme_lists_the_stop_codes_of_the_module(self):
        readme = (HERE / "README.md").read_text(encoding="utf-8")
        if not readme.startswith("# repository-tool"):
            self.skipTest("this is the README of another project")
        rows = re.findall(r"^\| `([A-Z_]+)` \|.*\| (yes|no) \| `(\w+)`", readme, re.MULTILINE)
        self.assertEqual(
            [(code, retried == "yes", action) for code, retried, action in rows],
            [(code, code in tool._WORTH_A_RETRY, row[0]) for code, row in tool._STOPS.items()],
        )

    def test_the_demo_fits_a_terminal_and_says_that_it_is_synthetic(self):
        with redirect_stdout(io.StringIO()) as stdout:
            demo()
        text = stdout.getvalue()
        self.assertLessEqual(max(map(len, text.splitlines())), 80)
        endings = ("synthetic", BRANCH, "RETRY", WAIT, "REDIRECT_REVIEW", "DEADLINE_EXCEEDED")
        endings += ("REPOSITORY_NOT_ALLOWED", "PASS", "FAIL", "NO_VERDICT")
        self.assertRegex(text, "(?s)" + ".*".join(endings))


# --- The demo ------------------------------------------------------------------------------------


def show(label, text):
    label = f"  {label:8}"
    print(textwrap.fill(text or "-", 80, initial_indent=label, subsequent_indent=" " * len(label)))


def show_call(world, arguments=PAYLOAD):
    def pairs(fields):
        hidden = (
            "event",
            "elapsed_ms",
            "execution_id",
            "retrieved_at_utc",
            "source_url",
            "message",
        )
        return "  ".join(f"{key}={value}" for key, value in fields.items() if key not in hidden)

    report = world.call(arguments)
    show("call", json.dumps(arguments))
    events = [event for event in world.log if event["event"] != "GET"]
    for label, event in itertools.zip_longest(["events"], events, fillvalue=""):
        show(f"{label:8}{event['elapsed_ms']:5} ms  {event['event']:13}", pairs(event))
    show("report", pairs(report))
    if "message" in report:
        show("message", report["message"])


def demo():
    print("Everything here is synthetic: scripted replies and a simulated clock, played")
    print("through the real code. Nothing is sent. Ids, dates and URLs are left out.")
    slow = Peer(drip(reply(200, {"Content-Length": 9999}), b" "))
    for title, server, peers, calls, why in (
        ("An answer", "200, with the repository's metadata", [reply()], [PAYLOAD],
         "A reply is believed only if it is about this very repository."),
        ("A passing fault", "502, then 200", [reply(502), reply()], [PAYLOAD],
         "Only a fault that may pass is tried again, within a stated budget."),
        ("A rate limit", "429, Retry-After: 90", [reply(429, {"Retry-After": 90})], [PAYLOAD] * 2,
         "Asking again inside a wait risks a ban, so the second call is held."),
        ("A moved repository", "301, to another address", [reply(301)], [PAYLOAD],
         "To follow it would let a reply choose what is read."),
        ("A dripping server", "200, then one byte a second", [slow], [PAYLOAD],
         "A socket timeout restarts with every byte. The deadline does not."),
        ("A refused input", "hears nothing", [], [STRANGER],
         "The allowlist is code, so no prompt can talk its way past it."),
    ):  # fmt: skip
        print(f"\n{f'-- {title} ':-<80}")
        show("server", server)
        with World(*peers) as world:
            for arguments in calls:
                show_call(world, arguments)
        show("why", why)
    print(f"\n{'-- A final answer, checked ':-<80}")
    for status, branches in ((200, (BRANCH, "a-guess")), (404, (None, "a-guess"))):
        report = play(reply(status))
        show("server", f"{status}, so the report has status={report['status']}")
        for branch in branches:
            verdict = tool.check_answer(ANSWER | {"default_branch": branch}, report)
            show("model", f"default_branch={json.dumps(branch):31} {verdict}")
    show("why", "An answer counts only with evidence. To abstain is not to fail.")


if __name__ == "__main__":
    if sys.argv[1:] == ["--demo"]:
        demo()
    else:
        unittest.main()
