//! A checked-in component that was built against the first WIT version, and copies of it with other manifests.

use serde_json::{Value, json};

use crate::demo_home::Demo;

pub(crate) const FROZEN: &[u8] = include_bytes!("../frozen/connector.wasm");
const MANIFEST_LENGTH: usize = 1_440;

fn manifest_range() -> std::ops::Range<usize> {
    let opening = br#"{"manifest_version""#;
    let start = FROZEN.windows(opening.len()).position(|bytes| bytes == opening).unwrap();
    start..start + MANIFEST_LENGTH
}

/// Returns the component with `text` as the output of its `describe` export.
pub(crate) fn with_manifest(text: &str) -> Vec<u8> {
    let mut component = FROZEN.to_vec();
    component[manifest_range()].copy_from_slice(format!("{text:MANIFEST_LENGTH$}").as_bytes());
    component
}

/// Returns the component with a changed manifest. Its capabilities are the read `look` and the write `mark`.
pub(crate) fn variant(change: impl FnOnce(&mut Value)) -> Vec<u8> {
    let mut manifest = serde_json::from_slice(&FROZEN[manifest_range()]).unwrap();
    change(&mut manifest);
    with_manifest(&manifest.to_string())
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
    let (_server, mut admin) = demo.serve_for_admin();
    assert_eq!(admin.run("old.look", &json!({"text": "hi"}))["steps"][0]["result"], 42);
    assert_eq!(demo.approve(&admin.run("old.mark", &json!({"a": 1})))["status"], "done");
    assert_eq!(demo.count("old", "marks"), 1);
    assert!(demo.purser(&["connector", "logs", "old"]).contains(r#"info: {"text":"hi"}"#));
}
