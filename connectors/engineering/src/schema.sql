-- Columns that end in _on are dates, and those in _at are UTC times like 2026-09-14T14:05:00Z.
-- A service is one of api, auth, ingest, notifications and search.

-- Planned work with a deadline.
CREATE TABLE projects (
    id     TEXT PRIMARY KEY,
    name   TEXT NOT NULL,
    lead   TEXT NOT NULL,
    due_on TEXT NOT NULL
) STRICT;

-- A project's tasks. Those created through the connector carry their operation's id.
CREATE TABLE issues (
    number       INTEGER PRIMARY KEY,
    id           TEXT GENERATED ALWAYS AS (printf('iss_%04d', number)) STORED,
    project_id   TEXT NOT NULL REFERENCES projects,
    title        TEXT NOT NULL,
    priority     TEXT NOT NULL CHECK (priority IN ('P1', 'P2', 'P3')),
    status       TEXT NOT NULL CHECK (status IN ('open', 'closed')),
    created_on   TEXT NOT NULL,
    closed_on    TEXT,
    operation_id TEXT UNIQUE
) STRICT;
CREATE INDEX issues_by_urgency ON issues (project_id, status DESC, priority);

-- Failures in production, all of them over.
CREATE TABLE incidents (
    id          TEXT PRIMARY KEY,
    title       TEXT NOT NULL,
    severity    TEXT NOT NULL CHECK (severity IN ('sev1', 'sev2', 'sev3')),
    service     TEXT NOT NULL,
    started_at  TEXT NOT NULL,
    resolved_at TEXT NOT NULL,
    root_cause  TEXT NOT NULL
) STRICT;

-- Releases to production, rollbacks among them.
CREATE TABLE deploys (
    id          TEXT PRIMARY KEY,
    service     TEXT NOT NULL,
    deployed_at TEXT NOT NULL,
    author      TEXT NOT NULL,
    summary     TEXT NOT NULL
) STRICT;
CREATE INDEX deploys_by_time ON deploys (service, deployed_at);

-- Bursts of errors. A signature names one kind of error, and always has the same message.
CREATE TABLE error_logs (
    service     TEXT NOT NULL,
    logged_at   TEXT NOT NULL,
    signature   TEXT NOT NULL,
    message     TEXT NOT NULL,
    occurrences INTEGER NOT NULL
) STRICT;
CREATE INDEX error_logs_by_time ON error_logs (service, logged_at);

-- One row per service and hour.
CREATE TABLE metrics (
    service        TEXT NOT NULL,
    started_at     TEXT NOT NULL,
    requests       INTEGER NOT NULL,
    errors         INTEGER NOT NULL,
    p95_latency_ms INTEGER NOT NULL,
    cpu_pct        INTEGER NOT NULL,
    memory_pct     INTEGER NOT NULL,
    db_pool_pct    INTEGER NOT NULL,
    PRIMARY KEY (service, started_at)
) STRICT, WITHOUT ROWID;

-- What to do about known failures. error_signatures is a JSON array of strings.
CREATE TABLE runbooks (
    id               TEXT PRIMARY KEY,
    title            TEXT NOT NULL,
    service          TEXT NOT NULL,
    symptoms         TEXT NOT NULL,
    remedy           TEXT NOT NULL,
    error_signatures TEXT NOT NULL
) STRICT;
