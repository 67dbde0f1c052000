-- The tables of the SQLite journal, with the same columns, so that one can be copied to the other.
-- Times are milliseconds since the Unix epoch. Ids sort by their bytes.

CREATE TABLE journal (
    number  bigint PRIMARY KEY,
    run_id  text COLLATE "C" NOT NULL,
    version bigint NOT NULL,
    record  text   NOT NULL,
    seal    bytea  NOT NULL,
    UNIQUE (run_id, version)
);

-- One row. Whoever holds its lock may write runs, keys and shares.
CREATE TABLE journal_head (
    last   bigint NOT NULL,
    seal   bytea  NOT NULL,
    format bigint NOT NULL
);

CREATE TABLE journal_gaps (
    first bigint PRIMARY KEY,
    last  bigint NOT NULL UNIQUE,
    seal  bytea  NOT NULL
);

CREATE TABLE runs (
    id          text COLLATE "C" PRIMARY KEY,
    version     bigint  NOT NULL,
    tenant      text COLLATE "C" NOT NULL,
    "user"      text COLLATE "C" NOT NULL,
    status      text COLLATE "C" NOT NULL,
    capability  bytea   NOT NULL, -- an agent's text, which may hold a NUL
    escalated   boolean NOT NULL,
    started_at  bigint  NOT NULL,
    finished_at bigint,
    wake_at     bigint,
    waits_on    bytea,
    worker      text,
    lease_until bigint,
    seal        bytea   NOT NULL
);

CREATE INDEX runs_by_tenant ON runs (tenant, id);
CREATE INDEX runs_by_user ON runs (tenant, "user", id);
CREATE INDEX runs_by_capability ON runs (tenant, capability, id);
CREATE INDEX runs_by_status ON runs (tenant, status, id) WHERE status <> 'done';
CREATE INDEX runs_escalated ON runs (tenant, id) WHERE escalated;
CREATE INDEX runs_unfinished ON runs (tenant, id) WHERE finished_at IS NULL;
CREATE INDEX runs_due ON runs (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX runs_waiting ON runs (waits_on) WHERE waits_on IS NOT NULL;

CREATE TABLE keys (
    key       bytea PRIMARY KEY,
    tenant    text COLLATE "C",
    value     text NOT NULL,
    idle_from bigint
);

CREATE INDEX keys_idle ON keys (idle_from) WHERE idle_from IS NOT NULL;

CREATE TABLE shares (
    counter bytea  NOT NULL,
    until   bigint NOT NULL,
    run_id  text COLLATE "C" NOT NULL,
    tenant  text COLLATE "C" NOT NULL,
    amount  bigint NOT NULL,
    PRIMARY KEY (counter, until, run_id)
);

CREATE INDEX shares_by_end ON shares (until);

CREATE TABLE outbox (
    topic    text COLLATE "C" PRIMARY KEY,
    run_id   text COLLATE "C" NOT NULL,
    tenant   text COLLATE "C" NOT NULL,
    attempts bigint NOT NULL,
    due_at   bigint NOT NULL
);

CREATE INDEX outbox_due ON outbox (due_at);

CREATE TABLE tokens (
    digest       bytea PRIMARY KEY,
    id           text COLLATE "C" NOT NULL UNIQUE,
    tenant       text COLLATE "C" NOT NULL,
    "user"       text COLLATE "C" NOT NULL,
    audience     text NOT NULL,
    scopes       text,
    parent       text,
    allowances   text,
    groups       text,
    issued_at    bigint NOT NULL,
    expires_at   bigint,
    revoked_at   bigint,
    last_used_at bigint,
    replaced     boolean NOT NULL
);

CREATE INDEX tokens_passing ON tokens (expires_at) WHERE parent IS NOT NULL OR groups IS NOT NULL;

CREATE TABLE tallies (
    tenant    text COLLATE "C" NOT NULL,
    period    bigint NOT NULL,
    status    text COLLATE "C" NOT NULL,
    within_ms bigint NOT NULL,
    steps     bigint NOT NULL,
    PRIMARY KEY (tenant, period, status, within_ms)
);

CREATE INDEX tallies_by_period ON tallies (period);

-- The remaining objects have no counterpart in SQLite, whose processes share one machine.

-- The last batch that each process committed. A process reads it when the reply to a commit is lost.
CREATE TABLE receipts (
    writer bytea  PRIMARY KEY,
    batch  bigint NOT NULL,
    at     bigint NOT NULL
);

CREATE TABLE components (
    digest bytea PRIMARY KEY,
    bytes  bytea NOT NULL
);

-- Named values that all replicas share.
CREATE TABLE agreements (
    name  text PRIMARY KEY,
    value text NOT NULL
);
INSERT INTO agreements VALUES ('database', gen_random_uuid());

CREATE TABLE replicas (
    id      text   PRIMARY KEY,
    name    text   NOT NULL,
    parts   text   NOT NULL,
    seen_at bigint NOT NULL
);

-- The database's clock, by which every lease is set and judged.
CREATE FUNCTION now_ms() RETURNS bigint LANGUAGE sql VOLATILE
    AS 'SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint';
