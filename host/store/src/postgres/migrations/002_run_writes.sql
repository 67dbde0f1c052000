-- The writes that have taken effect in runs of several steps, so that listings show and find them
-- whatever became of the rest of the run. Rows are never changed, and are removed with their run.
-- The rows of existing runs are derived from their records after this script has run.
CREATE TABLE run_writes (
    run_id     text COLLATE "C" NOT NULL,
    step       bigint NOT NULL,
    tenant     text COLLATE "C" NOT NULL,
    capability bytea  NOT NULL,
    status     text COLLATE "C" NOT NULL,
    "user"     text COLLATE "C" NOT NULL,
    PRIMARY KEY (run_id, step)
);

CREATE INDEX run_writes_by_capability ON run_writes (tenant, capability, run_id);
CREATE INDEX run_writes_by_status ON run_writes (tenant, status, run_id) WHERE status <> 'done';

-- The inbox: one row for each run that waits for a person. `body` is the row as JSON, and the other
-- columns are derived from it for filters. Those that hold lists or text to search are in lower case.
CREATE TABLE requests (
    run_id       text COLLATE "C" PRIMARY KEY,
    tenant       text COLLATE "C" NOT NULL,
    "user"       text COLLATE "C" NOT NULL,
    kind         text COLLATE "C" NOT NULL,
    since        bigint NOT NULL,
    expires_at   bigint NOT NULL,
    magnitude    bigint NOT NULL, -- millionths of the currency's main unit, or -1
    risks        text COLLATE "C" NOT NULL,
    currencies   text COLLATE "C" NOT NULL,
    capabilities text COLLATE "C" NOT NULL,
    targets      text COLLATE "C" NOT NULL,
    words        text COLLATE "C" NOT NULL,
    body         text NOT NULL
);

CREATE INDEX requests_by_kind ON requests (tenant, kind, since, run_id);

-- The writes that have happened or may have, in the same form. The effects in one `bucket` have the
-- same outcome, currency, capability and rules.
CREATE TABLE effects (
    run_id    text COLLATE "C" NOT NULL,
    step      bigint NOT NULL,
    tenant    text COLLATE "C" NOT NULL,
    bucket    bigint NOT NULL,
    at        bigint NOT NULL,
    "user"    text COLLATE "C" NOT NULL,
    escalated bigint NOT NULL,
    size      bigint NOT NULL, -- minor units, without a sign
    magnitude bigint NOT NULL,
    target    text COLLATE "C" NOT NULL,
    approvers text COLLATE "C" NOT NULL,
    notes     text COLLATE "C" NOT NULL,
    body      text NOT NULL,
    PRIMARY KEY (run_id, step)
);

CREATE INDEX effects_by_time ON effects (tenant, at, run_id, step);
CREATE INDEX effects_by_target ON effects (tenant, target, at) WHERE target <> '';
CREATE INDEX effects_by_bucket ON effects (tenant, bucket, at) INCLUDE (size, "user", escalated, magnitude);
CREATE INDEX effects_decided ON effects (tenant, at) WHERE approvers <> '' OR notes <> '';
