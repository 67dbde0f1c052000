//! What a web page at another origin can read from Purser, in a real browser.

use axum::response::Html;
use serde_json::{Value, json};

use crate::console::browser::Browser;
use crate::demo_home::{Demo, text};
use crate::mock::Mock;
use crate::raw_http::{self, request};

/// Fetches from the open page. Returns the status and the `WWW-Authenticate` header, or null if the browser
/// withholds the response.
fn fetch(browser: &mut Browser, url: &str, options: &Value) -> Value {
    let read = "(response) => [response.status, response.headers.get('www-authenticate')]";
    browser
        .command(json!(["evaluate", format!("fetch({url:?}, {options}).then({read}, () => null)")]))
}

#[test]
fn an_allowed_page_can_use_mcp_any_page_can_read_metadata_and_none_can_read_the_console() {
    let pages = Mock::start(|_| Html("<title>A client</title>"));
    // Chromium takes every name under `localhost` for loopback, while Purser takes it for another site.
    let origin = |name: &str| pages.url.replace("127.0.0.1", &format!("{name}.localhost"));
    let (demo, server) =
        Demo::served_with_config(&format!("[server]\nallowed_origins = [{:?}]", origin("allowed")));
    let url = |path: &str| format!("http://{}{path}", server.address);
    let post = |token: &str, body: String| {
        let headers = json!({
            "authorization": format!("Bearer {token}"),
            "content-type": "application/json",
            "mcp-protocol-version": "2025-11-25",
        });
        json!({"method": "POST", "headers": headers, "body": body})
    };
    let token = demo.mcp_token("acme/sales");
    let list = request("tools/list", &json!({}));
    let mut browser = Browser::start(true);

    browser.open(&origin("allowed"));
    assert_eq!(fetch(&mut browser, &url("/mcp"), &post(&token, list.clone()))[0], 200);
    assert_eq!(fetch(&mut browser, &url("/tokens"), &post(&token, "{}".into()))[0], 201);
    let refused = fetch(&mut browser, &url("/mcp"), &post("wrong", list.clone()));
    assert!(refused[0] == 401 && text(&refused[1]).starts_with("Bearer"), "{refused}");
    assert!(fetch(&mut browser, &url("/oauth/token"), &post("wrong", "{}".into()))[0].is_number());
    assert!(fetch(&mut browser, &url("/console/sign-in"), &json!({})).is_null());

    browser.open(&origin("other"));
    for path in ["/mcp", "/tokens", "/oauth/token"] {
        assert!(fetch(&mut browser, &url(path), &post(&token, list.clone())).is_null(), "{path}");
        // A request that needs no preflight is refused too.
        let sent = raw_http::post(&server, path, &[("origin", &origin("other"))], list.clone());
        assert_eq!((sent.status, sent.header("access-control-allow-origin")), (403, ""), "{path}");
    }
    let metadata = url("/.well-known/oauth-protected-resource/mcp");
    let options = json!({"headers": {"mcp-protocol-version": "2025-11-25"}});
    assert_eq!(fetch(&mut browser, &metadata, &options)[0], 200);
}
