//! Why an OpenAPI document, or one of its operations, cannot be imported.

use serde_json::Value;

#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    /// Purser could not read the file, and gave this reason.
    #[error("{0}")]
    Unread(String),
    #[error("the file is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("the file is not valid JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the file is neither JSON nor YAML: {0}")]
    Yaml(String),
    #[error("the file is Swagger {0:.20}, and only Swagger 2.0 and OpenAPI 3 are read")]
    OtherSwaggerVersion(String),
    #[error("the file has no `openapi` or `swagger` version, so it is not an OpenAPI document")]
    NoVersion,
    #[error("the file is OpenAPI {0:.20}, and only 3.0 to 3.2 are read")]
    OtherVersion(String),
}

/// Why an operation is left out of the import. The operator sees the message.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unsupported {
    #[error("the references go round in a circle")]
    CircularReference,
    #[error("the operation refers to {0}, which is not there")]
    DanglingReference(String),
    #[error("the operation refers to {file}, which cannot be read: {cause}")]
    UnreadableFile { file: String, cause: String },
    #[error("the operation has `{name}: {value}`; write true or false")]
    NotBoolean { name: &'static str, value: Value },
    #[error("the operation is a webhook, which the upstream sends")]
    Webhook,
    #[error("--read names the operation, and only a GET, HEAD, QUERY or POST can be a read")]
    CannotBeRead,
    #[error("{0} is never sent")]
    Method(String),
    #[error("the path {0} does not lie below the base URL")]
    OutsideBase(String),
    #[error("the operation is at another server, {0}")]
    OtherServer(String),
    #[error("the path has {{{0}}}, which the operation does not describe")]
    UndescribedParameter(String),
    #[error("the parameter {0} has no valid `in`")]
    UnknownLocation(String),
    #[error("the parameter {0} has no known style")]
    UnknownStyle(String),
    #[error("the parameter {0} has no known collectionFormat")]
    UnknownCollectionFormat(String),
    #[error("the parameter {0} is a list of lists")]
    NestedList(String),
    #[error("the operation has two body parameters, or both a body and formData")]
    SeveralBodies,
    #[error("the operation is served only over WebSocket")]
    WebSocket,
    /// A Swagger operation could not be converted to OpenAPI 3, for this reason.
    #[error("{0}")]
    Unconverted(String),
    #[error("the operation has too many inputs named {0}")]
    NameClash(String),
    #[error("the operation needs the header {0}, which is never sent")]
    ForbiddenHeader(String),
    #[error("the operation needs the header Authorization; choose a credential with --auth")]
    NoCredential,
    #[error(
        "the operation needs the credential {needs}, and the connector has {has}; choose one with --auth"
    )]
    OtherCredential { needs: String, has: String },
    #[error("the operation is a read that needs a body")]
    ReadWithBody,
    #[error("the body is a list of files, or multipart, with no named fields")]
    UnnamedFiles,
    #[error("the operation's x-purser {0}")]
    Extension(#[from] ExtensionError),
}

/// What is wrong with `x-purser`, with which an operation proposes its line in purser.toml.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ExtensionError {
    #[error("is not an object; write it like {{risk: send}}")]
    NotObject,
    #[error("is on its path; move it to each operation that it is for")]
    OnPath,
    #[error(
        "has the unknown key {0:?}; the keys are risk, amount, target, destinations, hide, error_when, effect, window_secs and idempotent"
    )]
    UnknownKey(String),
    #[error("has an invalid `{key}`: {cause}")]
    Invalid { key: String, cause: String },
    #[error("names {name:?} in `{key}`, which is not an argument; the arguments are: {known}")]
    UnknownArgument { key: String, name: String, known: String },
    #[error("has a name in `{key}` that could mean {meanings}; write one as a JSON pointer")]
    AmbiguousArgument { key: String, meanings: String },
    #[error("has `{0}`, which only a write can have; remove it, or give another `risk`")]
    OnRead(&'static str),
    #[error("has `risk: read`, and only a GET, HEAD, QUERY or POST can be a read")]
    CannotBeRead,
}
