-- What each service's tools were last taken to do. `learned` is a manifest's entry, which holds while `declarations`,
-- a digest of the user's own entries, stays the same.
CREATE TABLE tools (
    service      TEXT NOT NULL,
    name         TEXT NOT NULL,
    certainty    TEXT,
    meaning      TEXT NOT NULL,
    learned      TEXT,
    declarations TEXT NOT NULL,
    kept_at      BIGINT NOT NULL,
    PRIMARY KEY (service, name)
);
CREATE INDEX tools_by_age ON tools (kept_at);

-- One harm can have several findings, as windows differ in how much of it they hold. A decision on `by_id` also holds
-- for `finding_id`: it blames the same call in the same way, and is no graver.
CREATE VIEW covering_findings AS
SELECT covered.id AS finding_id, covering.id AS by_id
FROM findings covered
JOIN findings covering
  ON covering.fault = covered.fault AND covering.kind = covered.kind AND covering.gravity >= covered.gravity;
