-- Each token's row is sealed with the journal's key. The rows that exist are sealed after this script has run.
ALTER TABLE tokens ADD COLUMN seal BLOB NOT NULL DEFAULT x'';

-- The OAuth client, as JSON, if the token is a person's consent to one.
ALTER TABLE tokens ADD COLUMN client TEXT;
