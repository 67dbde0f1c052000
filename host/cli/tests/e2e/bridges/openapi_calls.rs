//! Tests what the OpenAPI bridge sends, and how it interprets the response.

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::service::Service;
use crate::demo_home::outcome;
use crate::mock::API_KEY;

const KEY: &str = "api_key=sk_test%2F4f9a%2B1c";

#[test]
fn a_path_argument_cannot_change_the_path() {
    let (shop, _demo, _server, mut admin) = Service::served(&[]);
    for id in
        ["", ".", "..", "../orders", "a/b", "a\\b", "%2e%2e", "a%2Fb", "..;x", "export", "EXPORT"]
    {
        admin.assert_outcome("shop.getItem", &json!({"id": id}), ("failed", "invalid_arguments"));
    }
    for name in ["a/../../orders", "/a", "a//b", "."] {
        let args = json!({"name": name, "kind": "txt"});
        assert_eq!(
            outcome(&admin.run("shop.getFile", &args)),
            ("failed", "invalid_arguments"),
            "{name}"
        );
    }
    admin.assert_outcome(
        "shop.delete_items_id",
        &json!({"id": ".."}),
        ("failed", "invalid_arguments"),
    );
    for (capability, args) in [
        ("shop.getFile", json!({"name": "a", "kind": "b/secrets"})),
        ("shop.delete_items_id", json!({"id": "special"})),
        ("shop.dropSpecial", json!({"shelf": "items"})),
    ] {
        admin.assert_outcome(capability, &args, ("failed", "invalid_arguments"));
    }
    assert!(shop.mock.take().is_empty());

    admin.result("shop.getItem", &json!({"id": "a b?c=d#e&f;{id}ü"}));
    assert_eq!(
        shop.request().uri,
        *format!("/v1/items/a%20b%3Fc%3Dd%23e%26f%3B%7Bid%7D%C3%BC?{KEY}")
    );
    admin.result("shop.getFile", &json!({"name": "a/b", "kind": "txt"}));
    assert_eq!(shop.request().uri.path(), "/v1/files/a%2Fb.txt");

    let (shop, _demo, _server, mut admin) = Service::served(&["--set", "encoded_slashes=true"]);
    admin.assert_status("shop.getItem", &json!({"id": "a/../b"}), "failed");
    admin.result("shop.getItem", &json!({"id": "a/b"}));
    assert_eq!(shop.request().uri.path(), "/v1/items/a%2Fb");
}

#[test]
fn each_parameter_is_encoded_in_its_style_and_cannot_inject_another() {
    let (shop, _demo, _server, mut admin) = Service::served(&[]);
    let args = json!({
        "tag": ["a&b=c", "d"], "ids": ["1,2", "3"], "sizes": [4, 5], "range": {"from": 6}, "extra": {"api_key": "mine", "x": "y"},
        "where": {"a": 1}, "lit": "no", "page_header": "seven", "basket": "a; admin=1",
    });
    admin.result("shop.listItems", &args);
    let request = shop.request();
    let query = "tag=a%26b%3Dc&tag=d&ids=1%2C2,3&sizes=4%7C5&range%5Bfrom%5D=6&x=y&where=%7B%22a%22%3A1%7D&lit=no";
    assert_eq!(request.uri.query().unwrap(), format!("{query}&{KEY}"));
    assert_eq!(
        ["page", "cookie", "accept"].map(|name| request.header(name)),
        ["seven", "basket=a%3B%20admin%3D1", "application/json"]
    );

    for args in [
        json!({"page_header": "a\r\nX-Admin: 1"}),
        json!({"extra": {"page": 9}}),
        json!({"extra": {"_method": "DELETE"}}),
        json!({"X-HTTP-Method-Override": "DELETE"}),
        json!({"api_key": "mine"}),
    ] {
        admin.assert_outcome("shop.listItems", &args, ("failed", "invalid_arguments"));
    }
}

#[test]
fn a_body_holds_what_was_given_and_no_default() {
    let (shop, _demo, _server, mut admin) = Service::served(&["--read", "search*"]);
    let mut sent = |capability: &str, args: Value| {
        admin.result(capability, &args);
        let request = shop.request();
        (request.header("content-type").to_owned(), request.body)
    };
    let (kind, body) = sent(
        "shop.updateItem",
        json!({"id": "7", "price": "5", "name": null, "set_null": ["note"]}),
    );
    assert_eq!(
        (&kind[..], &body[..]),
        ("application/merge-patch+json", r#"{"price":5,"note":null}"#)
    );
    let nested = json!({"name": "Kit", "note": null, "parts": [{"name": "Bolt", "parts": [{"name": "Nut"}]}]});
    assert_eq!(
        serde_json::from_str::<Value>(&sent("shop.createItem", nested.clone()).1).unwrap(),
        nested
    );
    assert_eq!(sent("shop.searchItems", json!({"body": ["tea"]})).1, r#"["tea"]"#);
    assert_eq!(
        sent("shop.placeOrder", json!({"what": "a&b", "to": {"lines": ["c"]}})).1,
        "what=a%26b&to%5Blines%5D%5B0%5D=c"
    );
    let search = json!({"name": "a@b*", "kind": "txt", "set_null": ["body.where.line"]});
    assert_eq!(sent("shop.searchFile", search).1, r#"{"where":{"line":null}}"#);
    let (kind, body) = sent("shop.postReview", json!({"text": "\r\n--purser-part-0-\r\n"}));
    assert_eq!(kind, "multipart/form-data; boundary=purser-part-1-");
    assert_eq!(body.matches("--purser-part-1-").count(), 2);

    for (capability, args) in [
        ("shop.createItem", json!({"note": "No name"})),
        ("shop.createItem", json!({"name": "Free", "note": "", "price": 0})),
        ("shop.updateItem", json!({"id": "7", "note": "Both", "set_null": ["note"]})),
        ("shop.searchFile", json!({"name": "a", "kind": "b", "body": {"_method": "DELETE"}})),
        ("shop.postReview", json!({"photo": "bytes"})),
    ] {
        admin.assert_outcome(capability, &args, ("failed", "invalid_arguments"));
    }
}

#[test]
fn a_list_says_how_to_get_its_next_page_and_no_result_holds_the_key() {
    let (shop, _demo, _server, mut admin) = Service::served(&[]);
    shop.enqueue((
        [("link", r#"<https://elsewhere.example/x?page=2&lit=on&admin=1>; rel="next""#)],
        Json(json!([{"id": API_KEY}])),
    ));
    let page = admin.result("shop.listItems", &json!({"lit": "on"}));
    assert_eq!(page, json!({"items": [{"id": "[secret]"}], "next_page": {"page": "2"}}));
    shop.mock.take();
    assert_eq!(admin.result("shop.listItems", &page["next_page"]), json!({"status": 200}));
    assert_eq!(shop.request().query("page").unwrap(), "2");
    shop.enqueue("12");
    assert_eq!(admin.result("shop.getItem", &json!({"id": 1})), json!({"text": "12"}));
}

#[test]
fn a_write_is_retried_only_if_it_was_rate_limited_or_has_a_trusted_key() {
    let (shop, _demo, _server, mut admin) = Service::served(&[]);
    for (status, wanted) in [
        (422, ("failed", "vendor_rejected")),
        (409, ("failed", "conflict")),
        (500, ("uncertain", "outcome_unknown")),
        (303, ("uncertain", "outcome_unknown")),
    ] {
        shop.enqueue(StatusCode::from_u16(status).unwrap());
        admin.assert_outcome("shop.delete_items_id", &json!({"id": status}), wanted);
        assert_eq!(shop.request().method, "DELETE");
    }
    shop.enqueue((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]));
    shop.enqueue((
        StatusCode::FORBIDDEN,
        [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "0")],
    ));
    assert_eq!(
        [(); 2].map(|()| admin.run("shop.delete_items_id", &json!({"id": 1}))["status"].take()),
        ["done", "done"]
    );
    assert_eq!(shop.mock.take().len(), 4);

    let item = json!({"name": "Tea", "note": "Green"});
    shop.enqueue_hang_up();
    admin.assert_status("shop.createItem", &item, "uncertain");
    assert_eq!(
        Vec::from_iter(shop.request().header("idempotency-key").split('-').map(str::len)),
        [8, 4, 4, 4, 12]
    );

    let (shop, _demo, _server, mut admin) = Service::served(&["--trust-hints"]);
    shop.enqueue_hang_up();
    shop.enqueue(StatusCode::CONFLICT);
    admin.assert_status("shop.createItem", &item, "done");
    let sent = shop.mock.take();
    assert!(
        sent.len() == 3
            && sent
                .iter()
                .all(|retry| retry.header("idempotency-key") == sent[0].header("idempotency-key"))
    );
}
