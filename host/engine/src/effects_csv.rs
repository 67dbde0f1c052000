//! Writes effects (the writes that have happened, or may have) as CSV.
//!
//! Agents, connectors and approvers choose much of the text, and a spreadsheet would run a cell that looks like a
//! formula, or rewrite one that looks like a number or a date. Such a cell gets a leading apostrophe.
//! Amounts are plain numbers, so that they can be added up.

use csv::{QuoteStyle, WriterBuilder};
use purser_core::boundary::Money;
use purser_core::run::{EffectRow, ListedApproval};
use purser_core::text::is_invisible;

pub const HEADER: &str = "time,user,capability,target_type,target,amount,currency,outcome,rule,\
                          approver,channel,note,settled_by,run_id,step\n";

/// A spreadsheet rounds a number that has more digits than this.
const MAX_EXACT_DIGITS: usize = 15;

/// Whether text would be run as a formula. An apostrophe of the text's own counts too, so that a reader can always
/// remove the first one.
fn needs_mark(part: &str) -> bool {
    let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
    start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) || part.starts_with('\'')
}

/// Whether a spreadsheet may take text for a number, a date or a time, and show it differently.
fn would_be_rewritten(cell: &str) -> bool {
    if cell.bytes().all(|byte| byte.is_ascii_digit()) {
        return cell.len() > MAX_EXACT_DIGITS || (cell.len() > 1 && cell.starts_with('0'));
    }
    cell.contains(|c: char| c.is_ascii_digit())
        && cell.chars().all(|c| c.is_ascii_digit() || " .,:/+-%$€£()eE".contains(c))
}

/// Returns a cell that a spreadsheet shows as this text. Characters that would hide or reorder it are escaped.
fn text(raw: &str) -> String {
    let mut visible = String::new();
    for c in raw.replace("\r\n", "\n").chars() {
        if is_invisible(c) && c != '\n' {
            visible.extend(c.escape_default());
        } else {
            visible.push(c);
        }
    }
    if would_be_rewritten(&visible) {
        return format!("'{visible}");
    }
    // A spreadsheet that splits lines at semicolons ignores quotes that follow a comma. To it, each semicolon and
    // line break in the text starts a cell.
    let mut cell = String::new();
    for part in visible.split_inclusive([';', '\n']) {
        if needs_mark(part) {
            cell.push('\'');
        }
        cell.push_str(part);
    }
    cell
}

/// Writes an amount in its currency's main unit, as `-1250.50`.
fn number(amount: &Money) -> String {
    let bare = Money { currency: String::new(), ..amount.clone() };
    bare.to_string().replace([',', ' '], "")
}

fn cells(row: &EffectRow) -> [String; 15] {
    let approvers = Vec::from_iter(row.approvals.iter().map(|approval| approval.user.as_str()));
    let channels = Vec::from_iter(row.approvals.iter().map(ListedApproval::channel_name));
    [
        row.at.to_string(),
        text(row.user.as_str()),
        text(&row.capability),
        text(row.target.as_ref().map_or("", |target| target.entity.as_str())),
        text(row.target.as_ref().map_or("", |target| target.id.as_str())),
        row.amount.as_ref().map(number).unwrap_or_default(),
        text(row.amount.as_ref().map_or("", |amount| amount.currency.as_str())),
        row.outcome.to_string(),
        text(&row.rules.join(", ")),
        text(&approvers.join(", ")),
        channels.join(", "),
        text(&Vec::from_iter(row.notes()).join("\n")),
        text(row.settled.as_ref().map_or("", |settlement| settlement.user.as_str())),
        row.run_id.to_string(),
        row.step.to_string(),
    ]
}

/// Returns the lines that follow [`HEADER`] for these effects.
pub fn lines(rows: &[EffectRow]) -> std::io::Result<Vec<u8>> {
    // All text is quoted, because some spreadsheets split at commas and semicolons alike.
    let mut writer =
        WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_writer(Vec::new());
    for row in rows {
        writer.write_record(cells(row))?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_a_spreadsheet_would_run_or_round_is_marked_and_other_text_is_kept() {
        let formulas = ["=1+1", " @SUM(A1)", "-2", "+1", "＝1", "'so"];
        let numbers = ["007", "1234567890123456", "12e345", "1.10", "3-4", "10:30"];
        for marked in formulas.into_iter().chain(numbers) {
            assert_eq!(text(marked), format!("'{marked}"));
        }
        for kept in ["", "0", "42", "e", "o_1", "a; b", "a=b", "é, \"語\"\nnext"] {
            assert_eq!(text(kept), kept);
        }
        assert_eq!(text("a;=1;\"=2\n@B1"), "a;'=1;'\"=2\n'@B1");
        assert_eq!(text("\t=1\x1b\u{202e}"), r"\t=1\u{1b}\u{202e}");
    }

    #[test]
    fn an_amount_is_a_plain_number_in_the_main_unit() {
        let amount =
            |minor_units, exponent| number(&Money { minor_units, currency: "X".into(), exponent });
        assert_eq!([amount(-125_050, 2), amount(1_250, 0)], ["-1250.50", "1250"]);
    }
}
