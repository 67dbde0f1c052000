//! A binding holds everything needed to build an operation's HTTP request from its arguments.
//!
//! Purser stores bindings when a connector is added, so their serialised names must not change.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The most bytes of files that one call uploads or downloads. Purser keeps no more media of a result.
pub(crate) const MAX_FILE_BYTES: usize = 8 << 20;
pub(crate) const OCTET_STREAM: &str = "application/octet-stream";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub(crate) method: String,
    /// The path template, with `{name}` for each path parameter.
    pub(crate) path: String,
    /// The path templates of other operations that some argument values would match.
    #[serde(rename = "rivals", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) conflicting_paths: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) parameters: Vec<Parameter>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) body: Option<Body>,
    /// Headers that are sent unless an argument sets them, such as `Accept`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) headers: Vec<(String, String)>,
    /// The header that takes the idempotency key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key_header: Option<String>,
    /// The idempotency key's maximum length, if the OpenAPI document gives one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key_length: Option<usize>,
    /// True if the capability has the `set_null` argument.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) takes_nulls: bool,
    #[serde(default)]
    pub(crate) responses: Responses,
    /// True for the capability that downloads a URL, which is not an operation of the document.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) downloads_url: bool,
}

/// What the OpenAPI document says about an operation's successful responses.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Responses {
    /// The media types of their bodies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) media_types: Vec<String>,
    /// The names of their headers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) headers: Vec<String>,
    /// The 3xx statuses that are a result of the operation, as for a download.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) redirects: Vec<u16>,
}

impl Responses {
    pub(crate) fn expects_json(&self) -> bool {
        self.media_types.iter().any(|media_type| {
            Format::parse(media_type) == Some(Format::Json) && !media_type.contains('*')
        })
    }

    /// Returns true if the operation gives a file or text, and no JSON.
    pub(crate) fn is_download(&self) -> bool {
        let is_file = |media_type: &String| Format::parse(media_type) != Some(Format::Json);
        !self.expects_json() && self.media_types.iter().any(is_file)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Parameter {
    /// The name in the capability's arguments.
    pub(crate) argument: String,
    /// The name in the HTTP request.
    pub(crate) name: String,
    #[serde(rename = "place")]
    pub(crate) location: Location,
    #[serde(flatten)]
    pub(crate) encoding: Encoding,
    /// True if the OpenAPI document allows slashes in this path parameter.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_slashes: bool,
    /// The value to send if the parameter is required and the caller omits it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) default: Option<Value>,
}

/// How a value is serialised: OpenAPI's `style`, `explode` and `allowReserved`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Encoding {
    pub(crate) style: Style,
    pub(crate) explode: bool,
    /// If true, characters such as `/` and `:` are not escaped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) allow_reserved: bool,
}

impl Encoding {
    pub(crate) const FORM: Self = Self { style: Style::Form, explode: true, allow_reserved: false };
    pub(crate) const JSON: Self = Self { style: Style::Json, ..Self::FORM };
}

/// Where in the request a parameter goes: OpenAPI's `in`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Location {
    Path,
    Query,
    /// The whole query is this one value.
    QueryString,
    Header,
    Cookie,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Style {
    Simple,
    Label,
    Matrix,
    Form,
    SpaceDelimited,
    PipeDelimited,
    /// Swagger's `csv`. Its readers decode a value before they split it, so a comma cannot be escaped.
    CommaDelimited,
    /// Swagger's `tsv`.
    TabDelimited,
    DeepObject,
    /// Like `form`, but with nothing escaped.
    Cookie,
    /// For a parameter that has a JSON `content` in place of a style.
    Json,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Body {
    pub(crate) media_type: String,
    pub(crate) format: Format,
    /// The argument that holds the whole body. If there is none, the body is an object of all the
    /// arguments that are not parameters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) argument: Option<String>,
    pub(crate) is_required: bool,
    /// The media type to use instead when the body is a list, which is then a JSON Patch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) media_type_of_list: Option<String>,
    /// The argument that selects the media type, if the operation accepts several kinds of merge
    /// patch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) media_type_argument: Option<String>,
    /// The form or multipart fields that are files, or for which the OpenAPI document gives an encoding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fields: Vec<Field>,
    /// The media types that a body which is one file may have, with any wildcards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) file_types: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Field {
    pub(crate) name: String,
    /// If present, this takes precedence over `media_type`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) encoding: Option<Encoding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) media_type: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_file: bool,
}

/// Returns a media type in lower case, without its parameters.
pub(crate) fn base_media_type(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// The body formats that the bridge supports, in order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Json,
    Form,
    Multipart,
    Text,
    /// The body is the bytes of one file.
    File,
}

impl Format {
    /// Returns `None` for a media type that is not text.
    pub(crate) fn parse(media_type: &str) -> Option<Self> {
        Some(match base_media_type(media_type).split_once('/')? {
            (_, "json") | ("*" | "application", "*") => Self::Json,
            (_, subtype) if subtype.ends_with("+json") => Self::Json,
            ("application", "x-www-form-urlencoded") => Self::Form,
            ("multipart", "form-data") => Self::Multipart,
            ("text", _) | (_, "xml" | "yaml" | "x-yaml" | "x-ndjson" | "jsonl") => Self::Text,
            (_, subtype) if subtype.ends_with("+xml") => Self::Text,
            _ => return None,
        })
    }
}

/// Splits a path template into pairs of literal text and the name of the parameter that follows it,
/// if any.
pub(crate) fn template_parts(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    template.split_inclusive('}').map(|piece| {
        match piece.strip_suffix('}').and_then(|piece| piece.split_once('{')) {
            Some((text, name)) => (text, Some(name)),
            None => (piece, None),
        }
    })
}

/// Returns the segments of a path template as globs, with `*` for each parameter.
pub(crate) fn globs(template: &str) -> Vec<String> {
    let glob: String = template_parts(template)
        .flat_map(|(text, name)| [text, name.map_or("", |_| "*")])
        .collect();
    glob.split('/').map(str::to_owned).collect()
}
