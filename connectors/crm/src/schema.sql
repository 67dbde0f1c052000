-- Money is US cents, and dates are ISO 8601.

-- Customers, past and present. A churned one has no ARR.
CREATE TABLE accounts (
    id             TEXT PRIMARY KEY,
    name           TEXT NOT NULL,
    segment        TEXT NOT NULL CHECK (segment IN ('enterprise', 'mid', 'smb')),
    status         TEXT NOT NULL CHECK (status IN ('active', 'churned')),
    industry       TEXT NOT NULL,
    owner          TEXT NOT NULL,
    arr_cents      INTEGER NOT NULL,
    customer_since TEXT NOT NULL,
    churned_on     TEXT
) STRICT;
CREATE INDEX accounts_by_size ON accounts (arr_cents DESC, id);

-- The people at each account.
CREATE TABLE contacts (
    id         TEXT PRIMARY KEY,
    account_id TEXT NOT NULL REFERENCES accounts,
    name       TEXT NOT NULL,
    title      TEXT NOT NULL,
    email      TEXT NOT NULL
) STRICT;
CREATE INDEX contacts_by_account ON contacts (account_id, id);

-- Sales opportunities, each at its current stage.
CREATE TABLE deals (
    id                TEXT PRIMARY KEY,
    account_id        TEXT NOT NULL REFERENCES accounts,
    name              TEXT NOT NULL,
    stage             TEXT NOT NULL CHECK (
        stage IN ('discovery', 'proposal', 'negotiation', 'closed_won', 'closed_lost')
    ),
    amount_cents      INTEGER NOT NULL,
    owner             TEXT NOT NULL,
    expected_close_on TEXT NOT NULL
) STRICT;
CREATE INDEX deals_by_account ON deals (account_id, id);

-- Every move of a deal, at most one per operation.
CREATE TABLE stage_changes (
    number         INTEGER PRIMARY KEY,
    deal_id        TEXT NOT NULL REFERENCES deals,
    previous_stage TEXT NOT NULL,
    stage          TEXT NOT NULL,
    changed_on     TEXT NOT NULL,
    operation_id   TEXT NOT NULL UNIQUE
) STRICT;
