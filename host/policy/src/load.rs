//! Reads policy files into one set, in which every rule has a name that a person can find.

use std::str::FromStr;

use cedar_policy::{PolicyId, PolicySet};
use miette::Diagnostic;
use purser_core::{Digest, RoleName};
use serde_json::json;

use crate::Policies;

/// One `.cedar` file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    pub text: String,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{file}{}: {message}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct PolicyFault {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

impl Source {
    fn fault(&self, offset: Option<usize>, message: String) -> PolicyFault {
        let before = offset.and_then(|offset| self.text.get(..offset));
        let line = before.map(|before| before.matches('\n').count() + 1);
        PolicyFault { file: self.name.clone(), line, message }
    }

    fn diagnose(&self, error: &dyn Diagnostic) -> PolicyFault {
        let label = error.labels().and_then(|mut labels| labels.next());
        let remarks = label.iter().filter_map(|label| label.label().map(str::to_owned));
        let remarks = remarks.chain(error.help().map(|help| help.to_string()));
        let message = std::iter::once(error.to_string()).chain(remarks).collect::<Vec<_>>();
        self.fault(label.as_ref().map(miette::LabeledSpan::offset), message.join("; "))
    }
}

impl Policies {
    /// A rule is named by its `@id`, or else by its file and place. With no rule, all is denied.
    pub fn load(sources: &[Source], roles: Vec<RoleName>) -> Result<Self, Vec<PolicyFault>> {
        let (mut set, mut faults) = (PolicySet::new(), Vec::new());
        for source in sources {
            let parsed = match PolicySet::from_str(&source.text) {
                Ok(parsed) => parsed,
                Err(errors) => {
                    faults.extend(errors.iter().map(|error| source.diagnose(error)));
                    continue;
                }
            };
            if parsed.templates().next().is_some() {
                let message = "templates are not supported: replace ?principal and ?resource";
                faults.push(source.fault(source.text.find('?'), message.into()));
            }
            for policy in parsed.policies() {
                let placed = || format!("{}#{}", source.name, policy.id());
                let name = policy.annotation("id").map_or_else(placed, str::to_owned);
                if set.add(policy.new_id(PolicyId::new(&name))).is_err() {
                    let message = format!("another rule has the @id {name:?}; rename one of them");
                    faults.push(source.fault(source.text.rfind(&format!("{name:?}")), message));
                }
            }
        }
        if !faults.is_empty() {
            return Err(faults);
        }
        let reads_approval = |policy: &&cedar_policy::Policy| {
            let json = policy.to_json();
            json.map_or(true, |json| {
                json["conditions"].to_string().contains(r#""attr":"approval""#)
            })
        };
        let approval_rules = set.policies().filter(reads_approval);
        let approval_rules = approval_rules.map(cedar_policy::Policy::action_constraint).collect();
        let digest = Digest::of_json(sources.iter().map(|s| json!([s.name, s.text])).collect());
        Ok(Self { set, digest, roles, approval_rules, settings: Default::default() })
    }
}
