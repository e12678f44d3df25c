"""A tool that a model may call: what is the default branch of an allowlisted GitHub repository?

The question is small so that the boundary around it can be read whole. It promises:

1. Authority lives in code. No argument, flag, variable or reply widens the allowlist or changes
   the host or the method.
2. One fixed request: a GET over verified TLS, with no credential and no redirect followed.
3. Attempts, bytes and time are bounded. One deadline covers all from name lookup to last byte.
4. A requested wait is never ignored and never slept through. The run stops and says how long.
5. It fails closed. Every run ends in a verified answer or in one stop code, never in a guess.
6. The branch name is the only foreign text that reaches a report, an event or an exception.

The sections follow the way of a call: policy, stops, input, transport, judgement, run, doors.
"""

import argparse
import io
import json
import math
import re
import socket
import ssl
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stderr, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache, partial
from http.client import HTTPConnection, HTTPResponse, IncompleteRead
from typing import Any, TextIO
from urllib.error import HTTPError, URLError
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

__version__ = "1.0.0"

type JSONObject = dict[str, Any]
type Listener = Callable[[JSONObject], object]

# --- Policy and schema ---------------------------------------------------------------------------

# What is particular to GitHub. For another API, change this block and validate_response.
ALLOWED_REPOSITORIES = frozenset({"psf/requests", "python/cpython"})
TOOL_NAME = "get_default_branch"
_PURPOSE = "Read the default branch of an allowlisted public GitHub repository."
_ANSWER_KEY = "default_branch"
API_VERSION = "2026-03-10"
_HOST = "api.github.com"
_PATH = "/repos/{}"
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": API_VERSION,
    "User-Agent": f"repository-tool/{__version__}",
}
_MEDIA_TYPES = {"application/json", "application/vnd.github+json"}
_ENTRY = r"[A-Za-z0-9_-]{1,39}/(?!\.\.?$)[A-Za-z0-9._-]{1,100}"  # Safe to put in a URL as it is.
_PASTED_EXTRAS = r"^(https://)?github\.com/|(\.git)?/?$"  # What people paste around a name.
_QUOTA_LEFT, _QUOTA_RESET = "x-ratelimit-remaining", "x-ratelimit-reset"
_UNKNOWN_WAIT = 60  # GitHub asks for at least a minute when a limit names no wait.

TOOL_DESCRIPTION = f"{_PURPOSE} If it reports an error, follow next_action and do not guess."
MAX_BYTES = 262_144
_DAY = 86_400


class Policy:
    """What a run may read and how much it may spend. Immutable, and checked when it is made.

    Times are in seconds: io_timeout is for any one wait on the network, deadline for the run.
    """

    # Not a frozen dataclass, because importing dataclasses adds a sixth to the start-up time.
    allowed: frozenset[str]
    max_attempts: int
    retry_delay: float
    io_timeout: float
    deadline: float
    max_bytes: int

    def __init__(
        self,
        allowed: Iterable[str] = ALLOWED_REPOSITORIES,
        max_attempts: int = 2,
        retry_delay: float = 0.5,
        io_timeout: float = 8,
        deadline: float = 20,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        entries = list(allowed)
        if isinstance(allowed, str) or not entries:
            raise ValueError("allowed must be a collection of one or more names")
        for entry in entries:
            if not (isinstance(entry, str) and re.fullmatch(_ENTRY, entry)):
                raise ValueError(f"allowed must hold names of the form owner/name, not {entry!r}")
        vars(self)["allowed"] = frozenset(entries)
        above_zero = math.ulp(0)
        for name, value, types, least, most in (
            ("max_attempts", max_attempts, {int}, 1, math.inf),
            ("retry_delay", retry_delay, {int, float}, 0, _DAY),
            ("io_timeout", io_timeout, {int, float}, above_zero, _DAY),
            ("deadline", deadline, {int, float}, above_zero, sys.float_info.max),
            ("max_bytes", max_bytes, {int}, 1, math.inf),
        ):
            if not (type(value) in types and least <= value <= most):
                raise ValueError(f"{name} cannot be {value!r}")
            vars(self)[name] = value

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError("a Policy cannot be changed; make another")

    __delattr__ = __setattr__


def _schema(policy: Policy) -> JSONObject:
    """Tell a model what validate_input accepts. The schema is advice; the code enforces."""
    repository = {
        "type": "string",
        "enum": sorted(policy.allowed),
        "description": "The repository, spelled exactly as listed.",
    }
    return {
        "type": "object",
        "properties": {"repository": repository},
        "required": ["repository"],
        "additionalProperties": False,
    }


def _source_url(repository: str) -> str:
    return f"https://{_HOST}{_PATH.format(repository)}"


_DEFAULT_POLICY = Policy()
TOOL_SCHEMA = _schema(_DEFAULT_POLICY)

# --- Stops ---------------------------------------------------------------------------------------

# Each code has a next action and a fixed message, so no outsider writes into a model's context.
_STOPS = {
    "UNKNOWN_TOOL": ("fix_input",
        f"There is no tool of that name. Call {TOOL_NAME}."),
    "INPUT_SHAPE": ("fix_input",
        'The arguments are malformed or too long. Send a JSON object with one key, "repository".'),
    "REPOSITORY_NOT_ALLOWED": ("fix_input",
        "That repository is not on the allowlist. Use exactly one of: {allowed}."),
    "RATE_OR_PERMISSION_REVIEW": ("retry_later",
        f"{_HOST} refused the request, for a rate limit or for lack of permission. "
        "Send nothing for retry_after_seconds, and have a person check access if it lasts."),
    "SERVER_WAIT_REVIEW": ("retry_later",
        f"{_HOST} has asked for a wait. Call again after retry_after_seconds."),
    "SERVER_UNAVAILABLE": ("retry_later",
        f"{_HOST} answered with a temporary server error. Try again later."),
    "NETWORK_STOP": ("retry_later",
        f"Could not reach {_HOST}, or its reply broke off. "
        "Check the network connection and any HTTPS_PROXY setting, then try again."),
    "DEADLINE_EXCEEDED": ("retry_later",
        "The deadline passed before a whole reply arrived. Check the network, or try again later."),
    "TLS_UNTRUSTED": ("ask_human",
        "The server's certificate did not verify. Point SSL_CERT_FILE at the roots that you "
        "trust, or on macOS run Python's Install Certificates.command."),
    "REDIRECT_REVIEW": ("ask_human",
        f"{_HOST} answered with a redirect, which is never followed. "
        "If the repository has moved, a person must put its new name on the allowlist."),
    "NOT_FOUND": ("ask_human",
        f"{_HOST} shows no such repository: it is deleted or private. Review the allowlist."),
    "HTTP_STOP": ("ask_human",
        f"{_HOST} rejected the request; see http_status. For 400 or 410, review API_VERSION."),
    "UNEXPECTED_HTTP_STATUS": ("ask_human",
        "The reply is neither an answer nor an error. Look up its http_status."),
    "CONTENT_TYPE": ("ask_human",
        "The reply is not labelled as JSON. Check whether a proxy answers in the server's place."),
    "RESPONSE_TOO_LARGE": ("ask_human",
        "The reply is over the size limit. Inspect source_url before raising max_bytes."),
    "INVALID_JSON": ("ask_human",
        "The reply's body is not valid JSON. Inspect source_url."),
    "RESPONSE_IDENTITY": ("ask_human",
        "The reply is not about the repository that was asked for. Inspect source_url."),
    "RESPONSE_SHAPE": ("ask_human",
        "The reply has no branch name that is safe to pass on. Inspect source_url."),
    "INTERRUPTED": ("ask_human",
        "The run was interrupted before it had an answer. Run it again if you still need one."),
}  # fmt: skip
_STATUS_STOPS = {
    **dict.fromkeys((301, 302, 303, 307, 308), "REDIRECT_REVIEW"),
    **dict.fromkeys((403, 429), "RATE_OR_PERMISSION_REVIEW"),
    **dict.fromkeys((500, 502, 503, 504), "SERVER_UNAVAILABLE"),
    404: "NOT_FOUND",
}
_WORTH_A_RETRY = {"SERVER_UNAVAILABLE", "NETWORK_STOP"}


class ToolStop(Exception):
    """There is no answer. str(stop) is the code, and stop.report the report if there was a run."""

    def __init__(self, code: str, report: JSONObject | None = None) -> None:
        super().__init__(code)
        self.report = report


# --- Input ---------------------------------------------------------------------------------------

_NOT_JSON = object()


def validate_input(payload: object, policy: Policy = _DEFAULT_POLICY) -> str:
    """Return the allowlist entry that payload names exactly, or raise ToolStop."""
    if not isinstance(payload, dict) or payload.keys() != {"repository"}:
        raise ToolStop("INPUT_SHAPE")
    for entry in policy.allowed:
        if entry == payload["repository"]:
            return entry  # Our text goes into the URL, never the caller's.
    raise ToolStop("REPOSITORY_NOT_ALLOWED")


def _parse_json(text: str | bytes) -> object:
    # A stop raised from here would keep the text in its __context__, even "from None".
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return _NOT_JSON


def _from_model(value: object) -> object:
    """Take a value as SDKs hand it over: parsed already, or as JSON text."""
    if isinstance(value, str):
        return _parse_json(value) if len(value) <= MAX_BYTES else _NOT_JSON
    return value


def _from_person(text: str, policy: Policy) -> str | None:
    """Find the allowlist entry that a person typed or pasted."""
    name = re.sub(_PASTED_EXTRAS, "", text.strip(), flags=re.IGNORECASE | re.ASCII)
    return next((entry for entry in sorted(policy.allowed) if _same_name(name, entry)), None)


def _same_name(name: object, entry: str) -> bool:
    # ASCII only, since lower() also turns the Kelvin sign into a k.
    return isinstance(name, str) and name.isascii() and name.lower() == entry.lower()


# --- Transport: the only code that touches the network -------------------------------------------

_HEAD_ROOM = 131_072  # Bytes for a reply's status line and headers.
_TIMER_SLACK = 0.02  # Where the clock ticks coarsely, a timeout can fire this much early.


class _Budget:
    """One run's policy, and the time that it has left."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.started = time.monotonic()

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def left(self) -> float:
        return max(self.policy.deadline - self.elapsed(), 0)

    def timeout(self) -> float:
        """Return how long the next wait on the network may take."""
        if left := self.left():
            return min(left, self.policy.io_timeout)
        raise TimeoutError


class _Reply:
    """What one attempt got, as plain values. If it failed on the way, fault is the stop code."""

    status: int | None = None
    headers: Sequence[tuple[str, str]] = ()
    body = b""
    fault: str | None = None

    def header_values(self, name: str) -> list[str]:
        return [value.strip() for key, value in self.headers if key.lower() == name]

    def header(self, name: str) -> str:
        return next(iter(self.header_values(name)), "")


def _fetch(url: str, budget: _Budget, reply: _Reply) -> None:
    """Send the GET. Fill in reply as it arrives, so that a wait counts even if the body fails."""
    try:
        opener = build_opener(_Handler(budget), _NoRedirects)
        # A new Request each time: a proxy rewrites it, and reused it ends up in plain text.
        request = Request(url, headers=_HEADERS, method="GET")
        try:
            opened = opener.open(request, timeout=budget.timeout())
        except HTTPError as error:  # urllib raises every status but 2xx. It is a reply even so.
            opened = error
        with opened as response:
            reply.status, reply.headers = response.status, list(response.headers.items())
            if reply.status == 200:
                reply.body = response.read(budget.policy.max_bytes + 1)
    except Exception as error:  # urllib raises far more than URLError, and quotes the peer.
        match error.reason if isinstance(error, URLError) else error:
            case ToolStop() as stop:
                reply.fault = str(stop)
            case ssl.SSLCertVerificationError():
                reply.fault = "TLS_UNTRUSTED"
            case TimeoutError() if budget.left() < _TIMER_SLACK:
                reply.fault = "DEADLINE_EXCEEDED"
            case _:
                reply.fault = "NETWORK_STOP"


class _NoRedirects(HTTPRedirectHandler):
    """Declines a redirect before urllib parses its Location, which can itself fail."""

    http_error_301 = http_error_302 = http_error_303 = http_error_307 = http_error_308 = (
        lambda *_: None
    )


class _Handler(HTTPSHandler):
    """Has urllib, which still chooses the proxy, connect through _Connection."""

    def __init__(self, budget: _Budget) -> None:
        tls = _tls_context(ssl.get_default_verify_paths())
        super().__init__(context=tls)  # Given none, it would load the roots again.
        self.connection = partial(_Connection, tls=tls, budget=budget)

    def https_open(self, req: Request) -> HTTPResponse:
        return self.do_open(self.connection, req)


@cache
def _tls_context(_cache_key: ssl.DefaultVerifyPaths) -> ssl.SSLContext:
    """Load the roots once, as that is slow, and again only if their paths have changed."""
    # Verifies as ssl.create_default_context does, but that writes secrets to SSLKEYLOGFILE.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_default_certs()
    return context


class _Connection(HTTPConnection):
    """HTTPS in which every step gets only the time that the run has left."""

    default_port = 443

    def __init__(self, host: str, timeout: float, tls: ssl.SSLContext, budget: _Budget) -> None:
        super().__init__(host, timeout=timeout)
        self.tls, self.budget = tls, budget
        self._create_connection = _dial
        self.response_class = partial(_Response, budget=budget)  # type: ignore[assignment]

    def connect(self) -> None:
        super().connect()  # Name lookup, TCP and a proxy's tunnel.
        self.sock.settimeout(self.budget.timeout())  # This bounds the handshake as a whole.
        self.sock = self.tls.wrap_socket(self.sock, server_hostname=_HOST)


def _dial(address: tuple[str, int], timeout: float, *_: object) -> socket.socket:
    """Connect within timeout. Name lookup has no timeout of its own, so a thread does the waiting.

    The thread sends nothing. One that made the whole request could do so after we gave up.
    """
    outcomes: list[socket.socket | Exception] = []  # The first counts: the thread's or our timeout.

    def connect() -> None:
        try:
            sock = socket.create_connection(address, timeout)
        except Exception as error:
            outcomes.append(error)
        else:
            outcomes.append(sock)
            if outcomes[0] is not sock:
                sock.close()

    thread = threading.Thread(target=connect, daemon=True)
    try:
        thread.start()
        thread.join(timeout)
    finally:
        outcomes.append(TimeoutError())
    if isinstance(outcomes[0], Exception):
        raise outcomes[0]
    return outcomes[0]


class _Response(HTTPResponse):
    """A reply, GitHub's or a proxy's, that is read through _Wire and notices being cut short."""

    def __init__(self, sock: socket.socket, method: str, budget: _Budget) -> None:
        super().__init__(sock, method=method)
        self.wire = _Wire(sock, self.fp.detach(), budget)
        self.fp = io.BufferedReader(self.wire)

    def read(self, amt: int) -> bytes:  # type: ignore[override]
        # http.client lets the stream end early in silence. Only an unframed body may end that way.
        unframed = not self.wire.ended and self.length is None and not self.chunked
        self.wire.room += 6 * amt  # In chunks of one byte, a body takes six times its size.
        body = bytearray()  # In pieces: one large read would keep every small chunk as an object.
        while len(body) < amt and (piece := super().read(min(amt - len(body), 16_384))):
            body += piece
        if self.wire.ended and not unframed:
            raise IncompleteRead(b"")
        return bytes(body)


class _Wire(io.RawIOBase):
    """A socket's bytes, within the time and the room that are left."""

    def __init__(self, sock: socket.socket, stream: io.RawIOBase, budget: _Budget) -> None:
        self.sock, self.stream, self.budget = sock, stream, budget
        self.room, self.ended = _HEAD_ROOM, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self.room < 0:  # read(n) is no bound: given a chunk size of -1, it reads on for ever.
            raise ToolStop("RESPONSE_TOO_LARGE")
        self.sock.settimeout(self.budget.timeout())  # Set only once, it restarts with every byte.
        count = self.stream.readinto(buffer) or 0
        self.room -= count
        self.ended = not count
        return count

    def close(self) -> None:
        self.stream.close()
        super().close()


# --- Judgement: pure functions from a reply to an answer or a stop -------------------------------


def _judge(reply: _Reply, repository: str, max_bytes: int) -> str:
    """Return the default branch that reply proves, or raise ToolStop."""
    if reply.status and reply.status != 200:
        otherwise = "HTTP_STOP" if reply.status >= 400 else "UNEXPECTED_HTTP_STATUS"
        raise ToolStop(_STATUS_STOPS.get(reply.status, otherwise))
    if reply.fault:
        raise ToolStop(reply.fault)
    if reply.header("content-type").partition(";")[0].strip().lower() not in _MEDIA_TYPES:
        raise ToolStop("CONTENT_TYPE")
    if len(reply.body) > max_bytes:
        raise ToolStop("RESPONSE_TOO_LARGE")
    if (payload := _parse_json(reply.body)) is _NOT_JSON:
        raise ToolStop("INVALID_JSON")
    return validate_response(payload, repository)


def validate_response(payload: object, repository: str) -> str:
    """Return the default branch from GitHub's parsed reply about repository, or raise ToolStop."""
    if not isinstance(payload, dict) or not _same_name(payload.get("full_name"), repository):
        raise ToolStop("RESPONSE_IDENTITY")
    branch = payload.get("default_branch")
    # This text gets out, so it must not pass for a sentence, a terminal escape or an option.
    if not (
        isinstance(branch, str)
        and branch.isprintable()
        and " " not in branch
        and not branch.startswith("-")
        and 1 <= len(branch.encode()) <= 255
    ):
        raise ToolStop("RESPONSE_SHAPE")
    return branch


def _named_wait(reply: _Reply, local_time: float) -> int:
    """Return the longest wait that reply names, in whole seconds, or 0 if it names none."""
    now = _http_date(reply.header("date")) or local_time  # The local clock may have drifted.

    def until(moment: float | None) -> float:
        return _UNKNOWN_WAIT if moment is None else moment - now

    waits = []
    for text in reply.header_values("retry-after"):
        seconds = _number(text)
        waits.append(until(_http_date(text)) if seconds is None else seconds)
    if _quota_left(reply) == 0:
        waits.append(until(_number(reply.header(_QUOTA_RESET))))
    return math.ceil(min(max(1, *waits), _DAY)) if waits else 0


def _quota_left(reply: _Reply) -> int | None:
    text = reply.header(_QUOTA_LEFT)
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) else None


def _http_date(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()  # With no zone, it is UTC.
    return None


# --- The run -------------------------------------------------------------------------------------


class _Hold:
    """The time before which nothing may be sent. Threads may share it."""

    def __init__(self) -> None:
        self.until = time.monotonic()
        self.lock = threading.Lock()

    def extend(self, seconds: int) -> None:
        with self.lock:
            self.until = max(self.until, time.monotonic() + seconds)

    def seconds_left(self) -> int:
        left = round(self.until - time.monotonic(), 6)  # Or float error could add a whole second.
        return max(math.ceil(left), 0)


class _Run:
    """One call, from START to its one ending. Each step returns a stop code, or None to go on."""

    def __init__(
        self, policy: Policy, on_event: Listener, call_id: object = None, hold: _Hold | None = None
    ) -> None:
        self.policy, self.on_event, self.hold = policy, on_event, hold or _Hold()
        self.budget = _Budget(policy)
        self.ids = _present(execution_id=str(uuid.uuid4()), call_id=call_id)
        self.repository = ""
        self.attempts = self.wait = 0
        self.reply = _Reply()
        self.answer: JSONObject = {}
        self.error: str | None = "INTERRUPTED"  # Until the run gets to an ending of its own.

    def execute(self, name: object, payload: object) -> JSONObject:
        try:
            self.emit("START")
            self.error = self.admit(name, payload) or self.ask()
        except KeyboardInterrupt:
            self.emit_ending()
            raise
        self.emit_ending()
        return self.report()

    def admit(self, name: object, payload: object) -> str | None:
        if name != TOOL_NAME:
            return "UNKNOWN_TOOL"
        try:
            self.repository = validate_input(payload, self.policy)
        except ToolStop as stop:
            return str(stop)
        return None

    def ask(self) -> str | None:
        """Attempt until there is an ending. The hold comes first: any thread may have set it."""
        while not (held := self.hold.seconds_left()):
            error = self.attempt()
            if error not in _WORTH_A_RETRY:
                return error
            if self.wait:
                return "SERVER_WAIT_REVIEW"
            pause = self.policy.retry_delay
            if self.attempts == self.policy.max_attempts or pause >= self.budget.left():
                return error
            self.emit("RETRY", **self.failure(error))
            time.sleep(min(pause, self.budget.left()))  # The listener may have used up some time.
        self.wait = held
        return "SERVER_WAIT_REVIEW"

    def attempt(self) -> str | None:
        self.attempts += 1
        self.reply = _Reply()
        self.emit(
            "TOOL_ATTEMPT",
            attempt=self.attempts,
            attempts_left=self.policy.max_attempts - self.attempts,
            seconds_left=round(self.budget.left(), 3),
        )
        _fetch(_source_url(self.repository), self.budget, self.reply)
        unnamed = _UNKNOWN_WAIT if self.reply.status in (403, 429) else 0
        self.wait = _named_wait(self.reply, time.time()) or unnamed
        self.hold.extend(self.wait)
        try:
            branch = _judge(self.reply, self.repository, self.policy.max_bytes)
        except ToolStop as stop:
            return str(stop)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        self.answer = {_ANSWER_KEY: branch, "retrieved_at_utc": now}
        return None

    def emit(self, event: str, **details: object) -> None:
        elapsed_ms = round(self.budget.elapsed() * 1000)
        self.on_event(_present(event=event, **details, elapsed_ms=elapsed_ms, **self.ids))

    def emit_ending(self) -> None:
        if self.error:
            self.emit("STOP", **self.failure(self.error))
        else:
            quota = _quota_left(self.reply)
            self.emit("TOOL_SUCCESS", attempt=self.attempts, quota_remaining=quota)

    def failure(self, error: str) -> JSONObject:
        wait = self.wait or None
        return _present(error=error, http_status=self.reply.status, retry_after_seconds=wait)

    def report(self) -> JSONObject:
        if self.error:
            next_action, message = _STOPS[self.error]
            if self.reply.status == 403 and not _named_wait(self.reply, time.time()):
                next_action = "ask_human"  # It may be a block, which no wait will lift.
            message = message.format(allowed=", ".join(sorted(self.policy.allowed)))
            report = _present(status="stopped", **self.failure(self.error))
            report.update(message=message, next_action=next_action)
        else:
            report = _present(status="ok", **self.answer, retry_after_seconds=self.wait or None)
        if self.repository:
            report.update(repository=self.repository, source_url=_source_url(self.repository))
        return {**report, "attempts": self.attempts, **self.ids}


def _present(**fields: object) -> JSONObject:
    return {key: value for key, value in fields.items() if value is not None}


# --- The doors: for a program, for a model, for a person -----------------------------------------


def _write(stream: TextIO, text: str) -> bool:
    """Write text in one piece. Return False if the stream is None, closed, full or broken."""
    with suppress(AttributeError, OSError, ValueError):
        stream.write(text)
        stream.flush()
        return True
    return False


def _to_stderr(event: JSONObject) -> None:
    _write(sys.stderr, json.dumps(event) + "\n")


def repository_report(
    payload: object,
    *,
    policy: Policy = _DEFAULT_POLICY,
    on_event: Listener = _to_stderr,
    call_id: object = None,
) -> JSONObject:
    """Return the report of a verified answer, or raise ToolStop with the report of the stop.

    Nothing is remembered between calls, so the caller must honour retry_after_seconds.
    """
    run = _Run(policy, on_event, call_id)
    report = run.execute(TOOL_NAME, payload)
    if run.error:
        raise ToolStop(run.error, report)
    return report


class Dispatcher:
    """The door for a model's tool calls. While a wait lasts, it holds the calls of every thread."""

    def __init__(self, policy: Policy = _DEFAULT_POLICY, on_event: Listener = _to_stderr) -> None:
        self.schema = _schema(policy)
        self._new_run = partial(_Run, policy, on_event, hold=_Hold())

    def call(self, name: object, arguments: object, call_id: object = None) -> JSONObject:
        """Return a report, whatever the model or the network does. arguments may be JSON text."""
        return self._new_run(call_id).execute(name, _from_model(arguments))


def check_answer(answer: object, report: JSONObject) -> str:
    """Hold a model's final answer, a dict or JSON text, against the report that is its evidence.

    PASS is exactly the evidence. NO_VERDICT has none and claims no branch. All else is FAIL.
    """
    claim = _from_model(answer)
    if report.get("status") == "ok":
        evidence = {key: report[key] for key in ("repository", _ANSWER_KEY, "source_url")}
        return "PASS" if claim == evidence else "FAIL"
    abstains = isinstance(claim, dict) and claim.get(_ANSWER_KEY) is None
    return "NO_VERDICT" if abstains else "FAIL"


_EPILOG = """\
allowlist: {allowed}

examples:
  %(prog)s {example}
  %(prog)s {example} --live-read --deadline 5

exit status:
  0 answer, 1 stop, 2 nothing sent (refused, no --live-read, wrong usage),
  130 interrupted"""


def _parser(policy: Policy) -> argparse.ArgumentParser:
    names = sorted(policy.allowed)
    parser = argparse.ArgumentParser(
        description=f"{_PURPOSE}\nOne JSON report goes to stdout, and JSON events go to stderr.",
        epilog=_EPILOG.format(allowed=", ".join(names), example=names[0]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # Or a stray --l would turn the network on.
    )
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("repository", nargs="?", help="an allowlisted name, or its web address")
    subject.add_argument("--schema", action="store_true", help="print the input's JSON Schema")
    parser.add_argument("--live-read", action="store_true", help="send the request")
    parser.add_argument(
        "--deadline",
        type=float,
        default=policy.deadline,
        metavar="SECONDS",
        help="time for the whole run, above 0 (default: %(default)s)",
    )
    parser.add_argument("--version", action="version", version=f"repository-tool {__version__}")
    return parser


def _command(argv: Sequence[str] | None, policy: Policy) -> tuple[str, int]:
    """Return the text for stdout and the exit status."""
    parser = _parser(policy)
    args = parser.parse_args(argv)
    try:
        policy = Policy(**{**vars(policy), "deadline": args.deadline})
    except ValueError:
        parser.error("--deadline takes a finite number above 0")
    if args.schema:
        return json.dumps(_schema(policy), indent=2), 0
    repository = _from_person(args.repository, policy)
    if repository and not args.live_read:
        instruction = "Nothing was sent. Add --live-read to send the request."
        url = _source_url(repository)
        return json.dumps({"status": "NOT_RUN", "instruction": instruction, "source_url": url}), 2
    run = _Run(policy, _to_stderr)
    with suppress(KeyboardInterrupt):
        run.execute(TOOL_NAME, {"repository": repository})
    status = {None: 0, "REPOSITORY_NOT_ALLOWED": 2, "INTERRUPTED": 130}.get(run.error, 1)
    return json.dumps(run.report()), status


def main(argv: Sequence[str] | None = None, policy: Policy = _DEFAULT_POLICY) -> int:
    """Run the command line and return its exit status."""
    try:
        with redirect_stderr(sys.stderr or io.StringIO()):  # With none, argparse would use stdout.
            text, status = _command(argv, policy)
        return status if _write(sys.stdout, text + "\n") else 1
    except KeyboardInterrupt:  # Before or after the run, so there is no report to give.
        return 130
    finally:
        for stream in (sys.stdout, sys.stderr):
            if stream and not _write(stream, ""):
                with suppress(OSError):  # Left open, it fails again at exit, with status 120.
                    stream.close()


if __name__ == "__main__":
    sys.exit(main())
