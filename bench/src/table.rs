//! Prints results, as JSON or as Markdown tables that also read well in a terminal.

use comfy_table::{Row, Table, presets};
use purser_core::text::with_commas;

pub(crate) fn markdown(
    header: impl Into<Row>,
    rows: impl IntoIterator<Item = impl Into<Row>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
    table.to_string()
}

/// Rounds to an integer, with thousands separators: `12,345`.
pub(crate) fn integer(number: f64) -> String {
    format!(
        "{}{}",
        if number <= -0.5 { "-" } else { "" },
        with_commas(format_args!("{:.0}", number.abs()))
    )
}

pub(crate) fn verdict(is_met: bool) -> String {
    if is_met { "Yes" } else { "**No**" }.into()
}

pub(crate) fn print(json: &serde_json::Value, text: &str, as_json: bool) {
    if as_json { println!("{json:#}") } else { println!("{text}") }
}

pub(crate) fn print_counts(counts: &serde_json::Value, as_json: bool) {
    let rows = counts
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, count)| [name.replace('_', " "), integer(count.as_f64().unwrap_or(0.0))]);
    print(counts, &markdown(["Of", "Count"], rows), as_json);
}
