//! Summarises a Cedar file, so that a draft can be matched with the live file that it would replace.

use std::collections::BTreeSet;
use std::str::FromStr;

use cedar_policy::{
    ActionConstraint, Effect, Policy, PolicySet, PrincipalConstraint, ResourceConstraint,
};

use crate::PolicyFile;

impl PolicyFile {
    /// Returns the `@id`s of the file's rules. In a file with a syntax error, they are found by their
    /// spelling, since a draft may be the repaired copy of such a file.
    pub fn ids(&self) -> BTreeSet<String> {
        let Ok(parsed) = PolicySet::from_str(&self.text) else {
            let code = self.text.lines().filter(|line| !line.trim_start().starts_with("//"));
            let annotations = code.flat_map(|line| line.split("@id(\"").skip(1));
            return annotations
                .filter_map(|rest| Some(rest.split_once('"')?.0.to_owned()))
                .collect();
        };
        parsed.policies().filter_map(|policy| policy.annotation("id")).map(str::to_owned).collect()
    }

    /// Returns true if the file has a `permit` with neither a scope nor a condition.
    pub fn permits_everything(&self) -> bool {
        let is_unlimited = |policy: &Policy| {
            policy.effect() == Effect::Permit
                && matches!(policy.principal_constraint(), PrincipalConstraint::Any)
                && matches!(policy.action_constraint(), ActionConstraint::Any)
                && matches!(policy.resource_constraint(), ResourceConstraint::Any)
                && !policy.has_non_scope_constraint()
        };
        PolicySet::from_str(&self.text).is_ok_and(|parsed| parsed.policies().any(is_unlimited))
    }
}
