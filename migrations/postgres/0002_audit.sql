CREATE TABLE audit (
    sequence         BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    time             BIGINT NOT NULL,
    investigation_id TEXT,
    event            TEXT NOT NULL,
    detail           TEXT NOT NULL,
    document         TEXT
);
CREATE INDEX audit_by_investigation ON audit (investigation_id, sequence);

CREATE FUNCTION audit_refuses() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN RAISE EXCEPTION 'the audit log is append-only'; END $$;

CREATE TRIGGER audit_refuses_changes BEFORE UPDATE OR DELETE OR TRUNCATE ON audit
FOR EACH STATEMENT EXECUTE FUNCTION audit_refuses();
