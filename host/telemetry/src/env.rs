//! Reads OpenTelemetry's standard environment variables.

/// An environment variable that cannot be used. Its setting keeps the default, as OpenTelemetry's
/// specification requires.
#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("OTEL_TRACES_EXPORTER must be otlp or none")]
    Exporter,
    #[error("{name} must be http/protobuf or http/json, which a collector takes on port 4318")]
    Protocol { name: String },
    #[error("{name} must name a PEM file that can be read ({cause})")]
    UnreadableFile { name: String, cause: std::io::Error },
    #[error("{name} must hold PEM certificates")]
    Roots { name: String },
    #[error(
        "OTEL_EXPORTER_OTLP_CLIENT_KEY and _CLIENT_CERTIFICATE must hold a PEM key and its certificate"
    )]
    Identity,
    #[error("the certificates in OTEL_EXPORTER_OTLP_* cannot be used ({0})")]
    Tls(reqwest::Error),
}

/// Returns a variable's value in lower case. An empty variable counts as not set.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_lowercase())
        .filter(|value| !value.is_empty())
}

/// Returns the name and value of the variable for traces, or else of the one for every signal.
pub(crate) fn otlp(setting: &str) -> Option<(String, String)> {
    let names = ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{setting}"));
    names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
}
