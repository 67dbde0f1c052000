-- Columns that end in _on are dates, and those in _at are UTC times like 2026-09-14T14:05:00Z.

-- This connector's copy of each account's name and segment.
CREATE TABLE accounts (
    id      TEXT PRIMARY KEY,
    name    TEXT NOT NULL,
    segment TEXT NOT NULL CHECK (segment IN ('enterprise', 'mid', 'smb'))
) STRICT;

-- Requests from customers. Staff choose the subject; the body is the customer's own text.
CREATE TABLE tickets (
    id          TEXT PRIMARY KEY,
    account_id  TEXT NOT NULL REFERENCES accounts,
    subject     TEXT NOT NULL,
    body        TEXT NOT NULL,
    status      TEXT NOT NULL CHECK (status IN ('open', 'resolved')),
    priority    TEXT NOT NULL CHECK (priority IN ('low', 'normal', 'high', 'urgent')),
    created_at  TEXT NOT NULL,
    resolved_on TEXT,
    csat        INTEGER CHECK (csat BETWEEN 1 AND 5)
) STRICT;
CREATE INDEX tickets_by_time ON tickets (created_at, priority);
CREATE INDEX tickets_by_account ON tickets (account_id, csat, status);

-- Messages sent to customers. Like e-mail, they carry nothing that would identify a repeat.
CREATE TABLE replies (
    number    INTEGER PRIMARY KEY,
    id        TEXT GENERATED ALWAYS AS (printf('rp_%04d', number)) STORED,
    ticket_id TEXT NOT NULL REFERENCES tickets,
    author    TEXT NOT NULL,
    body      TEXT NOT NULL,
    sent_on   TEXT NOT NULL
) STRICT;
CREATE INDEX replies_by_ticket ON replies (ticket_id);
