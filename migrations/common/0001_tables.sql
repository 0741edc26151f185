-- Columns are TEXT or BIGINT only, so that one set of queries can serve any engine.
-- Times are milliseconds since the epoch.
--
-- A later migration may only add: replicas of the release before it are still running while it is applied.

-- Whatever holds trace data (reports, evidence, a model's raw answers), by the SHA-256 of its JSON.
-- It is kept apart so that it can be erased without touching the audit log.
CREATE TABLE documents (
    hash    TEXT PRIMARY KEY,
    body    TEXT NOT NULL,
    kept_at BIGINT NOT NULL
);
CREATE INDEX documents_by_age ON documents (kept_at);

-- Keys that the configuration did not give.
CREATE TABLE generated_keys (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE investigations (
    id           TEXT PRIMARY KEY,
    sender       TEXT NOT NULL,
    event_id     TEXT NOT NULL,
    trigger_json TEXT NOT NULL,
    title        TEXT,
    service      TEXT,
    state        TEXT NOT NULL,
    reason       TEXT,
    verdict      TEXT,
    severity     TEXT,
    report       TEXT,
    evidence     TEXT,
    created_at   BIGINT NOT NULL,
    updated_at   BIGINT NOT NULL,
    erased_at    BIGINT,
    UNIQUE (sender, event_id)
);
CREATE INDEX investigations_to_erase ON investigations (updated_at) WHERE erased_at IS NULL;

-- The outbox. An id is derived from the sink and what is being told, so a second telling meets the first.
CREATE TABLE deliveries (
    id               TEXT PRIMARY KEY,
    investigation_id TEXT NOT NULL REFERENCES investigations,
    sink             TEXT NOT NULL,
    topic            TEXT NOT NULL,
    payload          TEXT NOT NULL,
    merit            BIGINT NOT NULL,
    gist             TEXT NOT NULL,
    revision         BIGINT NOT NULL DEFAULT 1,
    state            TEXT NOT NULL,
    reason           TEXT,
    attempts         BIGINT NOT NULL DEFAULT 0,
    remote_id        TEXT,
    updated_at       BIGINT NOT NULL
);

-- Several investigations of one incident share its deliveries.
CREATE TABLE investigation_deliveries (
    investigation_id TEXT NOT NULL REFERENCES investigations,
    delivery_id      TEXT NOT NULL REFERENCES deliveries,
    PRIMARY KEY (investigation_id, delivery_id)
);

-- Unfinished work. A job has the id of the investigation or delivery that it is for.
-- While it is leased, due_at is when the lease expires. `origin` is the traceparent of the span that queued it.
-- `priority` is 0 while it is leased, 2 after a failure, and otherwise 1.
CREATE TABLE jobs (
    id        TEXT PRIMARY KEY,
    lane      TEXT NOT NULL,
    due_at    BIGINT NOT NULL,
    lease     TEXT,
    origin    TEXT,
    priority  BIGINT NOT NULL DEFAULT 1,
    claims    BIGINT NOT NULL DEFAULT 0,
    failures  BIGINT NOT NULL DEFAULT 0,
    takeovers BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX jobs_by_due_time ON jobs (lane, priority, due_at);

-- The processes that share the vendors' rate limits.
CREATE TABLE replicas (
    id      TEXT PRIMARY KEY,
    seen_at BIGINT NOT NULL
);

CREATE TABLE reviews (
    id               TEXT PRIMARY KEY,
    investigation_id TEXT NOT NULL REFERENCES investigations,
    cause            TEXT NOT NULL,
    finding_id       TEXT,
    reason           TEXT NOT NULL,
    requested_at     BIGINT NOT NULL
);
CREATE INDEX reviews_by_investigation ON reviews (investigation_id);

CREATE TABLE token_use (
    day    TEXT PRIMARY KEY,
    tokens BIGINT NOT NULL
);

-- The writes that the metrics have counted, by a hash. `facts` has a bit for each thing that was counted of one, and
-- `latest_facts` those that the last job added.
CREATE TABLE counted_writes (
    id           BIGINT PRIMARY KEY,
    facts        BIGINT NOT NULL,
    latest_facts BIGINT NOT NULL,
    first_seen   BIGINT NOT NULL
);
CREATE INDEX counted_writes_by_age ON counted_writes (first_seen);

-- A period is an hour since the epoch, or the largest BIGINT for all time.
CREATE TABLE write_counts (
    period  BIGINT NOT NULL,
    service TEXT NOT NULL,
    fact    BIGINT NOT NULL,
    count   BIGINT NOT NULL,
    PRIMARY KEY (period, service, fact)
);
