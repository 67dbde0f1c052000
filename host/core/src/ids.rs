//! Names that operators choose, and ids that the host mints.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use data_encoding::BASE32_DNSSEC;
use serde::{Deserialize, Serialize};

use crate::{Digest, Timestamp};

/// Text that is not a name or id of the expected kind.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{given:?} is not a valid {kind}: {rule}")]
pub struct BadName {
    pub(crate) given: String,
    pub(crate) kind: &'static str,
    pub(crate) rule: &'static str,
}

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $check:expr, $rule:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = BadName;

            fn from_str(text: &str) -> Result<Self, BadName> {
                let check: fn(&str) -> bool = $check;
                if check(text) {
                    return Ok(Self(text.into()));
                }
                Err(BadName { given: text.chars().take(80).collect(), kind: $kind, rule: $rule })
            }
        }

        impl TryFrom<String> for $name {
            type Error = BadName;

            fn try_from(text: String) -> Result<Self, BadName> {
                text.parse()
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

const SLUG: &str = "use 1 to 40 of a-z, 0-9, _ and -, starting with a letter or digit";

/// Slugs become file names, so they hold no dot, slash or capital.
fn is_slug(text: &str) -> bool {
    is_word(text, 40, "_-") && !text.contains(|c: char| c.is_ascii_uppercase())
}

fn is_word(text: &str, longest: usize, punctuation: &str) -> bool {
    text.len() <= longest
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_user_name(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.@+|:'#".contains(c))
}

fn is_minted(text: &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).is_some_and(|rest| is_word(rest, 40, "_"))
}

checked_text!(
    /// A company or team whose data is kept apart from every other's.
    TenantId, "tenant name", is_slug, SLUG
);
checked_text!(RoleName, "role name", is_slug, SLUG);
checked_text!(
    /// The stem of a component's file, and the prefix of its capabilities and scopes.
    ConnectorName, "connector name", is_slug, SLUG
);
checked_text!(SecretName, "secret name", is_slug, SLUG);
checked_text!(
    /// Unique within a tenant. It may be an e-mail address, or an identity provider's subject.
    UserId, "user name", is_user_name, "use 1 to 128 letters, digits and _ - . @ + | : ' #"
);
checked_text!(
    /// Sorts by the time the run started.
    RunId, "run id", |text| is_minted(text, "run_"), "it starts with run_"
);
checked_text!(
    /// Names its run, so that finding a request needs no index.
    ApprovalId, "approval id", |text| is_minted(text, "apr_"), "it starts with apr_"
);
checked_text!(
    /// The idempotency key of one step's write.
    OperationId, "operation id", |text| is_minted(text, "op_"), "it starts with op_"
);
checked_text!(
    /// The value of `repeat_of`. It names an earlier step without revealing the id of its run.
    RepeatHandle, "repeat_of", |text| is_minted(text, "rep_"), "copy it from an earlier reply"
);
checked_text!(
    /// Names a token without revealing it.
    TokenId, "token id", |text| is_minted(text, "tok_"), "it starts with tok_"
);
checked_text!(
    /// The holder of a lease on a run.
    WorkerId, "worker id", |text| is_minted(text, "wrk_"), "it starts with wrk_"
);

/// The alphabet keeps the order of the bytes.
fn mint(prefix: &str, bytes: &[u8]) -> Arc<str> {
    format!("{prefix}{}", BASE32_DNSSEC.encode(bytes)).into()
}

impl RunId {
    pub fn new(now: Timestamp, nonce: [u8; 9]) -> Self {
        Self(mint("run_", &[&now.millis().to_be_bytes()[2..], &nonce].concat()))
    }

    /// The id of this run's `number`th request for approval.
    pub(crate) fn approval(&self, number: usize) -> ApprovalId {
        ApprovalId(format!("apr_{}_{number}", &self.0["run_".len()..]).into())
    }

    /// Derived and not drawn, so that a step has one id even if its intent is recorded a second
    /// time, as it is after a restore from backup.
    pub(crate) fn operation(&self, step: usize) -> OperationId {
        OperationId(mint("op_", &Digest::of_bytes(format!("{self}/{step}").as_bytes()).0[..15]))
    }

    pub fn repeat_handle(&self, step: usize) -> RepeatHandle {
        let digest = Digest::of_bytes(format!("repeat/{self}/{step}").as_bytes());
        RepeatHandle(mint("rep_", &digest.0[..10]))
    }
}

impl ApprovalId {
    pub fn run(&self) -> Option<RunId> {
        let (run, _number) = self.0["apr_".len()..].split_once('_')?;
        format!("run_{run}").parse().ok()
    }
}

impl TokenId {
    pub fn new(nonce: [u8; 10]) -> Self {
        Self(mint("tok_", &nonce))
    }
}

impl WorkerId {
    pub fn new(nonce: [u8; 10]) -> Self {
        Self(mint("wrk_", &nonce))
    }

    /// A process of the home that this id stands for. It may take any lease that the home holds.
    pub fn process(&self, nonce: [u8; 10]) -> Self {
        Self(mint(&format!("{self}_"), &nonce))
    }

    /// Whether this is a [process](Self::process) of `home`.
    pub fn is_in(&self, home: &Self) -> bool {
        self.0.strip_prefix(home.as_str()).is_some_and(|rest| rest.starts_with('_'))
    }
}

/// A user of a tenant, written `TENANT/USER`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Principal {
    pub tenant: TenantId,
    pub user: UserId,
}

impl FromStr for Principal {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let (tenant, user) = text.split_once('/').ok_or_else(|| BadName {
            given: text.to_owned(),
            kind: "user",
            rule: "write TENANT/USER",
        })?;
        Ok(Self { tenant: tenant.parse()?, user: user.parse()? })
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.tenant, self.user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_could_leave_its_folder_is_refused() {
        for name in ["../x", "a/b", "a\\b", ".", "", "A", "-x", "a.b", "a\0"] {
            assert!(name.parse::<TenantId>().is_err(), "{name:?}");
            assert!(name.parse::<ConnectorName>().is_err(), "{name:?}");
        }
    }

    #[test]
    fn run_ids_sort_by_time() {
        let at = |millis, nonce| RunId::new(Timestamp::from_millis(millis), [nonce; 9]);
        for millis in [0, 31, 1_000, 1_790_000_000_000] {
            assert!(at(millis, 255) < at(millis + 1, 0));
        }
    }

    #[test]
    fn an_approval_id_leads_to_its_run() {
        let run = RunId::new(Timestamp::from_millis(5), [7; 9]);
        let approval: ApprovalId = run.approval(12).as_str().parse().unwrap();
        assert_eq!(approval.run(), Some(run));
    }
}
