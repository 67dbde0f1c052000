//! Builds the environment of a local MCP server (a program that Purser runs). It has only what a program
//! needs in order to run and to download its packages, and what the operator has granted.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::{LocalCommand, StartError};

/// The variables that a server inherits, besides `LC_*`. Names are compared in upper case.
const INHERITED: &str = "PATH HOME USER LOGNAME SHELL LANG LANGUAGE TMPDIR TZ \
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME \
    APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATHEXT PROCESSOR_ARCHITECTURE PROGRAMDATA \
    PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP TMP USERNAME USERPROFILE WINDIR \
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT \
    NPM_CONFIG_CAFILE NPM_CONFIG_CACHE UV_CACHE_DIR UV_NATIVE_TLS UV_SYSTEM_CERTS NO_PROXY";
/// These hold URLs, and are inherited unless they have a login or a query, either of which may be a credential.
const INHERITED_URLS: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NPM_CONFIG_REGISTRY PIP_INDEX_URL \
    UV_INDEX_URL UV_DEFAULT_INDEX";

pub(super) type Environment = BTreeMap<String, OsString>;

fn is_inherited(name: &str, value: &OsString) -> bool {
    let name = name.to_ascii_uppercase();
    let is_in = |list: &str| list.split(' ').any(|listed| listed == name);
    name.starts_with("LC_")
        || is_in(INHERITED)
        || (is_in(INHERITED_URLS) && !value.to_string_lossy().contains(['@', '?']))
}

/// Windows ignores the case of a variable's name.
fn normalised(name: &str) -> String {
    if cfg!(windows) { name.to_ascii_uppercase() } else { name.to_owned() }
}

fn check_names(command: &LocalCommand) -> Result<(), StartError> {
    for name in command.env.keys().chain(command.secret_env.keys()) {
        if name.is_empty() || name.contains(['=', '\0']) {
            // What follows a `=` may be a secret.
            let shown = name.split_inclusive('=').next().unwrap_or_default();
            return Err(StartError::VariableName(shown.into()));
        }
        if name.to_ascii_uppercase().starts_with("PURSER_") {
            return Err(StartError::OwnVariable(name.clone()));
        }
        if command.env.contains_key(name) && command.secret_env.contains_key(name) {
            return Err(StartError::RepeatedVariable(name.clone()));
        }
    }
    match command.unknown_placeholder() {
        Some(variable) => Err(StartError::UnknownPlaceholder(variable.to_owned())),
        None => Ok(()),
    }
}

/// `own` is Purser's environment, and `secrets` has the value of each variable in `secret_env`.
pub(super) fn build(
    own: impl Iterator<Item = (OsString, OsString)>,
    command: &LocalCommand,
    secrets: &BTreeMap<String, String>,
) -> Result<Environment, StartError> {
    check_names(command)?;
    let mut environment: Environment = own
        .filter_map(|(name, value)| Some((normalised(name.to_str()?), value)))
        .filter(|(name, value)| is_inherited(name, value))
        .collect();
    let granted = command.env.iter().chain(secrets);
    environment.extend(granted.map(|(name, value)| (normalised(name), OsString::from(value))));
    if cfg!(unix) {
        environment.entry("PATH".into()).or_insert_with(|| "/usr/local/bin:/usr/bin:/bin".into());
    }
    Ok(environment)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_or_an_index_is_inherited_only_without_a_credential() {
        let own = [
            ("PATH", "/bin"),
            ("LC_TIME", "C"),
            ("NO_PROXY", "localhost"),
            ("HTTP_PROXY", "http://proxy.example"),
            ("HTTPS_PROXY", "http://me:hush@proxy.example"),
            ("PIP_INDEX_URL", "https://index.example/?key=hush"),
            ("NPM_TOKEN", "hush"),
            ("PURSER_TOKEN", "hush"),
        ];
        let own = own.into_iter().map(|(name, value)| (name.into(), value.into()));
        let built = build(own, &LocalCommand::default(), &BTreeMap::new()).unwrap();
        assert_eq!(
            Vec::from_iter(built.into_keys()),
            ["HTTP_PROXY", "LC_TIME", "NO_PROXY", "PATH"]
        );
    }
}
