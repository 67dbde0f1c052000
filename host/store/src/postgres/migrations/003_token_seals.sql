-- Each token's row is sealed with the journal's key. The rows that exist are sealed after this script has run.
ALTER TABLE tokens ADD COLUMN seal bytea NOT NULL DEFAULT '';

-- An older replica that is still running then fails to issue a token, instead of issuing one with no seal.
ALTER TABLE tokens ALTER COLUMN seal DROP DEFAULT;

-- The OAuth client, as JSON, if the token is a person's consent to one.
ALTER TABLE tokens ADD COLUMN client text;
