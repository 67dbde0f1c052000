-- A listing reads one of these indexes in order, so a page costs the same however many runs there are.
CREATE INDEX runs_by_tenant ON runs (tenant, id);
CREATE INDEX runs_by_capability ON runs (tenant, capability, id);
CREATE INDEX runs_by_status ON runs (tenant, status, id) WHERE status <> 'done';
CREATE INDEX runs_escalated ON runs (tenant, id) WHERE escalated;

-- How many steps ended in each period of five minutes.
CREATE TABLE tallies (
    tenant    TEXT    NOT NULL,
    period    INTEGER NOT NULL,
    status    TEXT    NOT NULL,
    within_ms INTEGER NOT NULL, -- zero for steps with no latency
    steps     INTEGER NOT NULL,
    PRIMARY KEY (tenant, period, status, within_ms)
) STRICT, WITHOUT ROWID;

CREATE INDEX tallies_by_period ON tallies (period);
