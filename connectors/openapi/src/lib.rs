//! A connector for any upstream that has an OpenAPI 3.0, 3.1 or 3.2 document, or a Swagger 2.0 one.
//!
//! `import` turns each operation into a schema and a [`Binding`](binding::Binding). `call` builds a
//! request from the binding and the arguments, without the document.

mod binding;
mod call;
mod import;

use purser_sdk::Setting;

const DOWNLOAD_PATHS: &str = "download_paths";
const ENCODED_SLASHES: &str = "encoded_slashes";

purser_sdk::bridge!(
    import::import, call::prepare, call::invoke;
    settings = [Setting::new(
        ENCODED_SLASHES,
        "true if the service takes %2F in a path as part of one segment"
    )
    .default("false"),
    Setting::new(
        DOWNLOAD_PATHS,
        "the paths that the capability download_file may fetch, such as /attachments/*"
    )
    .default("")]
);
