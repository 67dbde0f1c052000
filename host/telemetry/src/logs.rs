//! Sets up the log on stderr, as lines of text with `key=value` fields or as JSON objects.

use tracing_subscriber::Layer;
pub use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Starts logging for Purser's own crates only, because libraries' logs can quote requests, and
/// with them customers' data.
///
/// Unless `PURSER_LOG` sets a level, events of runs are logged at `run_level` and all others at
/// `default_level`.
pub fn start(default_level: LevelFilter, run_level: LevelFilter) {
    let setting = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let level = setting("PURSER_LOG").map(|level| level.parse::<LevelFilter>().ok());
    let filter = Targets::new()
        .with_target("purser", level.flatten().unwrap_or(default_level))
        .with_target("purser_telemetry::run_span", level.flatten().unwrap_or(run_level));
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // The subscriber would report a failed write with `eprintln!`, which panics on a full disk.
    let lines = lines.log_internal_errors(false);
    let format = setting("PURSER_LOG_FORMAT").unwrap_or("text".into()).to_lowercase();
    let lines = match format.as_str() {
        "json" => lines.json().flatten_event(true).with_span_list(false).boxed(),
        _ => lines.boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    if level == Some(None) {
        tracing::warn!("PURSER_LOG is ignored: it must be off, error, warn, info or debug");
    }
    if !matches!(format.as_str(), "text" | "json") {
        tracing::warn!("PURSER_LOG_FORMAT is ignored: it must be text or json");
    }
}
