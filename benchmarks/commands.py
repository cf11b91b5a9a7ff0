"""Every command and its Python function, as whole processes, beside the script or tool that a user would pick.

    python benchmarks/commands.py --torch-python OTHER_VENV/bin/python [JOB...]

Each job runs on a small synthetic input and on one ten times as large. A cold run has an empty cache, and a warm
run has the cache that the cold one left. Pretrained weights are downloaded beforehand. The other environment needs
torch, timm, torchmil, cleanvision, onnxscript, scikit-learn, matplotlib, pydicom and OpenSlide.
"""

import argparse
import itertools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from command_inputs import Inputs
from command_jobs import JOBS, Job

RIVALS = Path(__file__).resolve().parent / "rivals"
SIZES = {"small": 1, "large": 10}
RUNS = ("command-cold", "command-warm", "python-cold", "python-warm")
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Timing:
    seconds: float
    processor_seconds: float
    peak_bytes: int  # of the process and its children together


def measure(command: list[str], folder: Path, cache: Path) -> Timing:
    folder.mkdir()
    log, before, started, peak = folder / "log.txt", os.times(), time.perf_counter(), 0
    with log.open("w") as output:
        environment = os.environ | {"TFCYTO_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT)
        for poll in itertools.count():
            if process.poll() is not None:
                break
            if poll % 5 == 0:
                with suppress(psutil.Error):
                    family = (process, *process.children(recursive=True))
                    peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(POLL_SECONDS)
    seconds, after = time.perf_counter() - started, os.times()
    if process.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{log.read_text()}")
    return Timing(seconds, sum(after[2:4]) - sum(before[2:4]), peak)


def time_job(job: Job, inputs: Inputs, runs: list[str], torch_python: str | None) -> dict[str, Timing]:
    def words(template: str) -> list[str]:
        return [word.format_map(inputs) for word in shlex.split(template)]

    ways = {
        "command": [sys.executable, "-m", "tfcyto", *words(job.command)],
        "python": [sys.executable, "-c", f"import tfcyto; tfcyto.{job.python.format_map(inputs)}"],
    }
    timings = {}
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch, "cache")
        for run in runs:
            way, warmth = run.split("-")
            if warmth == "cold":
                shutil.rmtree(cache, ignore_errors=True)
            timings[run] = measure(ways[way], Path(scratch, run), cache)
        if torch_python:
            script, *arguments = words(job.rival.replace("OURS", f"../{runs[0]}/out"))
            python = sys.executable if job.rival_imports_tfcyto else torch_python
            timings["rival"] = measure(
                [python, str(RIVALS / script), *arguments], Path(scratch, "rival"), cache
            )
    return timings


def show(name: str, amount: str, timings: dict[str, Timing]) -> None:
    for run, timing in timings.items():
        rival = timings.get("rival", timing)
        ratio = f"{rival.seconds / timing.seconds:6.2f} times as fast" if rival is not timing else ""
        print(
            f"{name:16}{amount:>22}  {run:13}{timing.seconds:7.1f} s{timing.processor_seconds:7.1f} s of CPU"
            f"{timing.peak_bytes / 1e6:7.0f} MB{ratio}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; the default is all")
    parser.add_argument("--torch-python", help="without it, the rivals are left out")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument(
        "--runs", nargs="*", choices=RUNS, default=list(RUNS), help="none only makes the inputs"
    )
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the inputs for the next time")
    asked = parser.parse_args()
    if unknown := set(asked.jobs) - set(JOBS):
        parser.error(f"there is no job {min(unknown)}")
    if asked.runs and asked.runs[0].endswith("warm"):
        parser.error("the first run must be a cold one")
    with tempfile.TemporaryDirectory() as scratch:
        for name, size in itertools.product(asked.jobs or JOBS, asked.sizes):
            job = JOBS[name]
            inputs = Inputs((asked.inputs or Path(scratch)).resolve(), job.small * SIZES[size])
            timings = time_job(job, inputs, asked.runs, asked.torch_python if asked.runs else None)
            show(name, f"{inputs.amount:,} {job.unit}", timings)


if __name__ == "__main__":
    main()
