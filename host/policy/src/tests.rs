use purser_core::args::ArgsSchema;
use purser_core::authority::{Directory, Role};
use purser_core::boundary::Facts;
use purser_core::manifest::Risk;
use purser_core::run::{Approver, Channel, Grant, Ruling, Verdict};
use purser_core::token::{Audience, Token};
use purser_core::{Timestamp, TokenId};
use serde_json::{Value, json};

use crate::{Policies, PolicyFault, Question, Source};

const RULES: &str = r#"
@id("clerks") permit (principal in Role::"clerk", action, resource);
@id("large") @reason("It is large.")
forbid (principal, action in Action::"financial", resource)
when { context.args.cents > 100 }
unless { context.approval.count >= 2 && context.approval.roles.contains("boss") };
@id("huge") forbid (principal, action, resource) when { context.args.cents > 1000 };
"#;

fn load(text: &str) -> Result<Policies, Vec<PolicyFault>> {
    let source = Source { name: "p.cedar".into(), text: text.into() };
    Policies::load(&[source], vec!["boss".parse().unwrap()])
}

fn rule(role: &str, args: Value, approvers: &[&str]) -> Verdict {
    let never = Timestamp::from_millis(0);
    let token = Token {
        id: TokenId::new([0; 10]),
        principal: "t/u".parse().unwrap(),
        audience: Audience::Mcp,
        scopes: None,
        issued_at: never,
        expires_at: None,
        revoked_at: None,
    };
    let mut directory = Directory::default();
    directory.add(token.principal.clone(), [(&role.parse().unwrap(), &Role::default())]);
    let grant = |role: &&str| Grant {
        by: Approver {
            principal: "t/other".parse().unwrap(),
            roles: [role.parse().unwrap()].into(),
            channel: Channel::Operator,
        },
        valid_until: never,
        note: None,
    };
    let schema = ArgsSchema::new(json!({"type": "object", "additionalProperties": true})).unwrap();
    load(RULES).unwrap().rule(&Question {
        caller: &directory.authority(&token).unwrap(),
        capability: "shop.pay",
        risk: Risk::Financial,
        args: &schema.normalise(&args).unwrap(),
        facts: &Facts::default(),
        repeat: false,
        grants: &approvers.iter().map(grant).collect::<Vec<_>>(),
    })
}

fn denial(verdict: Verdict) -> String {
    match verdict.ruling {
        Ruling::Deny(problem) => problem.code,
        other => panic!("not denied: {other:?}"),
    }
}

#[test]
fn what_no_rule_permits_is_denied() {
    assert_eq!(rule("clerk", json!({"cents": 100}), &[]).ruling, Ruling::Allow);
    assert_eq!(denial(rule("guest", json!({"cents": 1}), &[])), "policy_denied");
}

#[test]
fn what_only_approval_would_allow_is_asked_until_the_approvals_suffice() {
    for (approvers, satisfied) in [
        (&[][..], false),
        (&["boss"], false),
        (&["peer", "peer"], false),
        (&["peer", "boss"], true),
    ] {
        let verdict = rule("clerk", json!({"cents": 101}), approvers);
        assert_eq!(verdict.ruling, Ruling::Ask { reason: "It is large.".into(), satisfied });
        assert_eq!(verdict.rules, ["large"]);
    }
}

#[test]
fn nobody_is_asked_about_what_approval_could_not_allow() {
    let verdict = rule("clerk", json!({"cents": 1001}), &[]);
    assert_eq!(verdict.rules, ["huge"]);
    assert_eq!(denial(verdict), "policy_denied");
}

#[test]
fn a_forbid_that_cannot_be_evaluated_denies() {
    for args in [json!({}), json!({"cents": 5000.5}), json!({"cents": {"__extn": 1}})] {
        assert_eq!(denial(rule("clerk", args, &[])), "policy_error");
    }
}

#[test]
fn only_rules_that_read_the_approval_count_as_asking() {
    let policies = load(RULES).unwrap();
    assert!(policies.may_ask("shop.pay", Risk::Financial));
    assert!(!policies.may_ask("shop.list", Risk::Read));
}

#[test]
fn a_broken_file_is_refused_with_its_line() {
    let faults =
        load("permit (principal, action, resource);\n\nforbid (principal action);").unwrap_err();
    assert!(faults[0].to_string().starts_with("p.cedar:3: "), "{faults:?}");
    let twice = "@id(\"a\") permit (principal, action, resource);\n".repeat(2);
    assert!(load(&twice).unwrap_err()[0].to_string().starts_with("p.cedar:2: another rule"));
}
