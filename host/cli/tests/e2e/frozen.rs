//! A component that was built against the first WIT, and its kin with other manifests.

use serde_json::{Value, json};

use crate::demo_home::Demo;

pub(crate) const FROZEN: &[u8] = include_bytes!("../frozen/connector.wasm");
const MANIFEST_LENGTH: usize = 1_440;

fn place_of_manifest() -> std::ops::Range<usize> {
    let opening = br#"{"manifest_version""#;
    let start = FROZEN.windows(opening.len()).position(|bytes| bytes == opening).unwrap();
    start..start + MANIFEST_LENGTH
}

/// The same code, with this for what `describe` returns.
pub(crate) fn describing(text: &str) -> Vec<u8> {
    let mut component = FROZEN.to_vec();
    component[place_of_manifest()].copy_from_slice(format!("{text:MANIFEST_LENGTH$}").as_bytes());
    component
}

/// The same code, with a changed manifest. Its capabilities are the read `look` and the write `mark`.
pub(crate) fn variant(change: impl FnOnce(&mut Value)) -> Vec<u8> {
    let mut manifest = serde_json::from_slice(&FROZEN[place_of_manifest()]).unwrap();
    change(&mut manifest);
    describing(&manifest.to_string())
}

#[test]
fn a_component_built_against_the_first_wit_still_loads_and_runs() {
    let demo = Demo::new();
    demo.install("acme", "old", FROZEN).unwrap();
    assert_eq!(
        demo.connector("old")["digest"],
        "bb39ed024c52e99b7f453062b66e25444c5dedb91f3e443e1ac7ef03d047f2a2"
    );
    demo.purser(&["connector", "grant", "old", "--set", "answer=42"]);
    let server = demo.serve(&[]).unwrap();
    let mut admin = demo.admin(&server);
    assert_eq!(admin.run("old.look", &json!({"text": "hi"}))["steps"][0]["result"], 42);
    assert_eq!(demo.approve(&admin.run("old.mark", &json!({"a": 1})))["status"], "done");
    assert_eq!(demo.count("old", "marks"), 1);
    assert!(demo.purser(&["connector", "logs", "old"]).contains(r#"info: {"text":"hi"}"#));
}
