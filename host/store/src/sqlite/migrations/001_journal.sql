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

-- The current state of each run, for listings, commits' preconditions and the scheduler.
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

-- Values that runs share: deduplication records of writes and plans, taint records, the kill switch.
CREATE TABLE keys (
    key       BLOB NOT NULL UNIQUE,
    tenant    TEXT,
    value     TEXT NOT NULL,
    idle_from INTEGER
) STRICT;

-- Counters. A counter's total is the sum of its shares that have not expired.
CREATE TABLE shares (
    counter BLOB    NOT NULL,
    until   INTEGER NOT NULL,
    run_id  TEXT    NOT NULL, -- empty, unless the share is one run's own
    tenant  TEXT    NOT NULL,
    amount  INTEGER NOT NULL,
    PRIMARY KEY (counter, until, run_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX shares_by_end ON shares (until);

-- The transactional outbox: notifications that have not been delivered yet.
CREATE TABLE outbox (
    topic    TEXT    PRIMARY KEY,
    run_id   TEXT    NOT NULL,
    tenant   TEXT    NOT NULL,
    attempts INTEGER NOT NULL,
    due_at   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX outbox_due ON outbox (due_at);

CREATE TABLE tokens (
    digest       BLOB    PRIMARY KEY,
    id           TEXT    NOT NULL UNIQUE,
    tenant       TEXT    NOT NULL,
    user         TEXT    NOT NULL,
    audience     TEXT    NOT NULL,
    scopes       TEXT,
    parent       TEXT,
    allowances   TEXT,
    groups       TEXT,
    issued_at    INTEGER NOT NULL,
    expires_at   INTEGER,
    revoked_at   INTEGER,
    last_used_at INTEGER,
    replaced     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Tokens that no operator issued. They are deleted after they expire.
CREATE INDEX tokens_passing ON tokens (expires_at) WHERE parent IS NOT NULL OR groups IS NOT NULL;
