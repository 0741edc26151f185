CREATE TABLE audit (
    sequence         INTEGER PRIMARY KEY AUTOINCREMENT,
    time             BIGINT NOT NULL,
    investigation_id TEXT,
    event            TEXT NOT NULL,
    detail           TEXT NOT NULL,
    document         TEXT
);
CREATE INDEX audit_by_investigation ON audit (investigation_id, sequence);

CREATE TRIGGER audit_refuses_updates BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;

CREATE TRIGGER audit_refuses_deletes BEFORE DELETE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;
