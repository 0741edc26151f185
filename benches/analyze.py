"""Measures `racemark analyze` beside Python's JSON parser, beside tracelint, and at two sizes.

Usage: python3 benches/analyze.py [--binary PATH] [--runs N] [--only NAME]... [--work FOLDER]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import workloads

MEGABYTE = 10**6
TRACELINT = "tracelint==0.14.0"
# It times itself, so that the interpreter's start and its freeing of the result are not held against it.
JSON_LOAD = """
import json, os, sys, time
start, cpu = time.perf_counter(), time.process_time()
document = json.load(open(sys.argv[1]))
print(time.perf_counter() - start, time.process_time() - cpu, flush=True)
os._exit(0)
"""
# A child's peak memory starts from its parent's, so each command is started by a fresh, small interpreter.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
print(seconds, cpu, usage.ru_maxrss, os.waitstatus_to_exitcode(status), file=sys.stderr)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int

    def __str__(self) -> str:
        return f"{self.seconds:7.3f} s {self.cpu_seconds:7.3f} s of CPU {self.peak_bytes / MEGABYTE:6.0f} MB"


@dataclass(frozen=True)
class Command:
    label: str
    words: list[str | Path]
    output: Path
    exit_code: int = 0
    times_itself: bool = False

    def run(self) -> Cost:
        with self.output.open("w") as output:
            launcher: list[str | Path] = [sys.executable, "-S", "-c", LAUNCHER, *self.words]
            stderr = subprocess.run(launcher, stdout=output, stderr=subprocess.PIPE, text=True, check=True).stderr
        *times, peak, code = stderr.split()[-4:]
        require(int(code) == self.exit_code, f"{self.label} exited with {code}: {stderr}")
        peak_bytes = int(peak) * (1 if sys.platform == "darwin" else 1024)
        seconds, cpu_seconds = map(float, self.output.read_text().split() if self.times_itself else times)
        return Cost(seconds, cpu_seconds, peak_bytes)


@dataclass(frozen=True)
class Bench:
    binary: Path
    work: Path
    runs: int

    def analyze(self, label: str, trace: Path) -> Command:
        return Command(label, [self.binary, "analyze", trace, "--format", "json"], trace.with_suffix(".report"))

    def compare(self, *commands: Command) -> list[Cost]:
        """The median cost of each. They take turns, so that a busy spell slows all alike."""
        rounds = [[command.run() for command in commands] for _ in range(self.runs)]
        costs = [
            Cost(
                statistics.median(cost.seconds for cost in own),
                statistics.median(cost.cpu_seconds for cost in own),
                max(cost.peak_bytes for cost in own),
            )
            for own in zip(*rounds, strict=True)
        ]
        for command, cost in zip(commands, costs, strict=True):
            print(f"  {command.label:<28}{cost}")
        return costs


def require(condition: bool, complaint: str) -> None:
    if not condition:
        sys.exit(complaint)


def check_report(command: Command, calls: int, findings: int | None = None) -> None:
    """A fast run counts only if it did the work."""
    report = json.loads(command.output.read_text())
    reviewed, listed = report["summary"]["total_tool_calls_reviewed"], len(report["findings"])
    print(f"  {command.label}: {reviewed:,} calls, {listed:,} findings")
    require(reviewed == calls, f"expected {calls} calls")
    require(listed == report["summary"]["race_conditions_found"] > 0, "the report does not list its findings")
    require(findings in (None, listed), f"expected {findings} findings")


def verdict(label: str, ratio: float, target: str, is_met: bool) -> None:
    print(f"  {label}: {ratio:.2f} (target {target}: {'met' if is_met else 'MISSED'})")


def against_json_load(bench: Bench) -> None:
    trace = bench.work / "otlp.json"
    calls = workloads.write_otlp(trace, 200 * MEGABYTE)
    size = trace.stat().st_size
    print(f"{size / MEGABYTE:.0f} MB of OTLP JSON")
    analyze = bench.analyze("racemark analyze", trace)
    load = Command("json.load", [sys.executable, "-c", JSON_LOAD, trace], bench.work / "load.txt", times_itself=True)
    ours, theirs = bench.compare(analyze, load)
    check_report(analyze, calls)
    verdict("time / json.load", ours.seconds / theirs.seconds, "at most 0.5", ours.seconds <= theirs.seconds / 2)
    verdict("memory / file", ours.peak_bytes / size, "under 1.5", ours.peak_bytes < size * 1.5)


def against_tracelint(bench: Bench) -> None:
    print("10,000 file reads and writes in one trace")
    venv, trace, tools, found = (bench.work / name for name in ["venv", "files.json", "tools.json", "lint.json"])
    if not (venv / "bin/tracelint").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", "--disable-pip-version-check", TRACELINT], check=True)
    unread = workloads.write_file_session(trace, 10_000)
    write = {"metadata": {"side_effecting": True, "requires": [{"tool": "read_file", "same": ["path"]}]}}
    tools.write_text(json.dumps({"tools": {"read_file": {}, "write_file": write}}))
    options: list[str | Path] = ["--format", "openinference", "--tools", tools, "--rules", "R9", "--json", found]
    words: list[str | Path] = [venv / "bin/tracelint", "check", trace, "--quiet", *options]
    analyze = bench.analyze("racemark analyze", trace)
    ours, theirs = bench.compare(analyze, Command("tracelint, R9 only", words, bench.work / "lint.txt", exit_code=2))
    check_report(analyze, 10_000, unread)
    require(found.read_text().count('"prerequisite_missing"') == unread, "tracelint did not find the same writes")
    verdict("tracelint / racemark", theirs.seconds / ours.seconds, "at least 20", theirs.seconds >= ours.seconds * 20)


def at_two_sizes(bench: Bench) -> None:
    sizes = [100_000, 1_000_000]
    shapes = {"on many keys": workloads.calls_apart, "overlapping on one key": workloads.calls_on_one_key}
    for title, generate in shapes.items():
        print(f"Plain calls, {title}")
        commands = []
        for size in sizes:
            trace = bench.work / f"{generate.__name__}-{size}.jsonl"
            workloads.write_calls(trace, generate(size))
            commands.append(bench.analyze(f"{size:,} calls", trace))
        small, large = bench.compare(*commands)
        for command, size in zip(commands, sizes, strict=True):
            check_report(command, size)
        for label, ratio in [("time", large.seconds / small.seconds), ("memory", large.peak_bytes / small.peak_bytes)]:
            verdict(f"{label}, large / small", ratio, "at most 12", ratio <= 12)


COMPARISONS: dict[str, Callable[[Bench], None]] = {
    "json": against_json_load,
    "tracelint": against_tracelint,
    "scale": at_two_sizes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--binary", type=Path, default=Path(__file__).parent.parent / "target/release/racemark")
    parser.add_argument("--runs", type=int, default=5, help="runs of each command; the median counts")
    parser.add_argument("--only", action="append", choices=COMPARISONS)
    parser.add_argument("--work", type=Path, help="keep the inputs and tracelint here, and not in a temporary folder")
    options = parser.parse_args()
    require(options.binary.is_file(), f"{options.binary} is missing; run `cargo build --release`")
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, median of {options.runs} runs")
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(options.binary.resolve(), options.work or Path(temporary), options.runs)
        bench.work.mkdir(parents=True, exist_ok=True)
        for name in options.only or COMPARISONS:
            COMPARISONS[name](bench)


if __name__ == "__main__":
    main()
