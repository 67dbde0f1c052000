//! Works out whose approval a request still needs.
//!
//! A policy can only say whether some approvals are enough. So this tries further approvals, with and without each
//! role, until it has the fewest that would do.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RoleName;
use crate::text::pluralised;

/// The search gives up at this many further approvals.
const MAX_APPROVALS: usize = 20;

/// The further approvals that would satisfy the policy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Needs {
    /// How many more people must approve.
    pub approvals: usize,
    /// Between them, those people must have one role from each of these sets.
    pub roles: Vec<BTreeSet<RoleName>>,
}

impl Needs {
    /// Returns the fewest approvals that would do, from `least` upwards, or `None` if no number would.
    /// `is_enough` is given a number of further approvers, and the roles that they have between them.
    pub fn find(
        least: usize,
        all_roles: &[RoleName],
        is_enough: impl Fn(usize, &BTreeSet<RoleName>) -> bool,
    ) -> Option<Self> {
        let every_role = BTreeSet::from_iter(all_roles.iter().cloned());
        (least..=MAX_APPROVALS).find_map(|approvals| {
            if is_enough(approvals, &BTreeSet::new()) {
                return Some(Self { approvals, roles: Vec::new() });
            }
            let suffices = |roles: &BTreeSet<RoleName>| is_enough(approvals, roles);
            suffices(&every_role)
                .then(|| Self { approvals, roles: required_roles(&every_role, suffices) })
        })
    }

    /// Returns true if one approval from any approver would do.
    pub fn is_any_one(&self) -> bool {
        self.approvals == 1 && self.roles.is_empty()
    }
}

/// Drops each role that is not needed, and returns each of the rest with the roles that could replace it.
fn required_roles(
    every_role: &BTreeSet<RoleName>,
    suffices: impl Fn(&BTreeSet<RoleName>) -> bool,
) -> Vec<BTreeSet<RoleName>> {
    let mut kept = every_role.clone();
    for role in every_role {
        kept.remove(role);
        if !suffices(&kept) {
            kept.insert(role.clone());
        }
    }
    let alternatives = |role: &RoleName| {
        let can_replace = |other: &&RoleName| {
            let mut swapped = kept.clone();
            swapped.remove(role);
            swapped.insert((*other).clone());
            suffices(&swapped)
        };
        BTreeSet::from_iter(every_role.iter().filter(can_replace).cloned())
    };
    kept.iter().map(alternatives).collect()
}

impl fmt::Display for Needs {
    /// Writes words that can follow "needs", such as `1 more approval, from someone with the role legal`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&pluralised(self.approvals, "more approval"))?;
        for (index, choices) in self.roles.iter().enumerate() {
            let lead = match (index, self.approvals) {
                (0, 1) => ", from someone with",
                (0, _) => ", from people who between them have",
                _ => " and",
            };
            let names = Vec::from_iter(choices.iter().map(RoleName::as_str));
            write!(f, "{lead} the role {}", names.join(" or "))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs(count: usize, groups: &[&[&str]]) -> Option<String> {
        let all: [RoleName; 4] = ["a", "b", "c", "d"].map(|name| name.parse().unwrap());
        let is_enough = |approvals: usize, roles: &BTreeSet<RoleName>| {
            approvals >= count
                && groups.iter().all(|group| group.iter().any(|name| roles.contains(*name)))
        };
        Needs::find(1, &all, is_enough).map(|needs| needs.to_string())
    }

    #[test]
    fn the_fewest_approvals_are_named_with_every_role_that_would_do() {
        assert_eq!(needs(1, &[]).unwrap(), "1 more approval");
        assert_eq!(needs(1, &[&["b"]]).unwrap(), "1 more approval, from someone with the role b");
        assert_eq!(
            needs(3, &[&["a", "b"], &["d"]]).unwrap(),
            "3 more approvals, from people who between them have the role a or b and the role d"
        );
        assert_eq!(needs(1, &[&["unknown"]]), None);
    }
}
