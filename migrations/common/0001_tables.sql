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

-- Summaries are kept here too, with ids that start with `summary-`.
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
    headline     TEXT,
    report       TEXT,
    evidence     TEXT,
    audience     TEXT,
    created_at   BIGINT NOT NULL,
    updated_at   BIGINT NOT NULL,
    erased_at    BIGINT,
    UNIQUE (sender, event_id)
);
CREATE INDEX investigations_to_erase ON investigations (updated_at) WHERE erased_at IS NULL AND state <> 'queued';
CREATE INDEX investigations_by_service ON investigations (service, id);

-- Each filter of the list that a finished investigation matches.
CREATE TABLE tags (
    tag              TEXT NOT NULL,
    service          TEXT,
    investigation_id TEXT NOT NULL REFERENCES investigations,
    PRIMARY KEY (tag, investigation_id)
);
CREATE INDEX tags_by_service ON tags (tag, service, investigation_id);

-- A finding is one row, however many investigations report it. `decision` is the latest.
-- `fault`, `resource` and `resource_key` are digests: of the last call at fault, and of a name and its last part.
-- `swept_in` is the investigation of the sweep that found it, if one did.
CREATE TABLE findings (
    id            TEXT PRIMARY KEY,
    kind          TEXT NOT NULL,
    fault         TEXT NOT NULL,
    gravity       BIGINT NOT NULL,
    resource      TEXT NOT NULL,
    resource_key  TEXT NOT NULL,
    first_call_at BIGINT,
    last_call_at  BIGINT,
    found_at      BIGINT NOT NULL,
    swept_in      TEXT,
    decision      TEXT
);
CREATE INDEX findings_by_fault ON findings (fault);
CREATE INDEX findings_by_resource ON findings (resource);
CREATE INDEX findings_by_key ON findings (resource_key) WHERE swept_in IS NOT NULL;
CREATE INDEX findings_by_decision ON findings (kind, decision) WHERE decision IS NOT NULL;

CREATE TABLE sightings (
    finding_id       TEXT NOT NULL REFERENCES findings,
    investigation_id TEXT NOT NULL REFERENCES investigations,
    PRIMARY KEY (finding_id, investigation_id)
);
CREATE INDEX sightings_by_investigation ON sightings (investigation_id);

CREATE TABLE fingerprints (
    fingerprint      TEXT PRIMARY KEY,
    kind             TEXT NOT NULL,
    resource_pattern TEXT NOT NULL,
    findings         BIGINT NOT NULL,
    last_seen_at     BIGINT NOT NULL
);
CREATE INDEX fingerprints_that_recur ON fingerprints (last_seen_at) WHERE findings > 1;

-- The outbox. An id is derived from the sink and what is being told, so a second telling meets the first.
-- `awaited_since` is when the trigger arrived, if somebody has been waiting for this since then.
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
    awaited_since    BIGINT,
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

-- Requests for review. The subject of one is its finding or, if it has none, itself.
CREATE TABLE reviews (
    id               TEXT PRIMARY KEY,
    investigation_id TEXT NOT NULL REFERENCES investigations,
    subject          TEXT NOT NULL,
    cause            TEXT NOT NULL,
    finding_id       TEXT,
    reason           TEXT NOT NULL,
    requested_at     BIGINT NOT NULL,
    closed_at        BIGINT,
    UNIQUE (subject, cause)
);
CREATE INDEX reviews_by_investigation ON reviews (investigation_id);
CREATE INDEX reviews_that_are_open ON reviews (id) WHERE closed_at IS NULL;

-- `words` is the hash of a document.
CREATE TABLE decisions (
    id         TEXT PRIMARY KEY,
    subject    TEXT NOT NULL,
    decision   TEXT NOT NULL,
    reviewer   TEXT NOT NULL,
    words      TEXT NOT NULL,
    decided_at BIGINT NOT NULL
);
CREATE INDEX decisions_by_subject ON decisions (subject, id);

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

CREATE TABLE watermarks (
    sweep TEXT PRIMARY KEY,
    time  BIGINT NOT NULL
);

-- Changes made outside any agent, by the hash of their body. `resource` is a digest.
CREATE TABLE changes (
    id       TEXT PRIMARY KEY,
    resource TEXT NOT NULL,
    time     BIGINT NOT NULL,
    body     TEXT NOT NULL,
    kept_at  BIGINT NOT NULL
);
CREATE INDEX changes_by_resource ON changes (resource, time);
CREATE INDEX changes_by_age ON changes (kept_at);
