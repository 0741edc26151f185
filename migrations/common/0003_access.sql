-- Sign-ins that were ended, until their cookies expire.
CREATE TABLE revoked_sessions (
    id         TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

-- Every service that an investigation holds data of. A report that has no row here could be about any.
CREATE TABLE investigation_services (
    investigation_id TEXT NOT NULL REFERENCES investigations,
    service          TEXT NOT NULL,
    PRIMARY KEY (investigation_id, service)
);
