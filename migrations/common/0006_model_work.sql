-- What a job has still to ask the models. The row goes when the job ends.
CREATE TABLE model_work (
    id TEXT PRIMARY KEY,
    -- The investigation to add to, or the job of a sweep that has opened none.
    investigation_id TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX model_work_by_investigation ON model_work (investigation_id);

-- The model that found it; NULL for the rules.
ALTER TABLE findings ADD COLUMN found_by TEXT;
