"""Install the project in both ways, outside the checkout, and run the command over real TLS."""

import json
import subprocess
import sys
import venv
from pathlib import Path

from stand_in import BRANCH, FOLDER, HOST, answer, send, serve

ROOT = Path(__file__).resolve().parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def install(name: str, *sources: object) -> Path:
    """Install into a new, empty environment and return its folder of commands."""
    builder = venv.EnvBuilder(symlinks=sys.platform != "win32")
    builder.create(FOLDER / name)
    paths = builder.ensure_directories(FOLDER / name)
    subprocess.run([*PIP, "--python", paths.env_exe, "install", *map(str, sources)], check=True)
    return Path(paths.bin_path)


def check(commands: Path) -> None:
    for label, name, changes, wanted in (
        ("an answer", HOST, {}, (0, BRANCH, None)),
        ("another's certificate", "other.invalid", {}, (1, None, "TLS_UNTRUSTED")),
        ("an unknown issuer", HOST, {"SSL_CERT_FILE": "absent"}, (1, None, "TLS_UNTRUSTED")),
    ):
        with serve(send(answer()), name=name) as env:
            command = [commands / "repository-tool", "psf/requests", "--live-read"]
            done = subprocess.run(command, env=env | changes, cwd=FOLDER, capture_output=True)
        report = json.loads(done.stdout)
        assert (done.returncode, report.get("default_branch"), report.get("error")) == wanted, done
        print(f"ok: installed from {commands.parent.name}, {label}")


if __name__ == "__main__":
    subprocess.run([*PIP, "wheel", "--wheel-dir", FOLDER, ROOT], check=True)
    check(install("wheel", *FOLDER.glob("*.whl")))
    check(install("git", f"git+{ROOT.as_uri()}"))
