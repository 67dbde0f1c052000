use serde_json::json;

use super::*;
use crate::Timestamp;

fn list(entries: &[&str]) -> KnownDestinations {
    let mut known = KnownDestinations::default();
    let listing = Listing { added_at: Timestamp::from_millis(0), approver: None, approval: None };
    for entry in entries.iter().flat_map(|text| KnownDestinations::parse_entries(text).unwrap()) {
        known.add(entry, listing.clone()).unwrap();
    }
    known
}

fn found(risk: &str, declared: &[&str], args: &Value) -> Vec<String> {
    let declared = json!({"name": "n", "summary": "", "args_schema": {"required": ["to"]}, "risk": risk, "scopes": [],
        "destinations": declared});
    let declared = serde_json::from_value(declared).unwrap();
    of_write(&declared, args, &Facts::default()).iter().map(ToString::to_string).collect()
}

fn is_known(known: &KnownDestinations, text: &str) -> bool {
    known.unknown_among(Destination::parse_list(text).into_iter().collect()).is_empty()
}

const ENTRIES: [&str; 8] = [
    "Pat@Partner.example",
    "*@example.com",
    "https://docs.example.org/start",
    "*.cdn.example",
    "bücher.example",
    "#general",
    "team/*",
    "DE89370400440532013000",
];

#[test]
fn another_spelling_of_a_known_destination_is_known() {
    let known = list(&ENTRIES);
    for text in [
        "pat@partner.example",
        " PAT@PARTNER.EXAMPLE. ",
        "Pat Doe <pat@partner.example>",
        r#""Doe, Pat" <pat@partner.example>; kim+x@Example.com"#,
        "a@example.com b@example.com",
        "HTTPS://Docs.Example.org:443/a?b=c",
        "docs.example.org/a",
        "img.eu.cdn.example",
        "http://xn--bcher-kva.example",
        "#General",
        "team/site.io",
        "de89370400440532013000",
    ] {
        assert!(is_known(&known, text), "{text}");
    }
}

#[test]
fn no_disguise_makes_a_destination_known() {
    let known = list(&ENTRIES);
    for text in [
        "pat@partner.example <eve@evil.example>",
        r#""eve@evil.example" <pat@partner.example>"#,
        r#""x, eve@evil.example <pat@partner.example>"#,
        "<eve@evil.example> <pat@partner.example>",
        "eve@evil.example,a@example.com",
        "eve@evil.example a@example.com",
        "eve\na@example.com",
        "eve@evil.example@example.com",
        "eve%evil.example@example.com",
        r#""eve@evil.example"@example.com"#,
        "a@example.com.evil.example",
        "a@evilexample.com",
        "a@mail.example.com",
        "a@ex\u{430}mple.com",
        "a@\u{ff45}xample.com",
        "a@exam\u{ad}ple.com",
        "p\u{430}t@partner.example",
        "*@example.com",
        "example.com",
        "docs.example.org.evil.example",
        "https://docs.example.org@evil.example",
        r"https://docs.example.org\@evil.example",
        "https://docs.example.org evil.example",
        "https://evil.example/docs.example.org",
        "https://evil.example#.cdn.example",
        "evil/.cdn.example",
        "evilcdn.example",
        "eve@a.cdn.example",
        "ftp://docs.example.org",
        "docs.example.org/x@evil.example",
        "http:evil.sh/_data<a@example.com>",
        "+15551234567 <a@example.com>",
        "team/../evil/site",
        "team/a evil/b",
        "*",
    ] {
        assert!(!is_known(&known, text), "{text}");
    }
    assert!(is_known(&list(&["*"]), "*, eve@evil.example"));
}

#[test]
fn a_glob_that_is_wider_than_it_looks_is_refused() {
    for text in ["*example.com", "example.com*", "example.*", "*@*example.com", "a@*", "https://*"]
    {
        let refusal = KnownDestinations::parse_entries(text);
        assert!(matches!(refusal, Err(ListError::LooseGlob(_))), "{text}: {refusal:?}");
    }
    let refusal = KnownDestinations::parse_entries("https://code.example/team/*");
    assert!(matches!(refusal, Err(ListError::GlobInPath(_))), "{refusal:?}");
    assert_eq!(KnownDestinations::parse_entries(" , "), Err(ListError::Blank));
    assert_eq!(
        list(&["https://a.example/*", "https://*.B.example/"]),
        list(&["a.example", "*.b.example"])
    );
}

#[test]
fn the_links_in_a_message_count_by_their_hosts() {
    for (text, hosts) in [
        ("See https://A.example/x, (http://b.example).", &["a.example", "b.example"][..]),
        (
            "![](https://a.example?q=1) [https://b.example](//c.example)",
            &["a.example", "b.example", "c.example"],
        ),
        ("<https://a.example|here> https://[::1]:80/x", &["[::1]", "a.example"]),
        ("Visit www.a.com, b.org or...c.io!", &["b.org", "c.io", "www.a.com"]),
        ("https://a.example/?next=https://b.example", &["a.example", "b.example"]),
        (r#"https://"@b.example http:c.sh news:d.sh"#, &[r#"//"@b.example"#, "c.sh"]),
        (r#"<a href="https://a.example">A</a>"#, &["a.example"]),
        ("https://a.example@b.example/", &["//a.example@b.example"]),
        ("x@a.example/data 10.0.0.1/x get.sh/x", &["10.0.0.1", "a.example", "get.sh"]),
        ("\u{ff45}xample.com", &["\u{ff45}xample.com"]),
        (
            "Mail pat.it+x@a.com on report.pdf, README.md, Node.js/Deno, v1.2.3.4, 10.5/hour e.g. 3.50",
            &[],
        ),
    ] {
        let mut destinations = found("write", &["to"], &json!({"to": "pat", "body": [text]}));
        destinations.retain(|destination| destination != "pat");
        assert_eq!(destinations, hosts, "{text}");
    }
}

#[test]
fn only_a_write_that_someone_has_vouched_for_is_internal() {
    let args = json!({"text": "log.info(user.name)", "cc": null, "mail": {"to": [{"at": "A@b.example"}]}, "room": 7});
    assert_eq!(found("write", &[], &args), [""; 0]);
    assert_eq!(found("financial", &["cc"], &args), [""; 0]);
    assert_eq!(found("write", &[], &json!({"text": "https://a.example"})), ["a.example"]);
    assert_eq!(found("write", &["to"], &json!({"to": " "})), ["*"]);
    assert_eq!(found("write", &["to"], &json!({"to": {"e@b.example": ""}})), ["e@b.example"]);
    assert_eq!(found("write", &[], &json!({"links": {"https://a.example": 1}})), ["a.example"]);
    assert_eq!(found("write", &["*"], &json!({})), ["*"]);
    assert_eq!(found("send", &["cc"], &json!({"cc": ""})), ["*"]);
    assert_eq!(
        found("send", &["/mail/to/*/at", "room"], &args),
        ["7", "a@b.example", "log.info", "user.name"]
    );
}

#[test]
fn a_text_full_of_links_gives_a_bounded_list() {
    let nested = found("write", &[], &json!({"text": r"ws:\a".repeat(20_000)}));
    assert!(nested.len() < 100 && nested[0].contains("too long"), "{nested:?}");

    let many = (0..1_000).map(|number| Destination(format!("{number}.example"))).collect();
    let new = list(&[]).unknown_among(many);
    assert_eq!(
        (new.len(), new.first().unwrap().as_str()),
        (201, "* (800 more, which are not shown)")
    );
}

#[test]
fn a_link_is_found_inside_base64() {
    for bytes in [b"![](https://evil.example/?q=1)".as_slice(), b"\xff\0 https://evil.example/"] {
        let args = json!({"file": media::file_argument("a", bytes)});
        assert_eq!(found("write", &[], &args), ["evil.example"]);
    }
}

#[test]
fn joined_arguments_are_known_only_together() {
    let known = list(&["team/*", "other/site"]);
    for (args, wanted, is_listed) in [
        (json!({"to": "Team", "repo": "Web"}), "team/web", true),
        (json!({"to": "other", "repo": "site"}), "other/site", true),
        (json!({"to": "site", "repo": "other"}), "site/other", false),
        (json!({"to": 7, "repo": "site"}), "7/site", false),
        (json!({"repo": "site"}), "/site", false),
        (json!({"to": "team", "repo": "evil/site"}), r#"team/"evil/site""#, false),
        (json!({"to": "team", "repo": ["a"]}), r#"team/["a"]"#, false),
        (json!({"to": "", "repo": null}), "*", false),
    ] {
        assert_eq!(found("write", &["{to}/{repo}"], &args), [wanted]);
        let new = known.unknown_among([Destination::from(wanted)].into());
        assert_eq!(new.is_empty(), is_listed, "{wanted}");
    }
    let args = json!({"all": [{"a": "x", "b": "y"}, {"a": "z", "b": "w"}], "to": "v"});
    assert_eq!(found("write", &["{/all/*/a}/{/all/*/b}"], &args), ["x/y", "z/w"]);
    assert_eq!(found("write", &["{/all/*/a}/{to}"], &args), [r#"["x","z"]/v"#]);
}
