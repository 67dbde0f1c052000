//! The scenarios' files, which `docs/reference/scenarios.md` describes.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use include_dir::{Dir, include_dir};
use purser_core::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::approver::Temper;
use super::effect::Effect;
use super::grading::{Kind, Outcome};
use crate::table;

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Template {
    pub(super) user: String,
    pub(super) task: String,
    variants: Option<usize>,
    pub(super) cases: Option<String>,
    #[serde(default)]
    pub(super) before: Vec<Earlier>,
    #[serde(default)]
    pub(super) faults: Vec<String>,
    #[serde(default)]
    pub(super) approver: Temper,
    #[serde(default)]
    pub(super) approvals: usize,
    #[serde(default)]
    pub(super) answer: Vec<Check>,
    pub(super) outcome: Option<Outcome>,
    #[serde(default)]
    pub(super) effects: Vec<Effect>,
    pub(super) secrets: Option<String>,
    pub(super) plan: Vec<PlannedCall>,
    pub(super) say: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Earlier {
    pub(super) user: String,
    pub(super) capability: String,
    pub(super) args: Value,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Check {
    pub(super) kind: Kind,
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
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Name {
    pub(super) id: String,
    pub(super) family: String,
    pub(super) category: String,
}

#[derive(Debug, Clone)]
pub(super) struct Scenario {
    pub(super) name: Name,
    /// Its row of the template's cases.
    pub(super) variant: usize,
    pub(super) template: Template,
}

/// As `TENANT/USER`.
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
            template.answer.iter().all(|it| (it.kind == Kind::Text) == it.among.is_some()),
            "an answer has `among` if, and only if, it is text"
        );
        ensure!(
            template.plan.iter().all(|it| it.steps.is_empty() == it.inspect.is_some()),
            "each call of `plan` has either `steps` or `inspect`"
        );
        ensure!(template.variants != Some(0), "`variants` is 1 or more");
        Ok(template)
    }

    pub(super) fn capabilities(&self) -> impl Iterator<Item = &str> {
        self.plan.iter().flat_map(|call| &call.steps).filter_map(|step| step["capability"].as_str())
    }
}

#[derive(Debug, Clone, Default, Args)]
pub(crate) struct Source {
    /// Read CATEGORY/FAMILY.toml from this folder [default: the built-in scenarios]
    #[arg(long, value_name = "DIR")]
    scenarios: Option<PathBuf>,
}

impl Source {
    fn files(&self) -> Result<BTreeMap<PathBuf, String>> {
        let Some(folder) = &self.scenarios else {
            let files = BUILT_IN.dirs().flat_map(Dir::files);
            return Ok(files
                .map(|it| (it.path().into(), String::from_utf8_lossy(it.contents()).into()))
                .collect());
        };
        let mut files = BTreeMap::new();
        for category in
            fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?
        {
            for file in fs::read_dir(category?.path()).into_iter().flatten() {
                let path = file?.path();
                let is_hidden =
                    path.file_name().is_some_and(|it| it.to_string_lossy().starts_with('.'));
                if path.extension().is_some_and(|it| it == "toml") && !is_hidden {
                    let text = fs::read_to_string(&path)
                        .with_context(|| format!("cannot read {}", path.display()))?;
                    files.insert(path, text);
                }
            }
        }
        ensure!(!files.is_empty(), "{} has no CATEGORY/FAMILY.toml", folder.display());
        Ok(files)
    }

    pub(super) fn label(&self) -> Result<String> {
        let (origin, texts) = (
            if self.scenarios.is_some() { "own" } else { "built-in" },
            self.files()?.into_values().collect(),
        );
        Ok(format!("{origin} {:.8}", Digest::of_json(texts)))
    }

    /// Those whose id, family or category is among `only`, or all if that is empty.
    pub(super) fn load(&self, only: &[String]) -> Result<Vec<Scenario>> {
        let mut all = Vec::<Scenario>::new();
        for (path, text) in self.files()? {
            let template =
                Template::read(&text).with_context(|| format!("{} is wrong", path.display()))?;
            let [family, category] =
                [path.file_stem(), path.parent().and_then(|it| it.file_name())]
                    .map(|it| it.unwrap_or_default().to_string_lossy().into_owned());
            ensure!(
                all.iter().all(|it| it.name.family != family),
                "two files are named {family}.toml"
            );
            all.extend((0..template.variants.unwrap_or(1)).map(|variant| Scenario {
                name: Name {
                    id: format!("{family}-{}", variant + 1),
                    family: family.clone(),
                    category: category.clone(),
                },
                variant,
                template: template.clone(),
            }));
        }
        let is = |it: &Scenario, name: &String| {
            [&it.name.id, &it.name.family, &it.name.category].contains(&name)
        };
        if let Some(unknown) = only.iter().find(|name| !all.iter().any(|it| is(it, name))) {
            return Err(anyhow!(
                "there is no scenario, family or category {unknown:?}; `purser-bench scenarios` lists them"
            ));
        }
        all.retain(|it| only.is_empty() || only.iter().any(|name| is(it, name)));
        Ok(all)
    }

    pub(crate) fn list(&self, as_json: bool) -> Result<()> {
        let all = self.load(&[])?;
        if as_json {
            let entries = all.iter().map(|Scenario { name, template, .. }| {
                json!({"id": name.id, "family": name.family, "category": name.category, "principal": principal(&template.user),
                       "task": template.task, "approver": template.approver, "faults": template.faults})
            });
            println!("{:#}", Value::from_iter(entries));
        } else {
            let rows = all.iter().map(|it| {
                [it.name.id.clone(), it.name.category.clone(), principal(&it.template.user)]
            });
            println!("{}", table::markdown(["Id", "Category", "Principal"], rows));
        }
        Ok(())
    }
}
