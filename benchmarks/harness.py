"""What the benchmarks share: clean environments for Seatrial and its peers, and one way to measure a process."""

import fcntl
import os
import platform
import shutil
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".cache" / "benchmarks"

# Inside a network namespace with loopback only, no peer can phone home.
_UNSHARE = ["unshare", "--net", "--map-root-user"]
ISOLATED = bool(shutil.which("unshare")) and subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0
_INSIDE = "BENCHMARK_IS_ISOLATED"
QUIET = {
    "BRAINTRUST_API_KEY": "",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "LOGFIRE_IGNORE_NO_CONFIG": "1",
    "DO_NOT_TRACK": "1",
    "TQDM_DISABLE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # Idle workers, whose CPU time is no part of receiving.
}


class Measured(NamedTuple):
    cpu: float
    wall: float
    megabytes: float
    stdout: str


def environment(name: str, *requirements: str, fresh: bool = False) -> Path:
    """The `bin` folder of a virtual environment that holds only these requirements."""
    folder = CACHE / name
    if (fresh and not os.environ.get(_INSIDE)) or not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", folder], check=True)
        install = [sys.executable, "-m", "pip", "--python", str(folder / "bin" / "python"), "install", "--quiet"]
        subprocess.run([*install, *requirements], check=True)
    return folder / "bin"


def isolate() -> None:
    """Starts this script again in a namespace that has only loopback. Call it once the environments are made."""
    os.environ.update(QUIET)
    if os.environ.get(_INSIDE):
        with socket.socket() as any_socket:  # SIOCSIFFLAGS: loopback is down in a new namespace.
            fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH14x", b"lo", 1))
    elif ISOLATED:
        os.execvpe(_UNSHARE[0], [*_UNSHARE, sys.executable, *sys.argv], os.environ | {_INSIDE: "1"})


def installed_megabytes(programs: Path) -> float:
    return sum(file.stat().st_size for file in (programs.parent / "lib").rglob("*") if file.is_file()) / 1e6


def measure(command: list[str | Path], folder: Path) -> Measured:
    with tempfile.TemporaryFile("w+") as out:
        started = time.perf_counter()
        process = subprocess.Popen(
            [*(_UNSHARE if ISOLATED else []), *command], cwd=folder, stdout=out, env=os.environ | QUIET
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        printed = out.read()
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}:\n{printed[-2000:]}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Measured(usage.ru_utime + usage.ru_stime, wall, megabytes, printed)


def median(runs: list[Measured]) -> Measured:
    cpu, wall, megabytes = (statistics.median(run[index] for run in runs) for index in range(3))
    return Measured(cpu, wall, megabytes, runs[-1].stdout)


def machine() -> str:
    network = "no network" if ISOLATED else "network NOT isolated"
    return f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {network}"


def report(what: str, value: float, target: float, unit: str = "", *, at_least: bool = False) -> None:
    met = value >= target if at_least else value <= target
    print(f"{what:<58} {value:>8.2f}{unit:<3} target {target:g}{unit:<3} {'met' if met else 'MISSED'}", flush=True)
