"""Mutate a copy of the module with cosmic-ray, and list the mutants that the tests let live."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONFIG = """
[cosmic-ray]
module-path = "repository_tool.py"
test-command = "python -B -m unittest --failfast"
timeout = 20
distributor.name = "local"
"""

with tempfile.TemporaryDirectory() as folder:
    for name in ("repository_tool.py", "test_repository_tool.py", "tool_schema.json"):
        shutil.copy(ROOT / name, folder)
    Path(folder, "config.toml").write_text(CONFIG)
    for step in ("baseline config.toml", "init config.toml db", "exec config.toml db", "dump db"):
        output = subprocess.check_output(["cosmic-ray", *step.split()], cwd=folder, text=True)

results = [json.loads(line) for line in output.splitlines()]
survivors = sorted(
    (job["mutations"][0]["start_pos"][0], line)
    for job, result in results
    if result["test_outcome"] == "survived"
    for line in result["diff"].splitlines()
    if line.startswith("+") and not line.startswith("+++")
)
for number, line in survivors:
    print(f"{number}: {line[1:].strip()}")
print(f"{len(results) - len(survivors)} of {len(results)} mutants killed")
