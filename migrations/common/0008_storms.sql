-- The latest storm of each group of alerts, under a hash of the group's key.
CREATE TABLE storms (
    key           TEXT PRIMARY KEY,
    began_at      BIGINT NOT NULL,
    last_alert_at BIGINT NOT NULL
);
