//! Tells secrets from plain settings, by their names and their shapes.
//!
//! A secret that is missed would be written to purser.toml. A setting that is taken for a secret would be scrubbed
//! from the server's results. So a variable or a header is a secret unless it [is plainly none](is_plain), as is
//! [an argument](super::arguments). A part of a URL is one only if that [is evident](is_evident).

use std::path::Path;

use url::Url;

/// A name holds a secret if one of its words ends in one of these.
const SECRET_ENDINGS: &[&str] = &[
    "key",
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "authorization",
    "credential",
    "credentials",
    "cookie",
    "signature",
    "bearer",
];
const SECRET_WORDS: &[&str] = &["auth", "pass", "pwd", "pat", "pin", "dsn", "sig", "jwt"];
/// A name whose last word is one of these says where a secret is or how it is used, and does not hold it.
const SETTING_WORDS: &[&str] = &[
    "file",
    "path",
    "dir",
    "directory",
    "folder",
    "root",
    "home",
    "url",
    "uri",
    "endpoint",
    "host",
    "hostname",
    "port",
    "region",
    "env",
    "environment",
    "mode",
    "level",
    "type",
    "format",
    "method",
    "version",
    "user",
    "username",
    "email",
    "name",
    "profile",
    "model",
    "lang",
    "locale",
    "tz",
    "timezone",
    "toolsets",
    "agent",
    "transport",
];
const FLAGS: &[&str] = &[
    "true",
    "false",
    "yes",
    "no",
    "on",
    "off",
    "0",
    "1",
    "none",
    "auto",
    "debug",
    "info",
    "warn",
    "error",
    "production",
    "development",
    "stdio",
    "utf-8",
];
const TOKEN_PREFIXES: &[&str] = &[
    "sk-",
    "sk_",
    "rk_",
    "ghp_",
    "gho_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "sbp_",
    "AKIA",
    "eyJ",
];

fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_ascii_lowercase).collect()
}

pub(super) fn names_setting(name: &str) -> bool {
    words(name).last().is_some_and(|last| SETTING_WORDS.contains(&last.as_str()))
}

fn names_secret(name: &str) -> bool {
    let is_secret = |word: &String| {
        SECRET_WORDS.contains(&word.as_str())
            || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    words(name).iter().any(is_secret) && !names_setting(name)
}

/// Returns true if `word` is, as a whole, one that options are named with.
pub(super) fn is_option_word(word: &str) -> bool {
    [SECRET_ENDINGS, SECRET_WORDS, SETTING_WORDS, FLAGS].iter().any(|list| list.contains(&word))
}

pub(super) fn is_flag(value: &str) -> bool {
    value.trim().is_empty() || FLAGS.iter().any(|flag| value.eq_ignore_ascii_case(flag))
}

pub(super) fn is_path(value: &str) -> bool {
    let has_drive = matches!(value.as_bytes(), [_, b':', b'\\' | b'/', ..]);
    has_drive || ["/", "./", "../", ".\\", "\\\\"].iter().any(|start| value.starts_with(start))
}

/// Returns true if `text` is one word that looks machine-made, as an API key or a UUID does.
pub(super) fn looks_random(text: &str) -> bool {
    if !text.chars().all(|c| c.is_ascii_alphanumeric() || "-_=+.".contains(c)) {
        return false;
    }
    let runs = Vec::from_iter(text.split(['-', '_', '.']));
    let is_mixed = |run: &&str| {
        run.len() >= 20
            && run.contains(|c: char| c.is_ascii_digit())
            && run.contains(|c: char| c.is_ascii_alphabetic())
    };
    runs.iter().any(is_mixed)
        || runs.iter().map(|run| run.len()).eq([8, 4, 4, 4, 12])
        || (text.len() >= 20 && TOKEN_PREFIXES.iter().any(|prefix| text.starts_with(prefix)))
}

/// Returns true if `text` has a secret somewhere in it, as a URL, a JSON object or a shell command may.
fn contains_secret(text: &str) -> bool {
    if let Some(url) = Url::parse(text).ok().filter(Url::has_host) {
        return url.password().is_some()
            || looks_random(url.username())
            || url.path().split('/').any(looks_random)
            || url.query_pairs().any(|(name, value)| is_evident(&name, &value))
            || url.path().split(';').skip(1).any(contains_secret);
    }
    if is_path(text) && !text.contains([' ', '=']) {
        return false;
    }
    let pieces = text.split(|c: char| c.is_whitespace() || "\"'\\,;&?{}".contains(c));
    let pieces = Vec::from_iter(pieces.filter(|piece| !matches!(*piece, "" | ":")));
    let is_labelled = |pair: &[&str]| {
        let is_label =
            pair[0].starts_with('-') || pair[0].ends_with([':', '=']) || text.starts_with('{');
        is_label
            && names_secret(pair[0])
            && !is_flag(pair[1].trim_start_matches(':'))
            && !pair[1].starts_with('-')
    };
    let is_secret = |piece: &&str| match piece.split_once('=') {
        _ if piece.contains("://") && piece.len() < text.len() => contains_secret(piece),
        Some((name, value)) if is_evident(name, value) => true,
        _ => looks_random(piece) || has_login(piece) || is_secret_header(piece),
    };
    pieces.windows(2).any(is_labelled) || pieces.iter().any(is_secret)
}

/// Finds a header with no space after its colon, which is how mcp-remote is given one.
fn is_secret_header(text: &str) -> bool {
    text.split_once(':').is_some_and(|(name, value)| {
        name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
            && is_evident(name, value)
    })
}

/// Finds `USER:PASSWORD@HOST` in a connection string that is not a valid URL.
fn has_login(text: &str) -> bool {
    let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
    let login =
        rest.rsplit_once('@').and_then(|(login, host)| login.split_once(':').zip(Some(host)));
    login.is_some_and(|((user, _), host)| {
        // An image's digest and a package's version are written in the same way.
        !user.contains('/') && !matches!(user, "npm" | "jsr") && !host.starts_with("sha256:")
    })
}

/// Returns true if `value`, which goes by `name`, is evidently a secret or holds one. The name may be empty.
pub(super) fn is_evident(name: &str, value: &str) -> bool {
    // A key in Base64 can begin with a slash, so under a secret's name only a file that exists is a path.
    let is_file = || is_path(value) && Path::new(value).exists();
    !is_flag(value) && ((names_secret(name) && !is_file()) || contains_secret(value))
}

/// Returns true if the value of a variable or a header is plainly no secret.
pub(super) fn is_plain(name: &str, value: &str) -> bool {
    let is_small_number = value.len() <= 6 && value.parse::<f64>().is_ok();
    let is_url = Url::parse(value).is_ok_and(|url| url.has_host());
    let is_harmless =
        is_flag(value) || is_small_number || is_path(value) || is_url || names_setting(name);
    is_harmless && !is_evident(name, value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_a_secret_unless_it_is_plainly_none() {
        for (name, value) in [
            ("MEMORY_FILE_PATH", "/home/ann/My Notes/memory.jsonl"),
            ("ALLOWED", r"C:\Users\ann"),
            ("TOKEN_FILE", "/run/token"),
            ("MAX_TOKENS", "4096"),
            ("USE_AUTH", "true"),
            ("AWS_REGION", "us-east-1"),
            ("API", "https://api.example/v1?page=2"),
            ("API_KEY", ""),
        ] {
            assert!(is_plain(name, value), "{name}");
        }
        for (name, value) in [
            ("ANYTHING", "hunter2"),
            ("PIN", "1234"),
            ("AWS_SECRET_ACCESS_KEY", "/k3y/in/base64"),
            ("DATABASE_URL", "postgres://ann:pw@db/app"),
            ("DATABASE_URL", "mongodb://ann:pw@one:1,two:2/app"),
            ("HOOK_URL", "https://hooks.example/T0/a1b2c3d4e5f6g7h8i9j0k1"),
            ("BASE_URL", "https://api.example/?apiKey=abc"),
        ] {
            assert!(!is_plain(name, value), "{name}={value}");
        }
    }

    #[test]
    fn a_secret_is_evident_from_its_shape_or_its_label() {
        for arg in [
            "@modelcontextprotocol/server-filesystem@2026.8.31",
            "mcp-server-git",
            "X-Api-Version:2",
            "/tmp/a1b2c3d4e5f6g7h8i9j0k1/files",
            "GITHUB_PERSONAL_ACCESS_TOKEN",
            "ghcr.io/github/github-mcp-server:latest",
            "git+https://example.com/team/server@main",
            "postgresql://localhost/app",
        ] {
            assert!(!is_evident("", arg), "{arg}");
        }
        for arg in [
            "postgresql://ann:pw@localhost/app",
            "Authorization: Bearer abc",
            "Authorization:Bearer abc",
            "X-API-Key:abc",
            "X-Team:a1b2c3d4e5f6g7h8i9j0k1",
            r#"{"apiKey":"abc"}"#,
            "server --token abc",
            "Server=db;Password=abc",
            "ghp_abcdefghijklmnopqrstuvwxyz",
        ] {
            assert!(is_evident("", arg), "{arg}");
        }
    }
}
