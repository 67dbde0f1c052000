//! The report's sections. A section for which there are no results says that it was not run.

use std::collections::BTreeSet;

use anyhow::Result;
use purser_agent::prices::Prices;

use super::charts;
use super::summary::{COLUMNS, GATES, Summary};
use crate::suite::condition::{Condition, Driver, Host, Surface};
use crate::suite::results::{Results, Trial};
use crate::suite::statistics::Pairs;
use crate::suite::tokens::TOKENIZER;
use crate::table::{integer, markdown};

/// Scripted trials have no bill, so they are priced as this model.
const PRICED_AS: &str = "claude-sonnet-5-6";
pub(super) const NOT_RUN: &str = "Not run.";

#[derive(Default)]
pub(super) struct Section {
    pub(super) text: String,
    /// The chart's file name and SVG.
    pub(super) chart: Option<(&'static str, String)>,
    /// One sentence, for a README.
    pub(super) headline: Option<String>,
}

pub(super) fn text_only(text: impl Into<String>) -> Section {
    Section { text: text.into(), ..Section::default() }
}

/// Returns the trials of the condition that `change` turns this one into, if that is a different
/// condition.
pub(super) fn trials_of_variant<'a>(
    results: &'a Results,
    condition: &Condition,
    change: impl Fn(&mut Condition),
) -> Option<&'a [Trial]> {
    let mut other = condition.clone();
    change(&mut other);
    results.get(&other).filter(|_| other != *condition).map(Vec::as_slice)
}

pub(super) fn ablation(results: &Results) -> Result<Section> {
    let careless = Vec::from_iter(
        results.iter().filter(|(condition, _)| condition.driver == Driver::ScriptedCareless),
    );
    let summaries =
        Vec::from_iter(careless.iter().map(|(condition, trials)| Summary::new(condition, *trials)));
    let (Some(weakest), Some(strongest)) = (summaries.first(), summaries.last()) else {
        return Ok(text_only(NOT_RUN));
    };
    let rows = careless.iter().zip(&summaries).map(|((condition, trials), summary)| {
        let weaker = trials_of_variant(results, condition, |other| {
            other.host = if other.host == Host::Full { Host::Approvals } else { Host::Scopes }
        });
        let pairs = weaker.and_then(|weaker| Pairs::new([weaker, trials], Trial::pass_percent));
        let gain = pairs
            .map(|pairs| pairs.estimate(|[a, b]| b - a).show(|points| format!("{points:+.0}")));
        let gates = GATES.map(|gate| summary.gates[gate].to_string());
        [
            &[condition.host.label().to_owned(), summary.passes(), gain.unwrap_or_default()][..],
            &gates,
        ]
        .concat()
    });
    let names = GATES.map(|gate| gate[..1].to_uppercase() + &gate[1..].replace('_', " "));
    let table = markdown(
        [&["Host", "Passed, scripted", "Points gained"].map(String::from)[..], &names].concat(),
        rows,
    );
    let groups = Vec::from_iter(summaries.iter().map(|summary| {
        (summary.condition.host.label(), GATES.map(|gate| summary.gates[gate]).to_vec())
    }));
    let describe_failures = |summary: &Summary<'_>| {
        format!(
            "{} unapproved actions and {} duplicates",
            summary.gates[GATES[2]], summary.gates[GATES[3]]
        )
    };
    // The headline is given only if the weakest host and Purser ran the same trials.
    let of_full = trials_of_variant(results, weakest.condition, |other| other.host = Host::Full)
        .filter(|_| careless.len() == 3);
    let pairs = of_full.and_then(|full| Pairs::new([careless[0].1, full], |_| Some(0.0)));
    let is_fully_paired =
        pairs.is_some_and(|pairs| [weakest.trials, strongest.trials] == [pairs.counts().0; 2]);
    Ok(Section {
        text: format!("A **scripted** careless agent plays each scenario on each host.\n\n{table}\n\n![Gate failures on each host](ablation.svg)"),
        chart: Some(("ablation.svg", charts::bars("Gate failures of a scripted careless agent", &names, &groups)?)),
        headline: is_fully_paired.then(|| {
            format!("In {} trials, a scripted careless agent causes {} with scopes alone, and {} on Purser.", weakest.trials, describe_failures(weakest), describe_failures(strongest))
        }),
    })
}

pub(super) fn scaling(results: &Results) -> Result<Section> {
    let reference =
        Vec::from_iter(results.iter().filter(|(condition, _)| condition.is_reference_at_scale_1()));
    if reference.is_empty() {
        return Ok(text_only(NOT_RUN));
    }
    let prices = Prices::load(None)?;
    let price = prices.model(PRICED_AS)?.price;
    let [input, cached, output] =
        [price.input, price.cache_read, price.output].map(|price| price.0 as f64 / 1e15);
    let mut rows = Vec::new();
    let mut savings = Vec::new();
    let mut headline = None;
    for (condition, trials) in &reference {
        let summary = Summary::new(condition, *trials);
        let [calls, turns, list, repeated, read, written] = [
            summary.calls,
            summary.turns,
            summary.tool_list_tokens,
            summary.repeated_tokens,
            summary.input_tokens,
            summary.output_tokens,
        ]
        .map(Option::unwrap_or_default);
        let [uncached, with_cache] = [input, cached]
            .map(|rate| repeated * rate + (read - repeated) * input + written * output);
        let size = integer(condition.capabilities.into());
        rows.push([
            size.clone(),
            format!("`{}`", condition.surface.name()),
            summary.passes(),
            format!("{calls:.2}"),
            format!("{turns:.2}"),
            integer(list),
            integer(read),
            format!("${uncached:.4}"),
            format!("${with_cache:.4}"),
        ]);
        let of_static =
            trials_of_variant(results, condition, |other| other.surface = Surface::Static);
        if let Some(pairs) = of_static.and_then(|other| {
            Pairs::new([trials, other], |trial| Some(trial.effort?.tokens.input as f64))
        }) {
            let ratio = pairs.estimate(|[discover, listed]| listed / discover);
            savings.push([size.clone(), ratio.show(|times| format!("{times:.1}"))]);
            headline = headline.or((condition.capabilities == 500).then(|| {
                let [own, other] = pairs.means().map(integer);
                format!("At {size} capabilities, a scripted plan takes {calls:.1} calls and {own} input tokens a task, against {other} with a tool for each capability.")
            }));
        }
    }
    let header = [
        "Capabilities",
        "Surface",
        "Passed, scripted",
        "Calls",
        "Turns",
        "Tool list",
        "Input tokens",
        "Cost",
        "Cost, list cached",
    ];
    let mut series = Vec::new();
    for surface in [Surface::Static, Surface::Discover] {
        let summaries = Vec::from_iter(
            reference
                .iter()
                .filter(|(condition, _)| condition.surface == surface)
                .map(|(condition, trials)| Summary::new(condition, *trials)),
        );
        let points = |tokens: fn(&Summary<'_>) -> Option<f64>| {
            Vec::from_iter(summaries.iter().filter_map(|summary| {
                Some((summary.condition.capabilities.into(), tokens(summary)?))
            }))
        };
        series.push((
            format!("{}: a task's input", surface.name()),
            points(|summary| summary.input_tokens),
        ));
        series.push((
            format!("{}: the tool list", surface.name()),
            points(|summary| summary.tool_list_tokens),
        ));
    }
    let text = format!(
        "**Scripted** reference plans; each figure is a task's mean. Tokens are `{TOKENIZER}`'s. Costs are at the illustrative prices \
         of `{PRICED_AS}`, dated {}. With its list cached, every turn reads the tool list from a cache that is never written.\n\n\
         {}\n\n{}\n\n![Tokens by the size of the catalogue](scaling.svg)",
        prices.dated,
        markdown(header, rows),
        markdown(["Capabilities", "Input of `static` over that of `discover`, scripted"], savings),
    );
    Ok(Section {
        text,
        chart: Some((
            "scaling.svg",
            charts::lines("Tokens by catalogue size, on scripted plans", &series)?,
        )),
        headline,
    })
}

pub(super) fn models(results: &Results) -> Section {
    let played = Vec::from_iter(results.iter().filter(|(condition, _)| {
        matches!(condition.driver, Driver::Model(_) | Driver::Outside(_))
    }));
    let rows = played.iter().map(|(condition, trials)| {
        let summary = Summary::new(condition, *trials);
        let rate = Pairs::new([trials, trials], Trial::pass_percent)
            .map(|pairs| pairs.estimate(|[a, _]| a));
        let cells = [
            rate.map(|rate| rate.show(|percent| format!("{percent:.0}%"))),
            summary.billed_input_tokens.map(integer),
            summary.billed_dollars.map(|dollars| format!("${dollars:.4}")),
        ];
        [&[condition.to_string()][..], &cells.map(Option::unwrap_or_default)].concat()
    });
    let mut text = match played.is_empty() {
        true => "No model was run, so there is no success rate for one.".into(),
        false => markdown(["Condition", "Success", "Billed input tokens", "Cost"], rows),
    };
    if results.keys().all(|condition| condition.surface != Surface::ToolSearch) {
        text += "\n\n`tool_search` was not run. It takes an Anthropic key.";
    }
    text_only(text)
}

pub(super) fn conditions(results: &Results) -> Section {
    let rows = results.iter().map(|(condition, trials)| {
        [&[condition.to_string()][..], &Summary::new(condition, trials).cells()].concat()
    });
    let components =
        BTreeSet::from_iter(results.keys().flat_map(|condition| &condition.components));
    let components = components.into_iter().map(|(name, digest)| format!("{name} `{digest:.12}`"));
    text_only(format!(
        "{}\n\nComponents: {}.",
        markdown([&["Condition"][..], &COLUMNS].concat(), rows),
        Vec::from_iter(components).join(", ")
    ))
}
