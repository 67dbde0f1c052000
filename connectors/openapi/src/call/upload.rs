//! Reads a file argument, which an agent gives as base64 or text, or takes from an earlier result.

use data_encoding::{BASE64, BASE64_NOPAD};
use purser_sdk::Result;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::invalid_argument;
use crate::binding::MAX_FILE_BYTES;

const FORM: &str = r#"Give a file as {"name": "a.png", "mimeType": "image/png", "data": BASE64}, or with "text" in place of "data", or as a reference to an earlier step's /_content/0"#;
/// The fields of a file argument, and those that come with a block of an earlier result.
const FIELDS: [&str; 8] =
    ["name", "mimeType", "data", "text", "type", "resource", "annotations", "_meta"];
/// A shorter string without padding, such as `test` or `/tmp/abc`, may be base64 by accident.
const MIN_UNPADDED: usize = 100;

pub(super) struct File {
    pub(super) name: Option<String>,
    pub(super) media_type: Option<String>,
    pub(super) bytes: Vec<u8>,
}

impl File {
    pub(super) fn read(argument: &str, value: &Value) -> Result<Self> {
        let refuse = |why: &str| invalid_argument(argument, format_args!("{why}. {FORM}"));
        let field = |name: &str| value[name].as_str().or(value["resource"][name].as_str());
        if let Some(why) = field("omitted") {
            let why = why.trim_end_matches('.');
            return Err(invalid_argument(argument, format_args!("has no bytes: {why}")));
        }
        let mut names = value.as_object().into_iter().flat_map(|fields| fields.keys());
        if let Some(unknown) = names.find(|name| !FIELDS.contains(&name.as_str())) {
            return Err(refuse(&format!("has the unknown field {unknown:.60}")));
        }
        // Models fill the field that they do not need with "".
        let bytes = match (value.as_str(), field("data").or(field("blob")), field("text")) {
            (Some(plain), ..) => BASE64
                .decode(plain.as_bytes())
                .ok()
                .filter(|_| plain.ends_with('=') || plain.len() >= MIN_UNPADDED)
                .ok_or_else(|| refuse("is a string that is not clearly base64"))?,
            (None, None | Some(""), Some(text)) => text.as_bytes().to_vec(),
            (None, Some(data), None | Some("")) => {
                decode(data).ok_or_else(|| refuse("has data that is not valid base64"))?
            }
            _ => return Err(refuse("needs either data or text")),
        };
        let name = field("name").or_else(|| field("uri")?.rsplit('/').next());
        let name = name.filter(|name| !name.is_empty());
        if name.is_some_and(|name| {
            name.len() > 255
                || name.contains(|c: char| c.is_control() || c == '\\')
                || name.starts_with('/')
                || name.split('/').any(|segment| segment == "..")
        }) {
            let why = "has a name that is over 255 bytes, has a backslash or a control character, \
                       or leads out of a folder";
            return Err(invalid_argument(argument, why));
        }
        let media_type = field("mimeType").filter(|media_type| !media_type.is_empty());
        if media_type.is_some_and(|media_type| {
            media_type.len() > 255
                || !media_type.contains('/')
                || !media_type.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        }) {
            return Err(invalid_argument(argument, "has a mimeType that is not like image/png"));
        }
        Ok(Self { name: name.map(str::to_owned), media_type: media_type.map(str::to_owned), bytes })
    }

    /// Describes the file to an approver.
    pub(super) fn summary(&self, media_type: &str) -> String {
        let digest = data_encoding::HEXLOWER.encode(&Sha256::digest(&self.bytes));
        let name = self.name.as_deref().unwrap_or_default();
        format!("{name:?}, {media_type}, {} bytes, SHA-256 {digest}", self.bytes.len())
    }
}

/// Decodes base64, which may be wrapped in lines or lack its padding.
fn decode(text: &str) -> Option<Vec<u8>> {
    let mut digits = text.trim_end().trim_end_matches('=').as_bytes().to_vec();
    digits.retain(|digit| !matches!(digit, b'\r' | b'\n'));
    BASE64_NOPAD.decode(&digits).ok()
}

/// The files of one request.
#[derive(Default)]
pub(super) struct Uploads {
    size: usize,
    /// A line about each file, for an approver.
    pub(super) summaries: Vec<String>,
}

impl Uploads {
    /// Counts a file that is sent as `media_type`. Fails if the request's files pass their limit.
    pub(super) fn add(&mut self, argument: &str, file: &File, media_type: &str) -> Result<()> {
        self.size += file.bytes.len();
        if self.size > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            let why = format!("is too large: one call may upload {limit} MiB of files at most");
            return Err(invalid_argument(argument, why));
        }
        self.summaries.push(file.summary(media_type));
        Ok(())
    }
}
