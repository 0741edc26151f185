"""Measures the built-in trace store: storing beside a real Phoenix, from a race to its note, and checks as it grows.

Usage: python3 benches/store.py [--binary PATH] [--phoenix PATH] [--only NAME]...; it needs Linux, and 5 GB of disk.
`.ci/servers` installs the Phoenix that it uses by default.
"""

import argparse
import http.client
import json
import random
import re
import shutil
import sqlite3
import statistics
import struct
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import workloads

from service import MIB, ROOT, SECRET, Server, running

PHOENIX = Path.home() / ".cache/racemark-ci/servers/phoenix/bin/phoenix"
# About the 512 spans of an SDK's batch.
RUNS_IN_REQUEST = 60
FEW_CALLS, COPIES = 20_000, 99
# A term with more rows is a service's or a status, which a larger store has more of.
MANY_ROWS = 50


def field(number: int, value: bytes) -> bytes:
    length, size = b"", len(value)
    while size > 0x7F:
        length, size = length + bytes([size & 0x7F | 0x80]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + value


def attributes(number: int, pairs: list[Any]) -> bytes:
    texts = ((pair["key"], str(next(iter(pair["value"].values())))) for pair in pairs if "stringValue" in pair["value"])
    return b"".join(field(number, field(1, key.encode()) + field(2, field(1, text.encode()))) for key, text in texts)


def protobuf(spans: list[workloads.Json]) -> bytes:
    """An ExportTraceServiceRequest."""

    def encoded(span: Any) -> bytes:
        ids = [(1, span["traceId"]), (2, span["spanId"]), (4, span.get("parentSpanId", ""))]
        times = struct.pack(
            "<BQBQ", 7 << 3 | 1, int(span["startTimeUnixNano"]), 8 << 3 | 1, int(span["endTimeUnixNano"])
        )
        head = b"".join(field(number, bytes.fromhex(text)) for number, text in ids) + field(5, span["name"].encode())
        return field(2, head + times + attributes(9, span["attributes"]))

    resource = attributes(1, json.loads(workloads.batch([]))["resource"]["attributes"])
    return field(1, field(1, resource) + field(2, b"".join(map(encoded, spans))))


def runs(first: int, count: int) -> list[workloads.Json]:
    numbers = range(first, first + count)
    return [span for n in numbers for span in workloads.Run(random.Random(n), n, n % 2 == 0).record()]


def export(server: Server, body: bytes) -> None:
    headers = {"Authorization": f"Bearer {SECRET}", "Content-Type": "application/x-protobuf"}
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", "/v1/traces", body, headers)
        if (status := connection.getresponse().status) != 200:
            raise SystemExit(f"an export gave {status}")


def racemark(binary: Path, database: Path | None = None) -> Callable[[Path, int], list[str]]:
    def command(folder: Path, port: int) -> list[str]:
        (folder / "racemark.toml").write_text(f"""
            listen = "127.0.0.1:{port}"
            database = "sqlite://{database or "racemark.db"}"
            access.token = "{SECRET}"
            redaction.key = "{SECRET}"
            sources.own = {{ type = "otlp" }}
            sinks.text = {{ type = "text", path = "notes.txt" }}
        """)
        return [str(binary), "serve", "--config", "racemark.toml"]

    return command


def count(database: Path, rows: str) -> int:
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        return int(connection.execute(f"SELECT COUNT(*) FROM {rows}").fetchone()[0])


def wait_until(holds: Callable[[], bool], pause: float = 0.02) -> None:
    give_up = time.monotonic() + 180
    while not holds():
        if time.monotonic() > give_up:
            raise SystemExit("what the benchmark waits for did not happen")
        time.sleep(pause)


def is_up(server: Server) -> bool:
    with suppress(OSError):
        return bool(server.get("/readyz") or True)
    return False


def storing(options: argparse.Namespace) -> None:
    def phoenix(folder: Path, port: int) -> list[str]:
        variables = {"HOST": "127.0.0.1", "PORT": port, "GRPC_PORT": 0, "WORKING_DIR": folder}
        variables |= {"TELEMETRY_ENABLED": "false", "ALLOW_EXTERNAL_RESOURCES": "false"}
        variables |= {
            "ALLOWED_SANDBOX_PROVIDERS": "NONE",
            "DISABLE_AGENT_ASSISTANT": "true",
            "ENABLE_MCP_SERVER": "false",
        }
        return ["env", *(f"PHOENIX_{name}={value}" for name, value in variables.items()), options.phoenix, "serve"]

    batches = [runs(1 + place * RUNS_IN_REQUEST, RUNS_IN_REQUEST) for place in range(12)]
    requests, total = list(map(protobuf, batches)), sum(map(len, batches))

    def spans_a_second(server: Server, database: str) -> float:
        """Phoenix answers before it stores, so the time runs until the last span is in the database."""
        wait_until(lambda: is_up(server), pause=0.5)
        start = time.perf_counter()
        for request in requests:
            export(server, request)
        wait_until(lambda: count(server.folder / database, "spans") == total, pause=0.1)
        return total / (time.perf_counter() - start)

    with running(racemark(options.binary)) as server:
        ours = spans_a_second(server, "racemark.db")
    with running(phoenix) as server:
        theirs = spans_a_second(server, "phoenix.db")
    print(f"{total:,} spans: racemark {ours:,.0f} a second, Phoenix {theirs:,.0f}, ratio {ours / theirs:.1f}")


def loses_an_update(last: int) -> bool:
    """Whether this run and the one before it both read before either wrote, and wrote different counts."""
    spans: list[Any] = runs(last - 1, 2)
    reads, writes = (
        [span for span in spans if span["name"].endswith(f"{verb}_inventory_count")] for verb in ("get", "update")
    )
    overlap = max(int(span["endTimeUnixNano"]) for span in reads) < min(
        int(span["startTimeUnixNano"]) for span in writes
    )
    return overlap and len(set(re.findall(r'count\\":(\d+)', json.dumps(writes)))) == 2


def time_to_note(options: argparse.Namespace) -> None:
    times = []
    with running(racemark(options.binary)) as server:
        notes = server.folder / "notes.txt"
        notes.touch()
        # Each fiftieth run shares its item with the one before it, and comes last, in a request of its own.
        for last in filter(loses_an_update, range(50, 1501, 50)):
            export(server, protobuf(runs(last - 49, 49)))
            time.sleep(random.Random(last).random())
            request, start = protobuf(runs(last, 1)), time.perf_counter()
            export(server, request)
            wait_until(lambda: f"/SKU-{last - 1}" in notes.read_text())  # noqa: B023
            times.append(time.perf_counter() - start)
    print(f"last span to note: median {statistics.median(times):.2f} s, longest of {len(times)} {max(times):.2f} s")


def multiply(database: Path) -> None:
    """Copies every tool call to each of the hours before, in traces of its own and on records of its own."""
    series = f"WITH RECURSIVE copy (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < {COPIES})"
    trace_id = "printf('%s%02x', trace_id, n)"
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(f"""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2000000;
            CREATE TEMP TABLE calls AS SELECT * FROM spans WHERE body LIKE '%"role":{{"Tool"%' ORDER BY trace_id;
            {series} INSERT INTO spans SELECT {trace_id}, span_id, body, kept_at FROM calls CROSS JOIN copy;
            CREATE TEMP TABLE terms AS SELECT *, COUNT(*) OVER (PARTITION BY term) > {MANY_ROWS} AS is_common FROM span_terms;
            {series} INSERT INTO span_terms
                SELECT IIF(is_common, term, abs(random()) >> 15), first_at - n * 3600000, last_at - n * 3600000, {trace_id}, kept_at
                FROM terms CROSS JOIN copy;
        """)


def checking_seconds(server: Server) -> float:
    return float(server.get("/metrics").split(b"racemark_check_seconds_sum")[1].split()[0])


def growth(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large, first = Path(folder, "small.db"), Path(folder, "large.db"), 1
        calls = """spans WHERE body LIKE '%"role":{"Tool"%'"""
        with running(racemark(options.binary, small)) as server:
            while first * 8 / 3 < FEW_CALLS:
                export(server, protobuf(runs(first, RUNS_IN_REQUEST)))
                first += RUNS_IN_REQUEST
            wait_until(lambda: count(small, "jobs") == 0, pause=0.5)
        with closing(sqlite3.connect(small)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        multiply(shutil.copyfile(small, large))
        stored = [count(database, calls) for database in (small, large)]

        with running(racemark(options.binary, small)) as few, running(racemark(options.binary, large)) as many:
            costs: list[list[float]] = [[], []]
            for place in range(15):
                request = protobuf(runs(first + place * RUNS_IN_REQUEST, RUNS_IN_REQUEST))
                for server, own in zip((few, many), costs, strict=True):
                    before = checking_seconds(server)
                    export(server, request)
                    wait_until(lambda: checking_seconds(server) > before, pause=0.2)  # noqa: B023
                    own.append(checking_seconds(server) - before)
            medians = [statistics.median(own) for own in costs]
            for server, total, median in zip((few, many), stored, medians, strict=True):
                print(
                    f"{total:9,} calls: a check takes {median * 1e3:.0f} ms, peak {server.memory_bytes('VmHWM') / MIB:.0f} MiB"
                )
        print(f"ratio {medians[1] / medians[0]:.2f}; the smaller database has {small.stat().st_size / MIB:.0f} MiB")


def main() -> None:
    measures = {"storing": storing, "note": time_to_note, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=lambda path: Path(path).resolve(), default=ROOT / "target/release/racemark")
    parser.add_argument("--phoenix", default=str(PHOENIX))
    parser.add_argument("--only", action="append", choices=measures)
    options = parser.parse_args()
    for name in options.only or measures:
        measures[name](options)


if __name__ == "__main__":
    main()
