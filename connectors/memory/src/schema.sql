-- A note is never changed. Its run and its user come from the host, so an agent cannot forge them.
CREATE TABLE notes (
    number       INTEGER PRIMARY KEY,
    id           TEXT GENERATED ALWAYS AS ('note_' || number) STORED,
    text         TEXT NOT NULL,
    folded       TEXT NOT NULL, -- in lower case, for search
    saved_by     TEXT NOT NULL,
    saved_at     TEXT NOT NULL,
    source_run   TEXT NOT NULL,
    operation_id TEXT NOT NULL UNIQUE
) STRICT;
