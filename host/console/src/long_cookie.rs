//! Cookies that remember a page while its reader signs in. The URL of a client's authorisation request can be
//! longer than the 4 KiB that a browser keeps in one cookie, so a value is split over numbered cookies.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName};

use crate::base_url::BaseUrl;

const PART_BYTES: usize = 3_800;
/// How long a person has to sign in.
const LIFETIME: Duration = Duration::from_mins(10);

pub(crate) type SetCookies = Vec<(HeaderName, String)>;

/// Returns the headers that store `value`, which must be ASCII, in place of any value that the request has.
pub(crate) fn set(base: &BaseUrl, headers: &HeaderMap, name: &str, value: &str) -> SetCookies {
    let parts = value.as_bytes().chunks(PART_BYTES).map(String::from_utf8_lossy).enumerate();
    let mut cookies = Vec::from_iter(
        parts.map(|(index, part)| base.set_cookie(&format!("{name}_{index}"), &part, LIFETIME)),
    );
    let stale = cookies.len()..stored_parts(base, headers, name).len();
    cookies.extend(stale.map(|index| base.clear_cookie(&format!("{name}_{index}"))));
    cookies
}

/// Returns the stored value, which is empty if there is none.
pub(crate) fn get(base: &BaseUrl, headers: &HeaderMap, name: &str) -> String {
    stored_parts(base, headers, name).concat()
}

pub(crate) fn clear(base: &BaseUrl, headers: &HeaderMap, name: &str) -> SetCookies {
    set(base, headers, name, "")
}

fn stored_parts(base: &BaseUrl, headers: &HeaderMap, name: &str) -> Vec<String> {
    (0..u8::MAX).map_while(|index| base.cookie(headers, &format!("{name}_{index}"))).collect()
}
