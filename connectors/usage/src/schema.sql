-- This connector's copy of each account's name and segment.
CREATE TABLE accounts (
    id      TEXT PRIMARY KEY,
    name    TEXT NOT NULL,
    segment TEXT NOT NULL CHECK (segment IN ('enterprise', 'mid', 'smb'))
) STRICT;

-- One row per account and ISO 8601 date, with zeros for a day without use.
CREATE TABLE daily_usage (
    account_id   TEXT NOT NULL REFERENCES accounts,
    day          TEXT NOT NULL,
    active_users INTEGER NOT NULL,
    api_calls    INTEGER NOT NULL,
    PRIMARY KEY (account_id, day)
) STRICT, WITHOUT ROWID;
