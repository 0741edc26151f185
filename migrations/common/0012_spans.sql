-- The built-in trace store. A `body` is a redacted span, and every `kept_at` is when its row last arrived.
CREATE TABLE spans (
    trace_id TEXT NOT NULL,
    span_id  TEXT NOT NULL,
    body     TEXT NOT NULL,
    kept_at  BIGINT NOT NULL,
    PRIMARY KEY (trace_id, span_id)
);
CREATE INDEX spans_by_age ON spans (kept_at);

-- Which traces hold a value, a session or a service, and when. A `term` is a keyed hash of that. A row covers the spans
-- that began within one minute.
CREATE TABLE span_terms (
    term     BIGINT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at  BIGINT NOT NULL,
    trace_id TEXT NOT NULL,
    kept_at  BIGINT NOT NULL
);
CREATE INDEX span_terms_by_term ON span_terms (term, first_at);
CREATE INDEX span_terms_by_age ON span_terms (kept_at);

-- Each tool as it was last offered to a model. `parameters` is a JSON list of names.
CREATE TABLE tool_definitions (
    tool        TEXT PRIMARY KEY,
    description TEXT,
    parameters  TEXT,
    json_schema TEXT,
    kept_at     BIGINT NOT NULL
);

-- What each service has sent.
CREATE TABLE arrivals (
    service              TEXT PRIMARY KEY,
    spans                BIGINT NOT NULL,
    calls                BIGINT NOT NULL,
    calls_with_arguments BIGINT NOT NULL,
    kept_at              BIGINT NOT NULL
);

-- The traces that a job of the lane `checks` is to look at. `only_if_incomplete` is 1 for a second look at one that lacked spans.
CREATE TABLE unchecked_traces (
    job                TEXT NOT NULL,
    trace_id           TEXT NOT NULL,
    only_if_incomplete BIGINT NOT NULL
);
CREATE INDEX unchecked_traces_by_job ON unchecked_traces (job);
