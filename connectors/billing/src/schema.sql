-- Money is US cents, and dates are ISO 8601.

-- This connector's copy of each account's name and segment.
CREATE TABLE accounts (
    id      TEXT PRIMARY KEY,
    name    TEXT NOT NULL,
    segment TEXT NOT NULL CHECK (segment IN ('enterprise', 'mid', 'smb'))
) STRICT;

-- One per account, as it stands today. A cancelled one has no MRR.
CREATE TABLE subscriptions (
    id           TEXT PRIMARY KEY,
    account_id   TEXT NOT NULL UNIQUE REFERENCES accounts,
    plan         TEXT NOT NULL CHECK (plan IN ('starter', 'growth', 'scale')),
    mrr_cents    INTEGER NOT NULL,
    status       TEXT NOT NULL CHECK (status IN ('active', 'cancelled')),
    started_on   TEXT NOT NULL,
    cancelled_on TEXT
) STRICT;

-- Every movement of MRR. The MRR on any day is the sum of the changes up to that day.
CREATE TABLE subscription_changes (
    id           TEXT PRIMARY KEY,
    account_id   TEXT NOT NULL REFERENCES accounts,
    kind         TEXT NOT NULL CHECK (kind IN ('new', 'changed', 'cancelled')),
    change_cents INTEGER NOT NULL,
    changed_on   TEXT NOT NULL,
    reason       TEXT NOT NULL
) STRICT;
CREATE INDEX subscription_changes_by_day ON subscription_changes (changed_on, change_cents);

-- One per subscription and month. The status is recorded, not derived from the payments.
CREATE TABLE invoices (
    id           TEXT PRIMARY KEY,
    account_id   TEXT NOT NULL REFERENCES accounts,
    amount_cents INTEGER NOT NULL,
    status       TEXT NOT NULL CHECK (status IN ('open', 'paid')),
    issued_on    TEXT NOT NULL,
    due_on       TEXT NOT NULL
) STRICT;
CREATE INDEX invoices_by_account ON invoices (account_id, issued_on);
CREATE INDEX open_invoices_by_due_date ON invoices (due_on) WHERE status = 'open';

-- Money received against an invoice.
CREATE TABLE payments (
    id           TEXT PRIMARY KEY,
    account_id   TEXT NOT NULL REFERENCES accounts,
    invoice_id   TEXT NOT NULL REFERENCES invoices,
    amount_cents INTEGER NOT NULL,
    paid_on      TEXT NOT NULL
) STRICT;
CREATE INDEX payments_by_account ON payments (account_id, paid_on);
CREATE INDEX payments_by_invoice ON payments (invoice_id);

-- Money given back, at most once per operation.
CREATE TABLE refunds (
    number       INTEGER PRIMARY KEY,
    id           TEXT GENERATED ALWAYS AS (printf('re_%04d', number)) STORED,
    payment_id   TEXT NOT NULL REFERENCES payments,
    amount_cents INTEGER NOT NULL CHECK (amount_cents > 0),
    reason       TEXT NOT NULL,
    refunded_on  TEXT NOT NULL,
    operation_id TEXT NOT NULL UNIQUE
) STRICT;
CREATE INDEX refunds_by_payment ON refunds (payment_id);
