//! Why a description, or one of its operations, cannot be imported.

use serde_json::Value;

/// Why a file of the description cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    /// The host could not read the file, and gave this reason.
    #[error("{0}")]
    Unread(String),
    #[error("it is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("it is not valid JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("it is neither JSON nor YAML: {0}")]
    Yaml(String),
    #[error("it is Swagger 2.0; convert it to OpenAPI 3")]
    Swagger,
    #[error("it has no `openapi` version, so it is no OpenAPI description")]
    NoVersion,
    #[error("it is OpenAPI {0:.20}, and only 3.0 to 3.2 are read")]
    OtherVersion(String),
}

/// Why an operation is left out of the import. The operator sees the message.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unsupported {
    #[error("its references go round in a circle")]
    CircularReference,
    #[error("it refers to {0}, which is not there")]
    DanglingReference(String),
    #[error("it refers to {file}, which cannot be read: {cause}")]
    UnreadableFile { file: String, cause: String },
    #[error("it has `{name}: {value}`; write true or false")]
    NotBoolean { name: &'static str, value: Value },
    #[error("it is a webhook, which the service sends")]
    Webhook,
    #[error("--read names it, and only a GET, HEAD, QUERY or POST can be a read")]
    CannotBeRead,
    #[error("{0} is never sent")]
    Method(String),
    #[error("its path {0} does not lie below the base URL")]
    OutsideBase(String),
    #[error("it is at another server, {0}")]
    OtherServer(String),
    #[error("its path has {{{0}}}, which it does not describe")]
    UndescribedParameter(String),
    #[error("its parameter {0} has no known place")]
    UnknownLocation(String),
    #[error("its parameter {0} has no known style")]
    UnknownStyle(String),
    #[error("it has too many inputs named {0}")]
    NameClash(String),
    #[error("it needs the header {0}, which is never sent")]
    ForbiddenHeader(String),
    #[error("it needs the header Authorization; choose a credential with --auth")]
    NoCredential,
    #[error("it needs the credential {needs}, and the connector has {has}; choose one with --auth")]
    OtherCredential { needs: String, has: String },
    #[error("it is a read that needs a body")]
    ReadWithBody,
    #[error("its body is {0}, and not text")]
    BinaryBody(String),
    #[error("its body is a file")]
    FileBody,
    #[error("it uploads a file as {0}")]
    FileField(String),
    #[error("its result is {0}, and not text")]
    BinaryResult(String),
}
