//! Serves the style sheet, the script and the icon. They are embedded in the binary, and their URLs
//! carry a hash of their content so that browsers can cache them.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use purser_core::Digest;

use crate::base_url::BaseUrl;

const FILES: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", include_str!("../assets/console.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("../assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

static VERSION: LazyLock<Digest> =
    LazyLock::new(|| Digest::of_bytes(FILES.map(|(.., text)| text).concat().as_bytes()));

pub(crate) fn url(base: &BaseUrl, file: &str) -> String {
    base.url_without_key(format_args!("/assets/{file}?v={:.12}", *VERSION))
}

pub(crate) async fn serve(Path(file): Path<String>) -> Response {
    match FILES.into_iter().find(|(name, ..)| *name == file) {
        Some((_, kind, text)) => {
            ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=86400")], text).into_response()
        }
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
