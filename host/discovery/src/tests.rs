//! Tests of lexical search and of the added look-ups, over a small catalogue.

use purser_core::Digest;
use purser_core::catalog::CapabilitySet;
use purser_core::manifest::Manifest;
use serde_json::{Value, json};

use crate::{Index, Query};

/// Declares a read whose scope is its own name, and which requires an id of each entity in `takes`.
fn declare(name: &str, summary: &str, takes: &[&str], gives: Option<&str>) -> Value {
    let each = |value: fn(&str) -> Value| {
        takes.iter().map(|entity| (format!("{entity}_id"), value(entity))).collect::<Value>()
    };
    let required: Vec<_> = takes.iter().map(|entity| format!("{entity}_id")).collect();
    json!({
        "name": name, "summary": summary, "risk": "read", "scopes": [name.to_lowercase()],
        "args_schema": {"type": "object", "properties": each(|_| json!({})), "required": required},
        "ids": each(|entity| json!(entity)), "lists": gives,
        "examples": [{"args": each(|entity| json!(format!("{}_01", &entity[..2])))}],
    })
}

/// Returns the names that a query finds for a caller who lacks the scope `hidden`.
fn search(query: &str, limit: usize, hidden: &str) -> Vec<String> {
    let mut garden = vec![
        declare("waterPlants", "Gives them a drink.", &[], None),
        declare("seeds.list", "Lists seeds that could become plants.", &[], None),
        declare("shed.lock", "Locks the greenhouse.", &[], None),
        declare("grassdrink", "Feeds it.", &[], None),
        declare("prune", "Cuts a branch.", &["tree"], None),
        declare("census", "What grows there.", &["plot"], Some("tree")),
        declare("siblings", "What grows beside.", &["tree"], Some("tree")),
    ];
    garden.extend(
        (0..9).map(|n| declare(&format!("mow{n}"), "Cuts the grass, and no branch.", &[], None)),
    );
    garden.extend(
        ["fill", "drain", "stock", "skim"]
            .map(|verb| declare(&format!("pond.{verb}"), "Tends it.", &[], None)),
    );
    garden.push(declare("ducks", "Counts them on the pond.", &[], None));
    garden.push(declare("paint_gate_post", "Paints a gate post.", &[], None));
    garden.push(declare("recoat_gate", "Paints a gate.", &[], None));
    let survey = vec![
        declare("map", "Draws the land.", &[], Some("plot")),
        declare("ancestry", "Follows a branch of a family.", &[], Some("tree")),
    ];
    let capabilities =
        [("garden", garden), ("survey", survey)].into_iter().flat_map(|(name, all)| {
            let manifest = json!({"manifest_version": 1, "capabilities": all});
            let manifest = Manifest::parse(&manifest.to_string()).unwrap();
            let capability_set =
                CapabilitySet::new(name.parse().unwrap(), Digest([0; 32]), &manifest).unwrap();
            capability_set.capabilities().cloned().collect::<Vec<_>>()
        });
    let index = Index::build(capabilities.collect()).unwrap();
    let found =
        index.search(&Query::new(query), None, limit, |scopes| scopes != [hidden], &[]).unwrap();
    found.capabilities.iter().map(|capability| capability.declared.name.clone()).collect()
}

#[test]
fn words_match_despite_inflection_case_spacing_or_a_typo() {
    assert_eq!(search("watering the plant", 8, ""), ["waterPlants", "seeds.list"]);
    assert_eq!(search("drink", 8, ""), ["grassdrink", "waterPlants"]);
    for query in ["green house", "greenhuose"] {
        assert_eq!(search(query, 8, ""), ["shed.lock"], "{query}");
    }
}

#[test]
fn a_summary_that_says_no_more_than_was_asked_comes_first() {
    assert_eq!(search("paint the old gate", 2, ""), ["recoat_gate", "paint_gate_post"]);
    assert_eq!(search("paint the gate post", 2, ""), ["paint_gate_post", "recoat_gate"]);
}

#[test]
fn an_id_finds_the_capability_whose_example_has_its_prefix() {
    assert_eq!(search("pl_9321", 1, ""), ["census"]);
}

#[test]
fn a_hidden_match_does_not_use_up_the_limit_even_if_it_is_named() {
    for query in ["watering the plant", "garden.waterPlants"] {
        assert_eq!(search(query, 1, "garden.waterplants"), ["seeds.list"]);
    }
}

#[test]
fn query_syntax_is_only_punctuation() {
    assert_eq!(search("-shed:(\"lock* AND [", 8, ""), ["shed.lock"]);
    assert!(search("?!", 8, "").is_empty());
}

#[test]
fn each_part_of_a_request_gets_a_match() {
    let found = search("Mow0, mow1 or mow2: cut the grass with no branch. Then the shed", 4, "");
    assert!(found.contains(&"shed.lock".into()), "{found:?}");
}

#[test]
fn lookups_come_last_and_prefer_the_same_connector() {
    let found = search("prune: cut a branch", 6, "");
    assert_eq!((&*found[0], &found[4..]), ("prune", &["census", "map"].map(String::from)[..]));
    assert_eq!(search("prune: cut a branch", 3, ""), found[..3]);
    assert_eq!(search("prune", 8, "survey.map"), ["prune", "census"]);
    assert_eq!(search("prune", 8, "garden.census"), ["prune", "ancestry"]);
}

#[test]
fn one_family_does_not_fill_the_list() {
    assert_eq!(search("pond", 3, ""), ["pond.drain", "pond.fill", "ducks"]);
}

/// Returns what a query finds among reads and writes, and whether any of it fits.
fn search_orchard(query: &str, limit: usize) -> (Vec<String>, bool) {
    let write = |name: &str, summary: &str| {
        let mut declared = declare(name, summary, &[], None);
        declared["risk"] = "destructive".into();
        declared
    };
    let all = [
        declare("trees.list", "Lists the oldest trees, and when each was pruned.", &[], None),
        write("prune", "Cuts back a tree."),
        write("delete_hive", "Takes away a hive."),
        write("forecast", "Tomorrow's weather."),
    ];
    let manifest = json!({"manifest_version": 1, "capabilities": all});
    let manifest = Manifest::parse(&manifest.to_string()).unwrap();
    let set = CapabilitySet::new("orchard".parse().unwrap(), Digest([0; 32]), &manifest).unwrap();
    let index = Index::build(set.capabilities().cloned().collect()).unwrap();
    let found = index.search(&Query::new(query), None, limit, |_| true, &[]).unwrap();
    let names = found.capabilities.iter().map(|capability| capability.declared.name.clone());
    (names.collect(), found.has_fit)
}

#[test]
fn a_plain_question_gets_no_write_unless_only_a_write_could_answer_it() {
    for question in ["Which trees were pruned?", "list the trees"] {
        assert_eq!(search_orchard(question, 8).0, ["trees.list"], "{question}");
    }
    assert!(search_orchard("Where is the hive?", 8).0.is_empty());
    assert_eq!(search_orchard("What is the weather?", 8).0, ["forecast"]);
}

#[test]
fn an_action_that_is_asked_for_comes_first_at_any_limit() {
    for query in ["Find the oldest tree and prune it", "How do I prune the oldest tree?"] {
        assert_eq!(search_orchard(query, 1).0, ["prune"], "{query}");
        assert_eq!(search_orchard(query, 8).0, ["prune", "trees.list"], "{query}");
    }
    assert_eq!(search_orchard("orchard.trees.list", 8).0, ["trees.list"]);
}

#[test]
fn one_shared_word_is_no_fit() {
    for (query, has_fit) in [
        ("the oldest trees of Miss Havisham", true),
        ("weather", true),
        ("sing a song about a tree", false),
        ("rename the oldest trees", false),
    ] {
        assert_eq!(search_orchard(query, 8).1, has_fit, "{query}");
    }
}

#[test]
fn an_empty_catalogue_matches_nothing() {
    let index = Index::build(Vec::new()).unwrap();
    let found = index.search(&Query::new("anything"), None, 8, |_| true, &[]).unwrap();
    assert!(found.capabilities.is_empty() && !found.has_fit);
}
