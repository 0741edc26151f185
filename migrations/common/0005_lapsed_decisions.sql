-- A decision lapses when its finding turns out to be graver than the reviewer saw it.
ALTER TABLE decisions ADD COLUMN lapsed_at BIGINT;

-- How grave the finding is in this investigation's report.
ALTER TABLE sightings ADD COLUMN gravity BIGINT;
UPDATE sightings SET gravity = (SELECT gravity FROM findings WHERE findings.id = sightings.finding_id);

-- A message that tells of a decision has that decision's id as its gist. If it is unsent when the decision is
-- overturned, it becomes `superseded`.
CREATE INDEX deliveries_that_are_unsent ON deliveries (gist) WHERE state IN ('queued', 'failed');
UPDATE deliveries SET state = 'superseded', reason = NULL
WHERE state IN ('queued', 'failed')
  AND gist IN (SELECT earlier.id FROM decisions earlier
               JOIN decisions later ON later.subject = earlier.subject AND later.id > earlier.id);
DELETE FROM jobs WHERE id IN (SELECT id FROM deliveries WHERE state = 'superseded');
