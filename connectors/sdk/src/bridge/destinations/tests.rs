//! Tests which arguments are proposed as destinations (where a write sends data or money).

use serde_json::{Value, json};

use super::find;

fn proposed(properties: &Value) -> Vec<String> {
    Vec::from_iter(find("act", &json!({"properties": properties})).all)
}

#[test]
fn a_name_is_recognised_in_any_naming_case() {
    let names = "to To cc BCC recipients toRecipients ToAddresses to_phone_number email e-mail \
        contactEmail email2 url callbackURL mediaURLs from_url webhook channel channel_id \
        channel_name chat_id IBAN phoneNumber participants attendees destination repo forward_to \
        new_owner newOwnerId username userName collaborators members";
    for name in names.split(' ') {
        assert_eq!(proposed(&json!({name: {"type": "string"}})), [name]);
    }
}

#[test]
fn what_evidently_is_no_address_is_not_proposed() {
    let names = "from from_email senderPhone reply_to in_reply_to valid_to to_date email_id \
        webhook_id email_subject recipient_name destination_path total token id user_id member_id member_count from_username";
    for name in names.split(' ') {
        assert!(proposed(&json!({name: {"type": "string"}})).is_empty(), "{name}");
    }
    for properties in [
        json!({"to": {"type": "string", "format": "date"}}),
        json!({"to": {"type": "string", "description": "The last date."}}),
        json!({"to": {"type": "integer"}, "max_recipients": {"type": "integer"}}),
        json!({"send_email": {"type": "boolean"}}),
        json!({"channel": {"type": "string", "enum": ["sms", "voice"]}}),
        json!({"from": {"properties": {"email": {"type": "string", "format": "email"}}}}),
    ] {
        assert!(proposed(&properties).is_empty(), "{properties}");
    }
    let paths = json!({"properties": {"source": {}, "destination": {}}});
    assert!(find("move_file", &paths).all.is_empty());
    assert_eq!(Vec::from_iter(find("move_money", &paths).all), ["destination"]);
}

#[test]
fn the_leaf_that_holds_the_address_is_found_through_references_and_unions() {
    let people = json!({"type": "array", "items": {"$ref": "#/$defs/person"}});
    let schema = json!({
        "$defs": {"person": {"properties": {"name": {}, "address": {}}}},
        "properties": {
            "envelopes": {"items": {"properties": {"to": people, "subject": {}}}},
            "cc": {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]},
            "a/b": {"properties": {"logo": {"type": "string", "format": "uri"}}},
            "owner": {}, "repo": {},
        },
    });
    let found = find("act", &schema);
    assert_eq!(
        Vec::from_iter(found.all),
        ["/a~1b/logo", "/envelopes/*/to/*/address", "cc", "{owner}/{repo}"]
    );
    assert_eq!(Vec::from_iter(found.urls), ["/a~1b/logo"]);
}

#[test]
fn a_recipient_is_required_only_if_no_valid_call_can_leave_it_out() {
    let requiring =
        |name: &str, schema: Value| json!({"properties": {name: schema}, "required": [name]});
    let text = || json!({"type": "string"});
    for (schema, is_required) in [
        (requiring("to", text()), true),
        (requiring("message", requiring("to", requiring("email", text()))), true),
        (json!({"properties": {"to": text()}}), false),
        (requiring("to", json!({"type": ["string", "null"]})), false),
        (requiring("message", json!({"anyOf": [requiring("to", text()), text()]})), false),
        (requiring("image_url", text()), false),
        (requiring("reply_to", requiring("email", text())), false),
        (json!({"anyOf": [requiring("to", text()), requiring("channel", text())]}), false),
    ] {
        assert_eq!(find("act", &schema).has_required_recipient, is_required, "{schema}");
    }
}

#[test]
fn a_recursive_schema_is_searched_once_and_its_audience_stays_unknown() {
    let schema = json!({"properties": {"to": {}, "next": {"$ref": "#"}}, "required": ["to"]});
    let found = find("act", &schema);
    assert!(!found.has_required_recipient);
    assert_eq!(Vec::from_iter(found.all), ["to"]);
}

#[test]
fn a_repository_is_joined_to_the_owner_beside_it() {
    let nested = json!({"items": {"properties": {"org": {}, "repository": {}}}});
    for (properties, wanted) in [
        (json!({"repoOwner": {}, "repoName": {}}), &["{repoOwner}/{repoName}"][..]),
        (json!({"owner": {}, "repo": {}, "new_owner": {}}), &["new_owner", "{owner}/{repo}"]),
        (json!({"all": nested, "repo": {}}), &["repo", "{/all/*/org}/{/all/*/repository}"]),
        (json!({"owner": {}, "org": {}}), &[]),
    ] {
        assert_eq!(proposed(&properties), wanted, "{properties}");
    }
}
