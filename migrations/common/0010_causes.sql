-- One fault. It replaces `fingerprints`, which is no longer written.
-- `description` is the cause as a report has it, counted from `harms` and `prevented` whenever those change, so that a
-- list reads nothing else. `investigation_id` found it first, and its audit trail has what becomes of the cause.
CREATE TABLE causes (
    fingerprint      TEXT PRIMARY KEY,
    investigation_id TEXT NOT NULL,
    description      TEXT NOT NULL,
    search_text      TEXT NOT NULL,
    records          BIGINT NOT NULL DEFAULT 0,
    repaired         BIGINT NOT NULL DEFAULT 0,
    last_seen        BIGINT NOT NULL DEFAULT 0,
    state            TEXT NOT NULL DEFAULT 'open',
    owner            TEXT,
    resolved_by      TEXT,
    resolved_at      BIGINT,
    resolved_in      TEXT,
    regression       TEXT,
    regressed_in     TEXT
);
CREATE INDEX causes_by_regression ON causes (regressed_in) WHERE regressed_in IS NOT NULL;

-- Every service that a cause holds data of.
CREATE TABLE cause_services (
    fingerprint TEXT NOT NULL,
    service     TEXT NOT NULL,
    PRIMARY KEY (fingerprint, service)
);

-- One row for each call at fault, however many findings blame it. `body` is from the gravest and then the freshest.
-- `fault` is as in `findings`, and `record_key` is a digest of `record`.
CREATE TABLE harms (
    fault            TEXT NOT NULL,
    fingerprint      TEXT NOT NULL,
    finding_id       TEXT NOT NULL,
    investigation_id TEXT NOT NULL,
    record_key       TEXT NOT NULL,
    record           TEXT NOT NULL,
    version          TEXT,
    time             BIGINT,
    gravity          BIGINT NOT NULL,
    observed_at      BIGINT NOT NULL,
    is_rejected      BIGINT NOT NULL,
    repaired_by      TEXT,
    repaired_at      BIGINT,
    kept_at          BIGINT NOT NULL,
    body             TEXT NOT NULL,
    PRIMARY KEY (fault, fingerprint)
);
CREATE INDEX harms_by_record ON harms (fingerprint, is_rejected, record_key, time, gravity, version, repaired_at);
CREATE INDEX harms_by_age ON harms (kept_at);

-- Late writes that a store refused. `id` is as in `counted_writes`.
CREATE TABLE prevented (
    fingerprint TEXT NOT NULL,
    id          BIGINT NOT NULL,
    version     TEXT,
    kept_at     BIGINT NOT NULL,
    PRIMARY KEY (fingerprint, id)
);
CREATE INDEX prevented_by_age ON prevented (kept_at);

-- Only a report has the fingerprints of its findings, so the service reads those that earlier releases stored.
ALTER TABLE investigations ADD COLUMN harms_recorded_at BIGINT;
CREATE INDEX investigations_to_read ON investigations (id) WHERE harms_recorded_at IS NULL AND report IS NOT NULL;

-- The decision on the finding that the headline is about, or on a summary.
ALTER TABLE investigations ADD COLUMN decision TEXT;
