"""Measures `racemark serve`: webhooks beside Alertmanager, memory as the queue grows, time to a note, the list,
and memory during and after eight large incidents.

Usage: python3 benches/service.py [--binary PATH] [--only NAME]...; it needs Linux, wrk and prometheus-alertmanager
"""

import argparse
import base64
import hmac
import http.client
import json
import queue
import random
import re
import socket
import sqlite3
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar
from urllib.parse import parse_qsl, urlsplit

import workloads

ROOT = Path(__file__).parent.parent
KEY = b"a key for the benchmark alone"
SECRET = "whsec_" + base64.b64encode(KEY).decode()
RECORDING = json.loads((ROOT / "examples/sku-42.trace.json").read_text())
SPANS = [span for batch in RECORDING["resourceSpans"] for scope in batch["scopeSpans"] for span in scope["spans"]]
ROUNDS = 5
MIB = 2**20
# Groups are larger, and so cheaper, when more senders wait at once.
CONNECTIONS = [32, 256]
# It sends each request once, and ends when all are answered.
WRK_SCRIPT = """
local ffi = require("ffi")
ffi.cdef("int kill(int, int); int getpid(void);")
local requests, sent, answered = {}, 0, 0
function init(args)
  for request in io.open(args[1]):read("*a"):gmatch("([^%z]+)%z") do requests[#requests + 1] = request end
end
function request()
  sent = sent + 1
  return requests[sent] or "GET /-/none HTTP/1.1\\r\\nHost: 127.0.0.1\\r\\n\\r\\n"
end
function response(status)
  answered = answered + 1
  assert(status < 300 or sent > #requests, "a request was refused with " .. status)
  if answered == #requests then wrk.thread:stop(); ffi.C.kill(ffi.C.getpid(), 2) end
end
function done(summary, latency)
  print(summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e3)
end
"""


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    folder: Path

    def memory_bytes(self, field: str) -> int:
        return int(Path(f"/proc/{self.pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024

    def resident_megabytes(self) -> float:
        return self.memory_bytes("VmRSS") / 1e6

    def flood(self, requests: Iterable[bytes], connections: int = CONNECTIONS[0]) -> tuple[float, float]:
        """Returns the requests a second, and the 99th percentile of their milliseconds."""
        script, data = self.folder / "wrk.lua", self.folder / "requests"
        script.write_text(WRK_SCRIPT)
        data.write_bytes(b"".join(request + b"\0" for request in requests))
        url = f"http://127.0.0.1:{self.port}"
        command = ["wrk", "-t1", f"-c{connections}", "-d300s", "-s", str(script), url, "--", str(data)]
        rate, p99 = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-2:]
        return float(rate), float(p99)

    def get(self, path: str) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", path, headers={"Authorization": f"Bearer {SECRET}"})
        response = connection.getresponse()
        if response.status != 200:
            raise SystemExit(f"{path} gave {response.status}")
        return response.read()


@contextmanager
def running(command_for: Callable[[Path, int], list[str]]) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        process = subprocess.Popen(command_for(Path(folder), port), cwd=folder, stdout=log, stderr=log)
        try:
            time.sleep(2)
            if process.poll() is not None:
                raise SystemExit(Path(log.name).read_text())
            yield Server(process.pid, port, Path(folder))
        finally:
            process.kill()
            process.wait()


def racemark(binary: Path, vendors_port: int) -> Callable[[Path, int], list[str]]:
    def command(folder: Path, port: int) -> list[str]:
        vendors = f"http://127.0.0.1:{vendors_port}"
        (folder / "racemark.toml").write_text(f"""
            listen = "127.0.0.1:{port}"
            manifest = "{ROOT.resolve()}/examples/inventory.manifest.toml"
            access.token = "{SECRET}"
            webhooks.in = {{ type = "standard", secrets = ["{SECRET}"] }}
            sources.traces = {{ type = "tempo", url = "{vendors}", requests_per_minute = 600000 }}
            sinks.out = {{ type = "webhook", url = "{vendors}", secrets = ["{SECRET}"], requests_per_minute = 600000 }}
        """)
        return [str(binary), "serve", "--config", "racemark.toml"]

    return command


def alertmanager(folder: Path, port: int) -> list[str]:
    (folder / "config.yml").write_text("{route: {receiver: none, group_by: [alertname]}, receivers: [{name: none}]}")
    flags = ["--config.file=config.yml", "--storage.path=data", "--cluster.listen-address="]
    return ["prometheus-alertmanager", *flags, f"--web.listen-address=127.0.0.1:{port}"]


def post(path: str, body: str, headers: str = "") -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def webhook(number: int, **clues: object) -> bytes:
    data = {"id": f"i{number}", "title": "two tool calls wrote orders/42", "service": "ops-agent", **clues}
    body, now = json.dumps({"type": "anomaly.detected", "data": data}), int(time.time())
    signature = base64.b64encode(hmac.digest(KEY, f"e{number}.{now}.{body}".encode(), "sha256")).decode()
    headers = f"webhook-id: e{number}\r\nwebhook-timestamp: {now}\r\nwebhook-signature: v1,{signature}\r\n"
    return post("/webhooks/in", body, headers)


def alert(number: int) -> bytes:
    labels = {"alertname": "AgentWriteConflict", "service": "ops-agent", "id": str(number)}
    annotations = {"summary": "two tool calls wrote orders/42"}
    return post("/api/v2/alerts", json.dumps([{"labels": labels, "annotations": annotations}]))


@contextmanager
def stalled(binary: Path) -> Iterator[Server]:
    """Its trace store never answers, so what it accepts stays queued."""
    with socket.create_server(("127.0.0.1", 0)) as mute, running(racemark(binary, mute.getsockname()[1])) as server:
        yield server


def intake(binary: Path) -> None:
    for connections in CONNECTIONS:
        print(f"{connections} connections")
        compare_intake(binary, connections)


def compare_intake(binary: Path, connections: int) -> None:
    count, rounds = 50_000, []
    for _ in range(ROUNDS):
        with stalled(binary) as ours:
            figures = [ours.resident_megabytes(), *ours.flood(map(webhook, range(count)), connections)]
            (stored,) = sqlite3.connect(ours.folder / "racemark.db").execute("SELECT COUNT(*) FROM jobs").fetchone()
            if stored < count - connections:
                raise SystemExit(f"only {stored} were stored")
        with running(alertmanager) as theirs:
            rounds.append([*figures, theirs.resident_megabytes(), *theirs.flood(map(alert, range(count)), connections)])
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for place, label in enumerate(["idle MB", "requests/s", "p99 ms"]):
        own, other = medians[place], medians[place + 3]
        print(f"{label:11} racemark {own:8.1f}  Alertmanager {other:8.1f}  ratio {own / other:.2f}")


def backlog(binary: Path) -> None:
    with stalled(binary) as server:
        for first, last in [(0, 10_000), (10_000, 100_000)]:
            server.flood(map(webhook, range(first, last)))
            print(f"{last:7,} queued: {server.resident_megabytes():.1f} MB")


class Vendors(BaseHTTPRequestHandler):
    """A Tempo that has the demo's traces under any ending of their ids, and a receiver of findings."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    arrivals: queue.Queue[tuple[float, bytes]] = queue.Queue()

    def handle(self) -> None:
        # The service is killed with its connections open.
        with suppress(ConnectionResetError):
            super().handle()

    def do_GET(self) -> None:
        wanted = self.path.split("?")[0].removeprefix("/api/v2/traces/")
        spans = [span | {"traceId": wanted} for span in SPANS if span["traceId"][:24] == wanted[:24]]
        batch = RECORDING["resourceSpans"][0] | {"scopeSpans": [{"spans": spans}]}
        self.reply({"trace": {"resourceSpans": [batch]}} if spans else {"traces": [], "metrics": {}})

    def do_POST(self) -> None:
        self.arrivals.put((time.perf_counter(), self.rfile.read(int(self.headers["Content-Length"]))))
        self.reply({})

    def reply(self, document: object) -> None:
        body = json.dumps(document)
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())


@contextmanager
def after_incidents(binary: Path, count: int) -> Iterator[tuple[Server, list[float]]]:
    """Gives the milliseconds from each webhook to its finding. Each incident has traces of its own."""
    vendors, times = ThreadingHTTPServer(("127.0.0.1", 0), Vendors), []
    threading.Thread(target=vendors.serve_forever, daemon=True).start()
    ended = datetime.fromtimestamp(max(int(span["endTimeUnixNano"]) for span in SPANS) / 1e9 + 1, UTC)
    with running(racemark(binary, vendors.server_port)) as server:
        sender = socket.create_connection(("127.0.0.1", server.port))
        for number in range(count):
            ids = sorted({f"{span['traceId'][:24]}{number:08x}" for span in SPANS})
            request, start = webhook(number, trace_ids=ids, to=ended.isoformat()), time.perf_counter()
            sender.sendall(request)
            arrival, finding = Vendors.arrivals.get(timeout=30)
            if b" 202 " not in sender.recv(4096) or b"(proven)" not in finding:
                raise SystemExit(f"not the proven finding: {finding!r}")
            times.append((arrival - start) * 1e3)
        yield server, times
    vendors.shutdown()


def time_to_note(binary: Path) -> None:
    with after_incidents(binary, 200) as (_, times):
        print(f"webhook to note: median {statistics.median(times):.1f} ms, longest of {len(times)} {max(times):.1f} ms")


def multiply(database: Path, copies: int) -> None:
    """Copies every investigation, with its tags and its findings, under older ids."""
    series = f"WITH RECURSIVE copy (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < {copies})"
    tables = {
        "investigations": ["id", "event_id"],
        "tags": ["investigation_id"],
        "findings": ["id", "fault"],
        "sightings": ["finding_id", "investigation_id"],
        "harms": ["fault", "finding_id", "investigation_id", "record_key"],
    }
    with sqlite3.connect(database) as connection:
        for table, ids in tables.items():
            columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            values = [f"printf('%08x', n) || substr({name}, -28)" if name in ids else name for name in columns]
            connection.execute(f"{series} INSERT INTO {table} SELECT {', '.join(values)} FROM {table}, copy")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def the_list(binary: Path) -> None:
    with after_incidents(binary, 1000) as (small, _), after_incidents(binary, 1000) as (large, _):
        multiply(large.folder / "racemark.db", 99)
        for server in (small, large):
            (stored,) = sqlite3.connect(server.folder / "racemark.db").execute("SELECT COUNT(*) FROM harms").fetchone()
            print(f"{stored:,} findings are stored under their causes")
        filters = ["/?service=ops-agent&severity=HIGH&kind=lost_update", "/?verdict=clean"]
        for path in ["/", *filters, "/v1/investigations", "/causes", "/v1/causes"]:
            rounds = [[milliseconds(server, path) for server in (small, large)] for _ in range(200)]
            few, many = (statistics.median(column) for column in zip(*rounds, strict=True))
            print(f"{path:52} 1,000: {few:.2f} ms  100,000: {many:.2f} ms  ratio {many / few:.2f}")


def milliseconds(server: Server, path: str) -> float:
    start = time.perf_counter()
    server.get(path)
    return (time.perf_counter() - start) * 1e3


class TenCalls(workloads.Run):
    def plan(self) -> list[list[workloads.Call]]:
        """Reads five items, then writes them. One run in five hundred shares an item with the run before."""
        skus = [f"SKU-{self.number - (item == 0 and self.number % 500 == 0)}-{item}" for item in range(5)]
        stock: workloads.Json = {"count": 100, "note": self.prose(12)}
        reads = [workloads.Call(self.new_id(), "get_inventory_count", {"sku": sku}, stock) for sku in skus]
        changes: list[workloads.Json] = [{"sku": sku, "count": 99 - self.number % 9} for sku in skus]
        writes = [workloads.Call(self.new_id(), "update_inventory_count", args, {"ok": True}) for args in changes]
        return [reads, writes, []]


@dataclass(frozen=True)
class StoredTrace:
    session: str
    start_nanos: int
    end_nanos: int
    document: object


class BusyTempo(Vendors):
    """A Tempo that searches its traces by time and by session."""

    traces: ClassVar[dict[str, StoredTrace]] = {}

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path != "/api/search":
            self.reply(self.traces[url.path.removeprefix("/api/v2/traces/")].document)
            return
        query = dict(parse_qsl(url.query))
        start, end = int(query["start"]) * 10**9, int(query["end"]) * 10**9
        sessions = re.findall(r"conversation-\d+", query["q"])
        hits = [
            {"traceID": trace_id, "startTimeUnixNano": str(trace.start_nanos), "durationMs": 3000}
            for trace_id, trace in self.traces.items()
            if trace.start_nanos <= end and trace.end_nanos >= start and (not sessions or trace.session in sessions)
        ]
        self.reply({"traces": hits[: int(query["limit"])], "metrics": {}})


def eight_incidents(binary: Path) -> None:
    rng, count = random.Random(3), 2000
    for number in range(1, count + 1):
        run = TenCalls(rng, number, openinference=False)
        root = run.record()[-1]
        document = {"trace": {"resourceSpans": [json.loads(workloads.batch(run.spans))]}}
        start = int(str(root["startTimeUnixNano"]))
        BusyTempo.traces[str(root["traceId"])] = StoredTrace(f"conversation-{number}", start, run.clock, document)
    size = sum(len(json.dumps(trace.document)) for trace in BusyTempo.traces.values())
    ended = datetime.fromtimestamp(run.clock / 1e9 + 1, UTC).isoformat()

    vendors = ThreadingHTTPServer(("127.0.0.1", 0), BusyTempo)
    threading.Thread(target=vendors.serve_forever, daemon=True).start()
    with running(racemark(binary, vendors.server_port)) as server:
        print(f"{count:,} traces, {size / 1e6:.0f} MB; before: {server.memory_bytes('VmRSS') / MIB:.0f} MiB")
        began, senders = time.perf_counter(), [socket.create_connection(("127.0.0.1", server.port)) for _ in range(8)]
        for number, sender in enumerate(senders):
            sender.sendall(webhook(number, service="shop-agent", to=ended))
        calls = [calls_reviewed(server, json.loads(reply_body(sender))["id"]) for sender in senders]
        peak, seconds = server.memory_bytes("VmHWM") / MIB, time.perf_counter() - began
        print(f"eight incidents: peak {peak:.0f} MiB, {seconds:.1f} s, at least {min(calls):,} calls each", flush=True)
        # Traces are cached for five minutes.
        for idle, pause in [("30 s", 30), ("6 min", 330)]:
            time.sleep(pause)
            print(f"idle for {idle}: {server.memory_bytes('VmRSS') / MIB:.0f} MiB", flush=True)
    vendors.shutdown()
    if calls != [count * 10] * 8:
        raise SystemExit(f"not every call was read: {calls}")


def reply_body(connection: socket.socket) -> bytes:
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.read()


def calls_reviewed(server: Server, investigation: str) -> int:
    """Waits for the investigation's report."""
    while (found := json.loads(server.get(f"/v1/investigations/{investigation}")))["state"] != "done":
        if found["state"] in ("failed", "skipped"):
            raise SystemExit(f"no report: {found['reason']}")
        time.sleep(0.2)
    return int(found["report"]["summary"]["total_tool_calls_reviewed"])


def main() -> None:
    measures = {"intake": intake, "backlog": backlog, "note": time_to_note, "list": the_list, "memory": eight_incidents}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/racemark")
    parser.add_argument("--only", action="append", choices=measures)
    options = parser.parse_args()
    for name in options.only or measures:
        measures[name](options.binary.resolve())


if __name__ == "__main__":
    main()
