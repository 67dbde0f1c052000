-- The staff directory. It holds no pay, so that no query of it can give any away.
CREATE TABLE employees (
    id         TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    email      TEXT NOT NULL UNIQUE,
    title      TEXT NOT NULL,
    department TEXT NOT NULL CHECK (
        department IN (
            'engineering', 'finance', 'marketing', 'operations', 'product', 'sales', 'support'
        )
    ),
    location   TEXT NOT NULL,
    hired_on   TEXT NOT NULL
) STRICT;
CREATE INDEX employees_by_name ON employees (name, id);

-- Each employee's yearly pay, in US cents.
CREATE TABLE salaries (
    employee_id  TEXT PRIMARY KEY REFERENCES employees,
    annual_cents INTEGER NOT NULL
) STRICT;
