//! A comment on an issue, as GitHub sends it and as agents see it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::marker;

#[derive(Deserialize)]
pub(crate) struct RawComment {
    id: u64,
    #[serde(default)]
    user: Value,
    pub(crate) body: Option<String>,
    created_at: String,
    html_url: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct AddedComment {
    id: String,
    author: Option<String>,
    created_at: String,
    url: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Comment {
    #[serde(flatten)]
    pub(crate) added: AddedComment,
    body: String,
}

impl From<RawComment> for Comment {
    fn from(raw: RawComment) -> Self {
        let author = raw.user["login"].as_str().map(str::to_owned);
        Self {
            added: AddedComment {
                id: raw.id.to_string(),
                author,
                created_at: raw.created_at,
                url: raw.html_url,
            },
            body: marker::strip(&raw.body.unwrap_or_default()),
        }
    }
}
