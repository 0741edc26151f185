"""Measures `racemark analyze` beside Python's JSON parser, and at two sizes.

Usage: python3 benches/analyze.py [--binary PATH] [--runs N] [--only NAME]... [--work FOLDER] [--log FILE]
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
# It times itself, so that the interpreter's start and its freeing of the result are not held against it.
JSON_LOAD = """
import json, os, sys, time
start, cpu = time.perf_counter(), time.process_time()
document = json.load(open(sys.argv[1]))
print(time.perf_counter() - start, time.process_time() - cpu, flush=True)
os._exit(0)
"""
JSON_LOADS = """
import json, sys, time
start, cpu = time.perf_counter(), time.process_time()
calls = [json.loads(line) for line in open(sys.argv[1])]
print(time.perf_counter() - start, time.process_time() - cpu, flush=True)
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
    times_itself: bool = False

    def run(self) -> Cost:
        with self.output.open("w") as output:
            launcher: list[str | Path] = [sys.executable, "-S", "-c", LAUNCHER, *self.words]
            stderr = subprocess.run(launcher, stdout=output, stderr=subprocess.PIPE, text=True, check=True).stderr
        *times, peak, code = stderr.split()[-4:]
        require(int(code) == 0, f"{self.label} exited with {code}: {stderr}")
        peak_bytes = int(peak) * (1 if sys.platform == "darwin" else 1024)
        seconds, cpu_seconds = map(float, self.output.read_text().split() if self.times_itself else times)
        return Cost(seconds, cpu_seconds, peak_bytes)


@dataclass(frozen=True)
class Bench:
    binary: Path
    work: Path
    runs: int
    log: Path | None

    def analyze(self, label: str, trace: Path, output: str = "json") -> Command:
        words: list[str | Path] = [self.binary, "analyze", trace, "--format", output]
        return Command(label, words, self.work / f"{trace.stem}.report.{output}")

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
    calls = workloads.write_otlp(trace, 100 * MEGABYTE)
    size = trace.stat().st_size
    print(f"{size / MEGABYTE:.0f} MB of OTLP JSON")
    analyze = bench.analyze("racemark analyze", trace)
    load = Command("json.load", [sys.executable, "-c", JSON_LOAD, trace], bench.work / "load.txt", times_itself=True)
    ours, theirs = bench.compare(analyze, load)
    check_report(analyze, calls)
    verdict("json.load / racemark", theirs.seconds / ours.seconds, "at least 6", theirs.seconds >= ours.seconds * 6)
    print(f"  memory / file: {ours.peak_bytes / size:.2f}")


def against_json_loads(bench: Bench) -> None:
    log = bench.log or bench.work / "log.jsonl"
    if not bench.log:
        workloads.write_calls(log, workloads.calls_apart(140_000))
    size, calls = log.stat().st_size, log.read_bytes().count(b"\n")
    print(f"{size / MEGABYTE:.0f} MB of plain calls")
    analyze = bench.analyze("racemark analyze", log)
    loads = Command("json.loads", [sys.executable, "-c", JSON_LOADS, log], bench.work / "loads.txt", times_itself=True)
    ours, theirs = bench.compare(analyze, loads)
    check_report(analyze, calls)
    verdict("racemark / json.loads", ours.seconds / theirs.seconds, "at most 1", ours.seconds <= theirs.seconds)
    verdict("memory / file", ours.peak_bytes / size, "at most 4", ours.peak_bytes <= size * 4)


def check_growth(small: Cost, large: Cost) -> None:
    for label, ratio in [("time", large.seconds / small.seconds), ("memory", large.peak_bytes / small.peak_bytes)]:
        verdict(f"{label}, large / small", ratio, "at most 12", ratio <= 12)


def on_one_batch_read(bench: Bench) -> None:
    print("Lost updates that all rest on one batch read")
    reports, pages = [], []
    for findings in [100, 1000]:
        trace = bench.work / f"batch-{findings}.jsonl"
        workloads.write_calls(trace, workloads.calls_after_a_batch_read(findings))
        reports.append(bench.analyze(f"{findings:,} findings", trace))
        pages.append(bench.analyze(f"{findings:,} findings as a page", trace, "html"))
    for commands in [reports, pages]:
        check_growth(*bench.compare(*commands))
        small, large = (command.output.stat().st_size for command in commands)
        verdict("bytes, large / small", large / small, "at most 12", large <= small * 12)
    check_report(reports[1], 3001, 1000)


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
        check_growth(small, large)


COMPARISONS: dict[str, Callable[[Bench], None]] = {
    "json": against_json_load,
    "lines": against_json_loads,
    "batch": on_one_batch_read,
    "scale": at_two_sizes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--binary", type=Path, default=Path(__file__).parent.parent / "target/release/racemark")
    parser.add_argument("--runs", type=int, default=5, help="runs of each command; the median counts")
    parser.add_argument("--only", action="append", choices=COMPARISONS)
    parser.add_argument("--work", type=Path, help="keep the inputs here, and not in a temporary folder")
    parser.add_argument("--log", type=Path, help="plain calls for `lines`, in place of generated ones")
    options = parser.parse_args()
    require(options.binary.is_file(), f"{options.binary} is missing; run `cargo build --release`")
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, median of {options.runs} runs")
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(options.binary.resolve(), options.work or Path(temporary), options.runs, options.log)
        bench.work.mkdir(parents=True, exist_ok=True)
        for name in options.only or COMPARISONS:
            COMPARISONS[name](bench)


if __name__ == "__main__":
    main()
