-- The writes that have taken effect in runs of several steps, so that listings show and find them
-- whatever became of the rest of the run. Rows are never changed, and are removed with their run.
-- The rows of existing runs are derived from their records after this script has run.
CREATE TABLE run_writes (
    run_id     TEXT    NOT NULL,
    step       INTEGER NOT NULL,
    tenant     TEXT    NOT NULL,
    capability TEXT    NOT NULL,
    status     TEXT    NOT NULL,
    user       TEXT    NOT NULL,
    PRIMARY KEY (run_id, step)
) STRICT, WITHOUT ROWID;

CREATE INDEX run_writes_by_capability ON run_writes (tenant, capability, run_id, status, user);
CREATE INDEX run_writes_by_status ON run_writes (tenant, status, run_id, user) WHERE status <> 'done';

-- An older Purser that is still running would store runs without their writes. It checks the format
-- only when it starts, but it inserts runs without naming the columns, so this unused column makes
-- its commits fail.
ALTER TABLE runs ADD COLUMN upgraded INTEGER;

-- The inbox: one row for each run that waits for a person. `body` is the row as JSON, and the other
-- columns are derived from it for filters. Those that hold lists or text to search are in lower case.
CREATE TABLE requests (
    run_id       TEXT    PRIMARY KEY,
    tenant       TEXT    NOT NULL,
    user         TEXT    NOT NULL,
    kind         TEXT    NOT NULL,
    since        INTEGER NOT NULL,
    expires_at   INTEGER NOT NULL,
    magnitude    INTEGER NOT NULL, -- millionths of the currency's main unit, or -1
    risks        TEXT    NOT NULL,
    currencies   TEXT    NOT NULL,
    capabilities TEXT    NOT NULL,
    targets      TEXT    NOT NULL,
    words        TEXT    NOT NULL,
    body         TEXT    NOT NULL
) STRICT;

CREATE INDEX requests_by_kind ON requests (tenant, kind, since, run_id, expires_at, user);

-- The writes that have happened or may have, in the same form. The effects in one `bucket` have the
-- same outcome, currency, capability and rules.
CREATE TABLE effects (
    run_id    TEXT    NOT NULL,
    step      INTEGER NOT NULL,
    tenant    TEXT    NOT NULL,
    bucket    INTEGER NOT NULL,
    at        INTEGER NOT NULL,
    user      TEXT    NOT NULL,
    escalated INTEGER NOT NULL,
    size      INTEGER NOT NULL, -- minor units, without a sign
    magnitude INTEGER NOT NULL,
    target    TEXT    NOT NULL,
    approvers TEXT    NOT NULL,
    notes     TEXT    NOT NULL,
    body      TEXT    NOT NULL
) STRICT;

CREATE UNIQUE INDEX effects_by_run ON effects (run_id, step);
CREATE INDEX effects_by_target ON effects (tenant, target, at, run_id, step, bucket, size) WHERE target <> '';
-- These hold every column that their filters and totals need, so neither reads the table.
CREATE INDEX effects_by_bucket ON effects (tenant, bucket, at, run_id, step, size, user, escalated, magnitude);
CREATE INDEX effects_decided
    ON effects (tenant, bucket, at, run_id, step, size, user, escalated, magnitude, approvers, notes)
    WHERE approvers <> '' OR notes <> '';

-- These indexes gain the columns that filters combine, so that a rare combination reads no table.
DROP INDEX runs_by_user;
DROP INDEX runs_by_status;
DROP INDEX runs_escalated;
DROP INDEX runs_unfinished;
CREATE INDEX runs_by_user ON runs (tenant, user, capability, id);
CREATE INDEX runs_by_status ON runs (tenant, status, id, user, capability, escalated) WHERE status <> 'done';
CREATE INDEX runs_escalated ON runs (tenant, id, user, capability, status, escalated) WHERE escalated;
CREATE INDEX runs_unfinished ON runs (tenant, id, status, finished_at) WHERE finished_at IS NULL;
