//! Draws the overview's bar charts. The bars are SVG, which stretches to fit, and the labels are
//! HTML, which does not.

use maud::{Markup, html};
use purser_core::Timestamp;
use purser_engine::Period;

use crate::widgets::{Severity, TimeFormat, time};

const HEIGHT: f64 = 100.0;

pub(crate) struct Chart<'a> {
    pub(crate) title: &'a str,
    pub(crate) headline: String,
    pub(crate) caption: String,
    pub(crate) severity: Severity,
    pub(crate) value: fn(&Period) -> u64,
    pub(crate) format: fn(u64) -> String,
}

/// Returns the top of the scale: `max`, rounded up to 1, 2 or 5 times a power of ten.
fn scale_top(max: u64) -> u64 {
    let steps = (0..19).flat_map(|power| [1, 2, 5].map(|factor| factor * 10_u64.pow(power)));
    steps.into_iter().find(|step| *step >= max).unwrap_or(max)
}

fn utc_text(at: Timestamp) -> String {
    let utc = jiff::Timestamp::from_millisecond(at.millis()).unwrap_or_default();
    utc.strftime("%b %-d, %H:%M UTC").to_string()
}

impl Chart<'_> {
    pub(crate) fn draw(&self, periods: &[Period], time_format: TimeFormat) -> Markup {
        let values: Vec<_> = periods.iter().map(self.value).collect();
        let max = values.iter().copied().max().unwrap_or(0);
        let top = scale_top(max);
        // A value above zero always gets a bar that is tall enough to see.
        let height = |value: u64| (value as f64 / top as f64 * HEIGHT).max(2.0);
        let description = format!(
            "{}, in {} periods. The highest is {}.",
            self.title,
            values.len(),
            (self.format)(max)
        );
        html! {
            figure.card.chart {
                figcaption { h2 { (self.title) } p.headline { (self.headline) } p.muted { (self.caption) } }
                p.scale aria-hidden="true" { @if max > 0 { ((self.format)(top)) } }
                svg class=(self.severity) role="img" aria-label=(description) preserveAspectRatio="none"
                    viewBox=(format!("0 0 {} {HEIGHT}", values.len() * 10)) {
                    @for (index, (value, period)) in values.iter().zip(periods).enumerate().filter(|(_, (value, _))| **value > 0) {
                        rect x=(index * 10 + 1) width="8" y=(format!("{:.1}", HEIGHT - height(*value))) height=(format!("{:.1}", height(*value))) {
                            @let prefix = format!("{}, from ", (self.format)(*value));
                            // The script rewrites the time in the reader's time zone, as it does on the axis.
                            title data-prefix=(prefix) data-at=(period.from) { (prefix) (utc_text(period.from)) }
                        }
                    }
                }
                p.axis aria-hidden="true" {
                    @for period in [periods.first(), periods.get(periods.len() / 2)].into_iter().flatten() { (time(period.from, time_format)) }
                    span { "Now" }
                }
            }
        }
    }
}
