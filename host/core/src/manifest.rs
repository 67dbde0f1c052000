//! What a connector says about itself. Keys that this version does not know are ignored, so the
//! format can grow; a change of meaning takes a new `manifest_version`.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

const MANIFEST_VERSION: u64 = 1;

#[derive(Debug, Clone, Deserialize)]
pub struct Manifest {
    /// The connector's own version, for people.
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub summary: String,
    #[serde(default)]
    pub access: Access,
    pub capabilities: Vec<Declaration>,
}

/// What a connector asks for. It gets only what the operator grants.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Access {
    /// A private database.
    pub storage: bool,
}

/// One capability, as declared.
#[derive(Debug, Clone, Deserialize)]
pub struct Declaration {
    /// Without the connector's prefix.
    pub name: String,
    pub summary: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub keywords: Vec<String>,
    pub args_schema: Value,
    #[serde(default)]
    pub result_schema: Value,
    /// From an argument to the entity whose id it is.
    #[serde(default)]
    pub ids: BTreeMap<String, String>,
    pub looks_up: Option<String>,
    pub risk: Risk,
    /// Without the connector's prefix.
    pub scopes: Vec<String>,
    pub keyed: Option<Keyed>,
    pub effect: Option<Effect>,
    /// JSON pointers into the result, with `*` for every item of a list. The empty pointer stands
    /// for the whole result, and for errors too.
    #[serde(default)]
    pub untrusted: Vec<String>,
    #[serde(default)]
    pub examples: Vec<Example>,
    /// Opaque to the host, and handed back with every call.
    pub binding: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    Read,
    Write,
    Send,
    Financial,
    Destructive,
    Admin,
}

impl Risk {
    pub const ALL: [Self; 6] =
        [Self::Read, Self::Write, Self::Send, Self::Financial, Self::Destructive, Self::Admin];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Send => "send",
            Self::Financial => "financial",
            Self::Destructive => "destructive",
            Self::Admin => "admin",
        }
    }

    pub fn is_write(self) -> bool {
        self != Self::Read
    }
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The write takes effect at most once per operation id, so sending it again is safe.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyed {
    /// How long the vendor remembers an id. Absent means for ever.
    pub lifetime_secs: Option<u64>,
}

/// The arguments that, when equal, make two writes the same one.
#[derive(Debug, Clone, Deserialize)]
pub struct Effect {
    pub fields: Vec<String>,
    /// Absent means a day.
    pub window_secs: Option<u64>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Example {
    pub args: Value,
}

impl Manifest {
    /// Reads what `describe` returned.
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            manifest_version: u64,
        }
        let malformed = |error| format!("its manifest is malformed: {error}");
        match serde_json::from_str::<Header>(text).map_err(malformed)?.manifest_version {
            MANIFEST_VERSION => serde_json::from_str(text).map_err(malformed),
            other => Err(format!(
                "its manifest has version {other}, and this Purser reads version {MANIFEST_VERSION}"
            )),
        }
    }
}
