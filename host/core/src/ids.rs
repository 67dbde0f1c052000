//! Validated names that operators choose, and ids that Purser generates.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use data_encoding::BASE32_DNSSEC;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{Digest, Timestamp};

#[derive(Debug, Clone, thiserror::Error)]
#[error("{given:?} is not a valid {kind}: {rule}")]
pub struct BadName {
    pub(crate) given: String,
    pub(crate) kind: &'static str,
    pub(crate) rule: &'static str,
}

/// Defines a string type whose values have all passed `$check`.
macro_rules! validated_string {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $check:expr, $rule:expr $(, $pattern:literal)?) => {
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

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string" $(, "pattern": $pattern)?})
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

const SLUG_RULE: &str = "use 1 to 40 of a-z, 0-9, _ and -, starting with a letter or digit";

/// Slugs become file names, so they hold no dot, slash or capital.
fn is_slug(text: &str) -> bool {
    is_word(text, 40, "_-") && !text.contains(|c: char| c.is_ascii_uppercase())
}

fn is_word(text: &str, max_length: usize, punctuation: &str) -> bool {
    text.len() <= max_length
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_user_name(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.@+|:'#".contains(c))
}

fn is_generated_id(text: &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).is_some_and(|rest| is_word(rest, 40, "_"))
}

validated_string!(
    /// A company or team whose data is kept apart from every other's.
    TenantId, "tenant name", is_slug, SLUG_RULE
);
validated_string!(RoleName, "role name", is_slug, SLUG_RULE);
validated_string!(
    /// The stem of a component's file, and the prefix of its capabilities and scopes.
    ConnectorName, "connector name", is_slug, SLUG_RULE
);
validated_string!(SecretName, "secret name", is_slug, SLUG_RULE);

impl SecretName {
    /// Names a secret after the header, parameter or cookie that it is sent in: `X-Api-Key` gives `x_api_key`.
    pub fn after(name: &str) -> Result<Self, BadName> {
        let words =
            name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        format!("{:.36}", Vec::from_iter(words).join("_").to_ascii_lowercase()).parse()
    }
}

validated_string!(
    /// A user's name, which is unique within a tenant. It may be an e-mail address, or an identity
    /// provider's subject.
    UserId, "user name", is_user_name, "use 1 to 128 letters, digits and _ - . @ + | : ' #"
);
validated_string!(
    /// A run's id. Ids sort by the time at which their runs started.
    RunId, "run id", |text| is_generated_id(text, "run_"), "it starts with run_",
    "^run_[A-Za-z0-9][A-Za-z0-9_]{0,39}$"
);
validated_string!(
    /// The id of an approval request. It contains its run's id, so finding a request needs no
    /// index.
    ApprovalId, "approval id", |text| is_generated_id(text, "apr_"), "it starts with apr_",
    "^apr_[A-Za-z0-9][A-Za-z0-9_]{0,39}$"
);
validated_string!(
    /// The id of a standing approval. It contains the id of the run in which that was granted.
    StandingId, "standing approval id", |text| is_generated_id(text, "sta_"), "it starts with sta_",
    "^sta_[A-Za-z0-9][A-Za-z0-9_]{0,39}$"
);
validated_string!(
    /// The idempotency key of one step's write.
    OperationId, "operation id", |text| is_generated_id(text, "op_"), "it starts with op_"
);
validated_string!(
    /// The value of `repeat_of`. It names an earlier step without revealing the id of its run.
    RepeatHandle, "repeat_of", |text| is_generated_id(text, "rep_"), "copy it from an earlier reply"
);
validated_string!(
    /// A token's public id, which does not reveal its secret.
    TokenId, "token id", |text| is_generated_id(text, "tok_"), "it starts with tok_",
    "^tok_[A-Za-z0-9][A-Za-z0-9_]{0,39}$"
);
validated_string!(
    /// The holder of a lease on a run.
    WorkerId, "worker id", |text| is_generated_id(text, "wrk_"), "it starts with wrk_"
);

/// Encodes an id in an alphabet that sorts in the same order as the bytes.
fn encode_id(prefix: &str, bytes: &[u8]) -> Arc<str> {
    format!("{prefix}{}", BASE32_DNSSEC.encode(bytes)).into()
}

impl RunId {
    pub fn new(now: Timestamp, nonce: [u8; 9]) -> Self {
        Self(encode_id("run_", &[&now.millis().to_be_bytes()[2..], &nonce].concat()))
    }

    /// Returns an id that no run has. It sorts after the runs that started before `at`, and before the rest.
    pub fn lower_bound(at: Timestamp) -> Self {
        Self(encode_id("run_", &at.millis().to_be_bytes()[2..]))
    }

    /// The id of a script's call. It is the script's id, an `x`, which no other run's id has, and five digits.
    /// So a script's calls sort directly after it, in their order.
    pub fn call(&self, number: u32) -> Self {
        Self(format!("{self}x{number:05}").into())
    }

    /// Returns the script's id and the call's number, if this is the id of a script's [call](Self::call).
    pub fn script_call(&self) -> Option<(Self, u32)> {
        let (script, number) = self.0.rsplit_once('x').filter(|(_, number)| number.len() == 5)?;
        Some((script.parse().ok()?, number.parse().ok()?))
    }

    /// The id of this run's `number`th approval request.
    pub(crate) fn approval(&self, number: usize) -> ApprovalId {
        ApprovalId(format!("apr_{}_{number}", &self.0["run_".len()..]).into())
    }

    /// The id of the `number`th standing approval that is granted on this run's requests.
    pub fn standing(&self, number: usize) -> StandingId {
        StandingId(format!("sta_{}_{number}", &self.0["run_".len()..]).into())
    }

    /// The id of a step's operation. It is derived and not random, so that a step keeps its id even
    /// if its intent is recorded a second time, as it is after a restore from backup.
    pub fn operation(&self, step: usize) -> OperationId {
        OperationId::derived_from(&format!("{self}/{step}"))
    }

    /// Like [`Self::operation`], for a step whose write has the deduplication key `effect`.
    ///
    /// After a restore from backup, a script may read other data, and so give a call's number to another write.
    /// The upstream would take that write for a retry, so a call's operation id also depends on its effect.
    pub fn operation_with(&self, step: usize, effect: Option<Digest>) -> OperationId {
        match effect.filter(|_| self.script_call().is_some()) {
            Some(effect) => OperationId::derived_from(&format!("{self}/{step}/{effect}")),
            None => self.operation(step),
        }
    }

    pub fn repeat_handle(&self, step: usize) -> RepeatHandle {
        let digest = Digest::of_bytes(format!("repeat/{self}/{step}").as_bytes());
        RepeatHandle(encode_id("rep_", &digest.0[..10]))
    }
}

impl OperationId {
    fn derived_from(name: &str) -> Self {
        Self(encode_id("op_", &Digest::of_bytes(name.as_bytes()).0[..15]))
    }
}

impl ApprovalId {
    pub fn run(&self) -> Option<RunId> {
        let (run, _number) = self.0["apr_".len()..].split_once('_')?;
        format!("run_{run}").parse().ok()
    }
}

impl StandingId {
    pub fn run(&self) -> Option<RunId> {
        let (run, _number) = self.0["sta_".len()..].split_once('_')?;
        format!("run_{run}").parse().ok()
    }
}

impl TokenId {
    pub fn new(nonce: [u8; 10]) -> Self {
        Self(encode_id("tok_", &nonce))
    }
}

impl WorkerId {
    pub fn new(nonce: [u8; 10]) -> Self {
        Self(encode_id("wrk_", &nonce))
    }

    /// Returns the id of one process of the home (a Purser data directory) that `self` identifies. The
    /// process may take any lease that is assigned to the home.
    pub fn process(&self, nonce: [u8; 10]) -> Self {
        Self(encode_id(&format!("{self}_"), &nonce))
    }

    /// Returns true if this is a [process](Self::process) of `home`.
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
    fn a_name_that_could_escape_its_folder_is_refused() {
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
    fn a_calls_id_names_its_script_and_sorts_between_that_and_the_next_run() {
        let script = RunId::new(Timestamp::from_millis(5), [7; 9]);
        let next = RunId::new(Timestamp::from_millis(5), [7, 7, 7, 7, 7, 7, 7, 7, 8]);
        assert!([script.clone(), script.call(9), script.call(10), next].is_sorted());
        assert_eq!(script.call(10).script_call(), Some((script.clone(), 10)));
        assert_eq!(script.script_call(), None);
        assert_eq!(script.call(10).approval(1).run(), Some(script.call(10)));
    }

    #[test]
    fn another_write_under_a_calls_number_has_another_operation_id_and_a_plans_step_keeps_its_own()
    {
        let run = RunId::new(Timestamp::from_millis(5), [7; 9]);
        let [first, second] = [1, 2].map(|byte| Some(Digest([byte; 32])));
        assert_ne!(run.call(1).operation_with(1, first), run.call(1).operation_with(1, second));
        assert_ne!(run.call(1).operation_with(1, first), run.call(2).operation_with(1, first));
        assert_eq!(run.operation_with(1, first), run.operation(1));
    }

    #[test]
    fn an_approval_id_contains_its_run_id() {
        let run = RunId::new(Timestamp::from_millis(5), [7; 9]);
        let approval: ApprovalId = run.approval(12).as_str().parse().unwrap();
        assert_eq!(approval.run(), Some(run));
    }
}
