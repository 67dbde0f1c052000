//! The report's section on scripts (JavaScript that an agent sends in place of steps): what they save on the
//! wide scenarios, and what the other scenarios pay for a tool list that describes them.

use super::sections::{NOT_RUN, Section, text_only, trials_of_variant};
use super::summary::Summary;
use crate::suite::condition::{Condition, Driver, Host, Surface};
use crate::suite::results::{Results, Trial};
use crate::suite::statistics::Pairs;
use crate::table::{integer, markdown, verdict};

const MAX_SCRIPT_CALLS: u32 = 3;
/// Steps should take at least this many times the input tokens of a script.
const MIN_SAVING: f64 = 10.0;
/// The other scenarios should cost at most this much more than in [`WITHOUT_SCRIPTS`].
const MAX_EXTRA_PERCENT: f64 = 10.0;

/// The figures in the report of Purser 0.1.0, which had no scripts, for the reference plans on `discover`: the
/// catalogue's size, and a task's mean calls and input tokens. They are of the 100 built-in scenarios of scale
/// 1, on seed 42.
const WITHOUT_SCRIPTS: [(u32, f64, f64); 3] =
    [(32, 2.37, 4_323.0), (500, 2.40, 4_223.0), (1_000, 2.40, 4_238.0)];

pub(super) fn section(results: &Results) -> Section {
    let of_scripts = results.iter().filter(|(condition, _)| {
        condition.driver == Driver::ScriptedScripts && condition.host == Host::Full
    });
    let comparisons = Vec::from_iter(of_scripts.filter_map(|(condition, scripts)| {
        let steps = trials_of_variant(results, condition, |other| {
            other.driver = Driver::ScriptedReference
        })?;
        against_steps(condition, steps, scripts)
    }));
    let texts = comparisons.iter().map(|comparison| comparison.text.clone());
    let texts = Vec::from_iter(texts.chain(other_scenarios(results)));
    if texts.is_empty() {
        return text_only(NOT_RUN);
    }
    Section {
        text: texts.join("\n\n"),
        chart: None,
        headline: comparisons.into_iter().find_map(|comparison| comparison.headline),
    }
}

fn input_tokens(trial: &Trial) -> Option<f64> {
    Some(trial.effort?.tokens.input as f64)
}

/// Returns `None` if no scenario was played both ways.
fn against_steps(condition: &Condition, steps: &[Trial], scripts: &[Trial]) -> Option<Section> {
    let tokens = Pairs::new([steps, scripts], input_tokens)?;
    let calls = Pairs::new([steps, scripts], |trial| Some(f64::from(trial.effort?.calls)))?;
    let mut pairs = Vec::from_iter(scripts.iter().filter_map(|script| {
        let same = steps.iter().find(|other| {
            (&other.name, other.seed, other.repeat) == (&script.name, script.seed, script.repeat)
        })?;
        Some((
            &script.name.id,
            same.grade.passed && script.grade.passed,
            same.effort?,
            script.effort?,
        ))
    }));
    pairs.sort_by_key(|(id, ..)| *id);

    let mut rows = Vec::new();
    let mut within_targets = 0;
    for (id, passed, by_steps, by_script) in &pairs {
        let saving = by_steps.tokens.input as f64 / by_script.tokens.input as f64;
        let is_met = *passed && by_script.calls <= MAX_SCRIPT_CALLS && saving >= MIN_SAVING;
        within_targets += usize::from(is_met);
        rows.push([
            id.to_string(),
            verdict(*passed),
            by_steps.calls.to_string(),
            by_script.calls.to_string(),
            integer(by_steps.tokens.input as f64),
            integer(by_script.tokens.input as f64),
            format!("{saving:.1}"),
        ]);
    }
    let header = [
        "Scenario",
        "Both passed, scripted",
        "Calls, steps",
        "Calls, script",
        "Input tokens, steps",
        "Input tokens, script",
        "Steps over script",
    ];
    let [step_calls, script_calls] = calls.means();
    let [step_tokens, script_tokens] = tokens.means().map(integer);
    let saving =
        tokens.estimate(|[steps, script]| steps / script).show(|times| format!("{times:.1}"));
    let (scenarios, _) = tokens.counts();
    let means = format!(
        "a script takes {script_calls:.1} calls and {script_tokens} input tokens a task, against \
         {step_calls:.1} and {step_tokens} for steps"
    );
    Some(Section {
        text: format!(
            "**Scripted** reference plans, as steps and as a script, at {} times the company and with {} \
             capabilities.\n\n{}\n\nOn average, {means}. Steps take {saving} times the input tokens. In \
             {within_targets} of {} pairs, both pass and the script takes at most {MAX_SCRIPT_CALLS} calls and \
             a tenth of the input tokens.",
            condition.scale,
            integer(condition.capabilities.into()),
            markdown(header, rows),
            pairs.len(),
        ),
        chart: None,
        headline: pairs
            .iter()
            .all(|(_, passed, ..)| *passed)
            .then(|| format!("On {scenarios} wide tasks with scripted reference plans, {means}.")),
    })
}

/// Compares the reference plans with [`WITHOUT_SCRIPTS`]. Returns `None` unless the same trials were played.
fn other_scenarios(results: &Results) -> Option<String> {
    let rows = Vec::from_iter(results.iter().filter_map(|(condition, trials)| {
        let is_comparable = condition.is_reference_at_scale_1()
            && condition.surface == Surface::Discover
            && condition.scenarios.starts_with("built-in")
            && trials.len() == 100
            && trials.iter().all(|trial| trial.seed == 42 && trial.repeat == 1);
        if !is_comparable {
            return None;
        }
        // The smallest catalogue is the demo's own, which may have grown by a few capabilities.
        let (_, calls_before, tokens_before) = WITHOUT_SCRIPTS
            .into_iter()
            .find(|(size, ..)| size.abs_diff(condition.capabilities) < 5)?;
        let summary = Summary::new(condition, trials);
        let tokens = summary.input_tokens?;
        let extra_percent = (tokens / tokens_before - 1.0) * 100.0;
        Some([
            integer(condition.capabilities.into()),
            format!("{calls_before:.2}"),
            format!("{:.2}", summary.calls?),
            integer(tokens_before),
            integer(tokens),
            format!("{extra_percent:+.1}%"),
            verdict(extra_percent <= MAX_EXTRA_PERCENT),
        ])
    }));
    let header = [
        "Capabilities",
        "Calls, 0.1.0",
        "Calls",
        "Input tokens, 0.1.0",
        "Input tokens",
        "Change, scripted",
        "At most a tenth more",
    ];
    (!rows.is_empty()).then(|| {
        format!(
            "The other 100 scenarios use no script. This is a task's mean on `discover`, beside the published \
             figure of Purser 0.1.0, which had no scripts.\n\n{}",
            markdown(header, rows)
        )
    })
}
