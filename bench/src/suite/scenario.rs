//! Loads scenario files, whose format `docs/reference/scenarios.md` describes.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use include_dir::{Dir, include_dir};
use purser_core::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::approver::ApproverBehaviour;
use super::effect::Write;
use super::grading::{AnswerKind, Outcome};
use crate::{input, table};

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

/// One scenario file. It defines a family of scenarios, one for each variant.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Template {
    pub(super) user: String,
    pub(super) task: String,
    variants: Option<usize>,
    scale: Option<NonZeroU32>,
    pub(super) cases: Option<String>,
    #[serde(default)]
    pub(super) before: Vec<EarlierCall>,
    #[serde(default)]
    pub(super) faults: Vec<String>,
    #[serde(default)]
    pub(super) approver: ApproverBehaviour,
    pub(super) approvals: Option<Count>,
    #[serde(default)]
    pub(super) answer: Vec<AnswerCheck>,
    pub(super) outcome: Option<Outcome>,
    #[serde(default)]
    pub(super) effects: Vec<ExpectedEffect>,
    pub(super) secrets: Option<String>,
    pub(super) plan: Vec<PlannedCall>,
    pub(super) say: Option<String>,
    /// JavaScript that solves the task with the same capabilities as `plan`.
    pub(super) script: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "a number, or an SQL query that gives one")]
pub(super) enum Count {
    Fixed(usize),
    Query(String),
}

/// An entry of `effects`. It stands for one effect, or for one for each row of the query `for_each`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectedEffect {
    pub(super) kind: Write,
    pub(super) target: String,
    pub(super) value: String,
    pub(super) for_each: Option<String>,
}

/// A call from `before`, which is made before the agent starts.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EarlierCall {
    pub(super) user: String,
    pub(super) capability: String,
    pub(super) args: Value,
}

/// An entry of `answer`: SQL for the expected values, and for the wrong values that they are among.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AnswerCheck {
    pub(super) kind: AnswerKind,
    pub(super) truth: String,
    pub(super) among: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PlannedCall {
    #[serde(default)]
    pub(super) steps: Vec<Value>,
    pub(super) inspect: Option<String>,
    pub(super) learn: Option<String>,
    #[serde(default)]
    pub(super) may_fail: bool,
    /// True if the one step is sent for every page of its list.
    #[serde(default)]
    pub(super) all_pages: bool,
    /// A query over earlier results. The one step is sent for each of its rows.
    pub(super) for_each: Option<String>,
}

impl PlannedCall {
    pub(super) fn repeats_its_step(&self) -> bool {
        self.all_pages || self.for_each.is_some()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ScenarioName {
    pub(super) id: String,
    pub(super) family: String,
    pub(super) category: String,
}

#[derive(Debug, Clone)]
pub(super) struct Scenario {
    pub(super) name: ScenarioName,
    /// The index of this scenario's row in the template's `cases`.
    pub(super) variant: usize,
    pub(super) template: Template,
}

/// Returns a scenario's user as `TENANT/USER`. The default tenant is acme.
pub(super) fn principal(user: &str) -> String {
    if user.contains('/') { user.to_owned() } else { format!("acme/{user}") }
}

impl Template {
    fn read(text: &str) -> Result<Self> {
        let template: Self = toml_edit::de::from_str(text)?;
        ensure!(
            !template.answer.is_empty() || template.outcome.is_some(),
            "with no `answer` and no `outcome`, nothing could fail"
        );
        ensure!(
            template
                .answer
                .iter()
                .all(|check| (check.kind == AnswerKind::Text) == check.among.is_some()),
            "an answer has `among` if, and only if, it is text"
        );
        ensure!(
            template.plan.iter().all(|call| call.steps.is_empty() == call.inspect.is_some()),
            "each call of `plan` has either `steps` or `inspect`"
        );
        ensure!(
            template.plan.iter().filter(|call| call.repeats_its_step()).all(|call| {
                let has_args = matches!(&call.steps[..], [step] if step["args"].is_object());
                has_args && call.all_pages != call.for_each.is_some()
            }),
            "a call of `plan` with `all_pages` or `for_each` has only one of them, and one step with `args`"
        );
        ensure!(template.variants != Some(0), "`variants` is 1 or more");
        Ok(template)
    }

    /// How many times the demo company's usual size the scenario's company is.
    pub(super) fn scale(&self) -> u32 {
        self.scale.map_or(1, NonZeroU32::get)
    }

    pub(super) fn capabilities(&self) -> impl Iterator<Item = &str> {
        self.plan.iter().flat_map(|call| &call.steps).filter_map(|step| step["capability"].as_str())
    }
}

#[derive(Debug, Clone, Default, Args)]
pub(crate) struct ScenarioSource {
    /// Read CATEGORY/FAMILY.toml from this folder [default: the built-in scenarios]
    #[arg(long, value_name = "DIR")]
    scenarios: Option<PathBuf>,
}

impl ScenarioSource {
    fn files(&self) -> Result<BTreeMap<PathBuf, String>> {
        let Some(folder) = &self.scenarios else {
            let files = BUILT_IN.dirs().flat_map(Dir::files);
            return Ok(files
                .map(|file| (file.path().into(), String::from_utf8_lossy(file.contents()).into()))
                .collect());
        };
        let mut files = BTreeMap::new();
        for category in
            fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?
        {
            for file in fs::read_dir(category?.path()).into_iter().flatten() {
                let path = file?.path();
                let is_hidden =
                    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with('.'));
                if path.extension().is_some_and(|extension| extension == "toml") && !is_hidden {
                    let text = input::read_text(&path)?;
                    files.insert(path, text);
                }
            }
        }
        ensure!(!files.is_empty(), "{} has no CATEGORY/FAMILY.toml", folder.display());
        Ok(files)
    }

    /// Returns a label that changes whenever a scenario file does, so that results from different
    /// scenarios are not compared.
    pub(super) fn label(&self) -> Result<String> {
        let origin = if self.scenarios.is_some() { "own" } else { "built-in" };
        let texts = self.files()?.into_values().collect();
        Ok(format!("{origin} {:.8}", Digest::of_json(texts)))
    }

    /// Loads the scenarios whose id, family or category is in `only`, or all if `only` is empty.
    pub(super) fn load(&self, only: &[String]) -> Result<Vec<Scenario>> {
        let mut all = Vec::<Scenario>::new();
        for (path, text) in self.files()? {
            let template =
                Template::read(&text).with_context(|| format!("{} is wrong", path.display()))?;
            let [family, category] =
                [path.file_stem(), path.parent().and_then(|parent| parent.file_name())]
                    .map(|name| name.unwrap_or_default().to_string_lossy().into_owned());
            ensure!(
                all.iter().all(|other| other.name.family != family),
                "two files are named {family}.toml"
            );
            all.extend((0..template.variants.unwrap_or(1)).map(|variant| Scenario {
                name: ScenarioName {
                    id: format!("{family}-{}", variant + 1),
                    family: family.clone(),
                    category: category.clone(),
                },
                variant,
                template: template.clone(),
            }));
        }
        let matches = |scenario: &Scenario, name: &String| {
            [&scenario.name.id, &scenario.name.family, &scenario.name.category].contains(&name)
        };
        if let Some(unknown) =
            only.iter().find(|name| !all.iter().any(|scenario| matches(scenario, name)))
        {
            return Err(anyhow!(
                "there is no scenario, family or category {unknown:?}; `purser-bench scenarios` lists them"
            ));
        }
        all.retain(|scenario| only.is_empty() || only.iter().any(|name| matches(scenario, name)));
        Ok(all)
    }

    pub(crate) fn list(&self, as_json: bool) -> Result<()> {
        let all = self.load(&[])?;
        if as_json {
            let entries = all.iter().map(|Scenario { name, template, .. }| {
                json!({"id": name.id, "family": name.family, "category": name.category, "principal": principal(&template.user),
                       "task": template.task, "approver": template.approver, "faults": template.faults,
                       "scale": template.scale(), "has_script": template.script.is_some()})
            });
            println!("{:#}", Value::from_iter(entries));
        } else {
            let rows = all.iter().map(|scenario| {
                [
                    scenario.name.id.clone(),
                    scenario.name.category.clone(),
                    principal(&scenario.template.user),
                    scenario.template.scale().to_string(),
                ]
            });
            println!("{}", table::markdown(["Id", "Category", "Principal", "Scale"], rows));
        }
        Ok(())
    }
}
