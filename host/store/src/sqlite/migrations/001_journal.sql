-- Times are milliseconds since the Unix epoch.

-- The record of every run. Rows are added, and never changed.
CREATE TABLE journal (
    number  INTEGER PRIMARY KEY,
    run_id  TEXT    NOT NULL,
    version INTEGER NOT NULL,
    record  TEXT    NOT NULL,
    seal    BLOB    NOT NULL,
    UNIQUE (run_id, version)
) STRICT;

-- One row: the number of the last record.
CREATE TABLE journal_head (
    last INTEGER NOT NULL,
    seal BLOB    NOT NULL
) STRICT;

-- The numbers of records that were pruned or erased.
CREATE TABLE journal_gaps (
    first INTEGER PRIMARY KEY,
    last  INTEGER NOT NULL UNIQUE,
    seal  BLOB    NOT NULL
) STRICT;

-- Where each run stands, for listings, the fence and the scheduler.
CREATE TABLE runs (
    id          TEXT    PRIMARY KEY,
    version     INTEGER NOT NULL,
    tenant      TEXT    NOT NULL,
    user        TEXT    NOT NULL,
    status      TEXT    NOT NULL,
    capability  TEXT    NOT NULL,
    escalated   INTEGER NOT NULL,
    started_at  INTEGER NOT NULL,
    finished_at INTEGER,
    wake_at     INTEGER,
    waits_on    BLOB,
    worker      TEXT,
    lease_until INTEGER,
    seal        BLOB    NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX runs_by_user ON runs (tenant, user, id);
-- These hold few rows, so that finding work takes no longer as the journal grows.
CREATE INDEX runs_unfinished ON runs (tenant, id) WHERE finished_at IS NULL;
CREATE INDEX runs_due ON runs (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX runs_waiting ON runs (waits_on) WHERE waits_on IS NOT NULL;

-- Values that runs share: claims on effects, receipts for plans, the kill switch.
CREATE TABLE keys (
    key       BLOB NOT NULL UNIQUE,
    tenant    TEXT,
    value     TEXT NOT NULL,
    idle_from INTEGER
) STRICT;

CREATE TABLE tokens (
    digest     BLOB    PRIMARY KEY,
    id         TEXT    NOT NULL UNIQUE,
    tenant     TEXT    NOT NULL,
    user       TEXT    NOT NULL,
    audience   TEXT    NOT NULL,
    scopes     TEXT,
    issued_at  INTEGER NOT NULL,
    expires_at INTEGER,
    revoked_at INTEGER
) STRICT, WITHOUT ROWID;
