-- Suppressions that were made on a page. `entry` is a manifest's, as JSON.
CREATE TABLE suppressions (
    id               TEXT PRIMARY KEY,
    investigation_id TEXT NOT NULL,
    entry            TEXT NOT NULL,
    made_by          TEXT NOT NULL,
    expires_at       BIGINT NOT NULL,
    kept_at          BIGINT NOT NULL
);

-- A summary that could not see everything has the verdict `inconclusive`, and one that was reviewed has the decision.
UPDATE investigations SET verdict = 'inconclusive'
WHERE id LIKE 'summary-%' AND headline LIKE '%not everything could be seen';
UPDATE investigations
SET decision = (SELECT decisions.decision FROM reviews JOIN decisions ON decisions.subject = reviews.id
                WHERE reviews.investigation_id = investigations.id ORDER BY decisions.id DESC LIMIT 1)
WHERE id LIKE 'summary-%';
