"""Run the README's own code blocks: the commands, the SDK recipes and the closed loop."""

import asyncio
import io
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import unittest
import venv
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from unittest import mock

import anthropic
import httpx
import jsonschema
import openai
from mcp import ClientSession, StdioServerParameters, stdio_client
from stand_in import FOLDER, answer, send, serve

import repository_tool as tool
from test_repository_tool import ANSWER, PAYLOAD, STRANGER, World, reply, spent_quota

ROOT = Path(__file__).resolve().parent.parent
README = (ROOT / "README.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", README, re.MULTILINE | re.DOTALL)
# A block that is added to the README fails here until it has a check.
CONSOLE, SHELL, OPENAI, ANTHROPIC, MCP, LOOP = (code for kind, code in BLOCKS if kind != "text")
OUTCOMES = (
    (PAYLOAD, 200, None),
    (STRANGER, 200, "REPOSITORY_NOT_ALLOWED"),
    (PAYLOAD, 404, "NOT_FOUND"),
)


class Commands(unittest.TestCase):
    def test_the_first_command_prints_what_is_shown(self):
        command, shown = CONSOLE.removeprefix("$ python ").splitlines()
        with serve(send(answer())) as env:
            argv = [sys.executable, *command.split()]
            done = subprocess.run(argv, env=env, cwd=ROOT, capture_output=True, check=True)
        varying = dict.fromkeys(("execution_id", "retrieved_at_utc"), mock.ANY)
        self.assertEqual(json.loads(done.stdout), json.loads(shown) | varying)

    def test_the_other_commands_work_in_a_new_environment(self):
        venv.create(FOLDER / "reader", with_pip=True, symlinks=True)
        env = os.environ | {"PATH": f"{FOLDER}/reader/bin{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(["sh", "-ec", SHELL], env=env, cwd=ROOT, capture_output=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertTrue((FOLDER / "reader/bin/repository-tool").exists())

    def test_the_tests_pass_where_only_three_files_were_copied(self):
        (copy := FOLDER / "copy").mkdir()
        for name in ("repository_tool.py", "test_repository_tool.py", "tool_schema.json"):
            shutil.copy(ROOT / name, copy)
        command = [sys.executable, "-E", "-m", "unittest"]
        done = subprocess.run(command, cwd=copy, capture_output=True)
        self.assertEqual(done.returncode, 0, done.stderr)


class Recipes(unittest.TestCase):
    def converse(self, code, sdk, client_name, status, *model_replies):
        """Run a recipe against a scripted model, and return the requests that the SDK sent."""
        requests = []

        def model(request):
            requests.append(json.loads(request.content))
            return httpx.Response(200, json=model_replies[len(requests) - 1])

        http = self.enterContext(httpx.Client(transport=httpx.MockTransport(model)))
        client = partial(getattr(sdk, client_name), api_key="unused", http_client=http)
        with (
            mock.patch.object(sdk, client_name, client),
            World(reply(status)),
            redirect_stdout(io.StringIO()) as stdout,
            redirect_stderr(io.StringIO()),
        ):
            exec(code, {})
        self.assertEqual(stdout.getvalue(), "Done.\n")
        return requests

    def test_openai(self):
        last = {
            "output": [{"type": "message", "content": [{"type": "output_text", "text": "Done."}]}]
        }
        for arguments, status, error in OUTCOMES:
            call = {"type": "function_call", "id": "fc_1", "call_id": "call_1"}
            call |= {"name": tool.TOOL_NAME, "arguments": json.dumps(arguments)}
            first, second = self.converse(
                OPENAI, openai, "OpenAI", status, {"output": [call]}, last
            )
            (offered,), (_, echoed, result) = first["tools"], second["input"]
            self.assertEqual((offered["parameters"], offered["strict"]), (tool.TOOL_SCHEMA, True))
            self.assertEqual((echoed, result["call_id"]), (call, "call_1"))
            self.assertEqual(json.loads(result["output"]).get("error"), error)

    def test_anthropic(self):
        last = {"content": [{"type": "text", "text": "Done."}]}
        for arguments, status, error in OUTCOMES:
            use = {"type": "tool_use", "id": "toolu_1", "name": tool.TOOL_NAME, "input": arguments}
            script = ({"content": [use]}, last)
            first, second = self.converse(ANTHROPIC, anthropic, "Anthropic", status, *script)
            (echoed,), (result,) = (turn["content"] for turn in second["messages"][1:])
            self.assertEqual((first["tools"][0]["input_schema"], echoed), (tool.TOOL_SCHEMA, use))
            self.assertEqual((result["tool_use_id"], result["is_error"]), ("toolu_1", bool(error)))
            self.assertEqual(json.loads(result["content"]).get("error"), error)

    def test_mcp(self):
        async def session(env, name, arguments):
            server = StdioServerParameters(
                command=sys.executable, args=["-c", MCP], env=env, cwd=ROOT
            )
            async with stdio_client(server, log) as streams, ClientSession(*streams) as client:
                await client.initialize()
                return await client.list_tools(), await client.call_tool(name, arguments)

        log = self.enterContext((FOLDER / "mcp.log").open("w"))
        calls = [(tool.TOOL_NAME, *each) for each in OUTCOMES]
        for name, arguments, status, error in (*calls, ("other", PAYLOAD, 200, "UNKNOWN_TOOL")):
            with serve(send(reply(status))) as env:
                listed, result = asyncio.run(asyncio.wait_for(session(env, name, arguments), 60))
            self.assertEqual(listed.tools[0].inputSchema, tool.TOOL_SCHEMA)
            self.assertEqual(result.isError, bool(error))
            self.assertEqual(json.loads(result.content[0].text).get("error"), error)

    def test_the_schema_and_validate_input_agree(self):
        jsonschema.Draft202012Validator.check_schema(tool.TOOL_SCHEMA)
        values = (*tool.ALLOWED_REPOSITORIES, "PSF/requests", "psf/requests\n", "", None, 1, [], {})
        keys = ((), ("repository",), ("Repository",), ("repository", "more"))
        objects = itertools.starmap(dict.fromkeys, itertools.product(keys, values))
        for payload in (*values, *objects, [PAYLOAD], json.dumps(PAYLOAD)):
            if jsonschema.Draft202012Validator(tool.TOOL_SCHEMA).is_valid(payload):
                self.assertEqual(tool.validate_input(payload), payload["repository"])
            else:
                self.assertRaises(tool.ToolStop, tool.validate_input, payload)


class ClosedLoop(unittest.TestCase):
    def test_each_ending(self):
        call, refused = (
            {"name": tool.TOOL_NAME, "arguments": each} for each in (PAYLOAD, STRANGER)
        )
        right, wrong, abstain = ({"answer": each} for each in (ANSWER, ANSWER | {"x": 1}, {}))
        good, down = reply(), reply(503)
        short, long = (reply(429, {"Retry-After": seconds}) for seconds in (90, 900))
        # The last column is how many reports a person gets, or None for a verified answer.
        for label, moves, peers, slept, handed_over in (
            ("an answer", [call, right], [good], 0, None),
            ("on the last of the quota", [call, right], [reply(200, spent_quota(900))], 0, None),
            (
                "budgets apart",
                [refused, call, call, call, wrong, right],
                [short, down, good],
                95,
                None,
            ),
            ("no evidence", [right] * 3, [], 0, 0),
            ("too many mistakes", [refused, refused, call, wrong], [good], 0, 3),
            ("too many outages", [call, abstain, call], [down, down], 5, 2),
            ("too long a wait", [call, call], [long], 0, 1),
            ("a stop for a person", [call], [reply(404)], 0, 1),
            ("too many rounds", [call] * 8, [good] * 8, 0, 8),
        ):
            with self.subTest(label), World(*peers, max_attempts=1) as world:
                exec(LOOP, names := {})
                names["time"], started = world, world.now
                model = mock.Mock(side_effect=moves)
                ending = names["solve"](PAYLOAD["repository"], model, world.dispatcher)
                counts = model.call_count, len(world.requests), world.now - started
                self.assertEqual(counts, (len(moves), len(peers), slept))
                if handed_over is None:
                    self.assertEqual(ending["answer"], ANSWER)
                else:
                    self.assertEqual(len(ending["for_a_person"]), handed_over)

    def test_a_true_answer_to_another_question_does_not_pass(self):
        moves = [{"name": tool.TOOL_NAME, "arguments": PAYLOAD}, *[{"answer": ANSWER}] * 3]
        exec(LOOP, names := {})
        with World(reply()) as world:
            ending = names["solve"](
                "other/question", mock.Mock(side_effect=moves), world.dispatcher
            )
        self.assertEqual(list(ending), ["for_a_person"])


if __name__ == "__main__":
    unittest.main()
