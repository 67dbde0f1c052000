//! In-band confirmation: the agent's own MCP client shows a form, in place of asking an approver.

use purser_harness::Server;
use serde_json::{Value, json};

use crate::demo_home::{
    Demo, REFUND, REPLY, approval_id, outcome, reply_args, reply_of, text, wait_for_log,
};
use crate::policy::with_recipe;
use crate::raw_http::{body, post, request};

/// A 2026-07-28 client that declares forms, and sends one call again and again.
struct FormClient<'a> {
    server: &'a Server,
    token: String,
    arguments: Value,
}

impl<'a> FormClient<'a> {
    fn new(demo: &Demo, server: &'a Server, user: &str, capability: &str, args: &Value) -> Self {
        Self {
            server,
            token: demo.mcp_token(user),
            arguments: json!({"capability": capability, "args": args}),
        }
    }

    fn send(&self, mut params: Value) -> Value {
        (params["name"], params["arguments"]) = ("execute".into(), self.arguments.clone());
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
        });
        let headers = [
            ("authorization", &*format!("Bearer {}", self.token)),
            ("mcp-protocol-version", "2026-07-28"),
            ("mcp-method", "tools/call"),
            ("mcp-name", "execute"),
        ];
        body(&post(self.server, "/mcp", &headers, request("tools/call", &params)))["result"].take()
    }

    /// Sends the call, and returns the `requestState` of the form that it gets.
    fn form(&self) -> String {
        text(&self.send(json!({}))["requestState"]).to_owned()
    }

    /// Sends a call that gets no form, and returns the reply.
    fn reply(&self) -> Value {
        reply_of(self.send(json!({})))
    }

    fn accept(&self, state: &str, content: &Value) -> Value {
        let responses = json!({"confirm": {"action": "accept", "content": content}});
        reply_of(self.send(json!({"requestState": state, "inputResponses": responses})))
    }

    fn confirm(&self, state: &str) -> Value {
        self.accept(state, &json!({"confirm": true}))
    }
}

#[test]
fn a_confirmation_counts_only_with_the_callers_own_state_and_only_once() {
    let (demo, server) = Demo::served(&[]);
    let support = FormClient::new(&demo, &server, "acme/support", REPLY, &reply_args());
    let state = support.form();
    for content in [
        json!({}),
        json!({"confirm": "false"}),
        json!({"confirm": "true"}),
        json!({"confirm": 1}),
        Value::Null,
    ] {
        assert_eq!(support.accept(&state, &content)["status"], "awaiting_approval", "{content}");
    }
    let other_call = json!({"ticket_id": "tk_0002", "body": "Other"});
    for (user, args) in [
        ("acme/admin", reply_args()),
        ("globex/support", reply_args()),
        ("acme/support", other_call),
    ] {
        let refused = FormClient::new(&demo, &server, user, REPLY, &args).confirm(&state);
        assert_eq!(outcome(&refused), ("failed", "invalid_request_state"), "{user}");
    }
    let (ids, nonce) = state.rsplit_once('.').unwrap();
    for made_up in [ids, &format!("{ids}.00"), "x"] {
        assert_eq!(outcome(&support.confirm(made_up)).1, "invalid_request_state");
    }
    assert_eq!(demo.count("support", "replies"), 0);

    let done = support.confirm(&state);
    assert_eq!((text(&done["status"]), &support.confirm(&state)), ("done", &done));
    assert_eq!(demo.count("support", "replies"), 1);
    assert!(!demo.purser(&["audit", "export"]).contains(nonce));
    assert!(demo.purser(&["replay", text(&done["run_id"])]).contains("identically"));
}

#[test]
fn one_form_lists_and_confirms_all_the_sends_that_a_script_awaits_together() {
    let (demo, server) = Demo::served(&[]);
    let script = format!(
        "await Promise.all(['tk_0001', 'tk_0002'].map(ticket_id => call('{REPLY}', {{ticket_id, body: 'Sorry'}})));
         return 'sent';"
    );
    let arguments = json!({"script": script, "wait": 50});
    let support = FormClient { server: &server, token: demo.mcp_token("acme/support"), arguments };
    let form = support.send(json!({}));
    let message = text(&form["inputRequests"]["confirm"]["params"]["message"]);
    assert!(
        ["these 2 calls", "tk_0001", "tk_0002"].iter().all(|part| message.contains(part)),
        "{message}"
    );
    let state = text(&form["requestState"]);
    assert_eq!(outcome(&support.confirm(&format!("{state}0"))).1, "invalid_request_state");
    assert_eq!(demo.count("support", "replies"), 0);
    assert_eq!(support.confirm(state)["result"], "sent");
    assert_eq!(demo.count("support", "replies"), 2);
}

#[test]
fn a_call_that_is_sent_again_can_confirm_the_first() {
    let (demo, server) = Demo::served(&[]);
    let support = FormClient::new(&demo, &server, "acme/support", REPLY, &reply_args());
    let (_lost, state) = (support.form(), support.form());
    assert_eq!(support.confirm(&state)["status"], "duplicate");
    assert_eq!(demo.count("support", "replies"), 1);
}

#[test]
fn refunds_and_repeats_get_an_approval_url_and_no_form() {
    let (demo, server) = Demo::served(&[]);
    let asked =
        FormClient::new(&demo, &server, "acme/finance", REFUND, &demo.refund_args(600_000)).reply();
    let (id, url) = (approval_id(&asked), text(&asked["approval"]["url"]));
    let (status, page) =
        server.get(url.strip_prefix(&format!("http://{}", server.address)).unwrap()).unwrap();
    assert!(url.ends_with(id) && status == 303 && page.is_empty());

    let mut repeat = FormClient::new(&demo, &server, "acme/support", REPLY, &reply_args());
    repeat.arguments["repeat"] = true.into();
    assert_eq!(repeat.reply()["status"], "awaiting_approval");
}

#[test]
fn a_confirmation_is_ignored_once_its_tenant_has_opted_out() {
    let (demo, server) = Demo::served(&[]);
    let support = FormClient::new(&demo, &server, "acme/support", REPLY, &reply_args());
    let state = support.form();
    demo.edit("purser.toml", r#"in_band = ["send"]"#, "");
    wait_for_log(&server, "is in force");
    let waiting = support.confirm(&state);
    assert_eq!(
        (text(&waiting["status"]), demo.count("support", "replies")),
        ("awaiting_approval", 0)
    );
    assert_eq!(demo.approve(&waiting)["status"], "done");
}

#[test]
fn recipe_small_refunds_are_confirmed_in_band_and_large_ones_are_not() {
    let demo = with_recipe("confirm-refunds");
    demo.edit("purser.toml", r#"in_band = ["send"]"#, r#"in_band = ["send", "financial"]"#);
    let server = demo.serve(&[]).unwrap();
    let refund =
        |cents| FormClient::new(&demo, &server, "acme/finance", REFUND, &demo.refund_args(cents));
    let (one, other) = (refund(300_000), refund(300_001));
    let (first, second) = (one.form(), other.form());
    assert_eq!(one.confirm(&first)["status"], "done");
    // Together they are over the limit, whatever held when the second form was issued.
    let waiting = other.confirm(&second);
    assert_eq!(
        demo.approval_rules(&waiting),
        json!(["confirm-refunds", "large-needs-an-approver"])
    );
    assert_eq!(demo.refunds(), [300_000]);
    demo.approve(&waiting);
    assert_eq!(demo.refunds(), [300_000, 300_001]);
}

#[test]
fn another_users_session_looks_like_one_that_does_not_exist() {
    let (demo, server) = Demo::served(&[]);
    let bearer = |user| format!("Bearer {}", demo.mcp_token(user));
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}},
                       "clientInfo": {"name": "test", "version": "1"}});
    let support = bearer("acme/support");
    let open = || {
        let greeted =
            post(&server, "/mcp", &[("authorization", &support)], request("initialize", &hello));
        greeted.headers["mcp-session-id"].to_str().unwrap().to_owned()
    };
    let ping = |bearer: &str, session: &str| {
        let headers = [("authorization", bearer), ("mcp-session-id", session)];
        let response = post(&server, "/mcp", &headers, request("ping", &json!({})));
        (response.status, response.body)
    };
    let session = open();
    assert_eq!(ping(&support, &session).0, 200);
    let unknown = ping(&support, "none");
    assert_eq!(unknown.0, 404);
    for user in ["acme/admin", "globex/support"] {
        assert_eq!(ping(&bearer(user), &session), unknown);
    }

    // Each user has a limited number of sessions, and the oldest is evicted.
    let newest = std::iter::repeat_with(open).take(32).last().unwrap();
    assert_eq!((ping(&support, &session).0, ping(&support, &newest).0), (404, 200));
}

#[test]
fn a_form_that_shows_untrusted_content_taints_and_a_narrower_token_gets_none() {
    let (demo, server) = Demo::served(&[]);
    let body = json!({"ticket_id": "tk_0001", "body": {"from_step": 1, "path": "/body"}});
    let read = json!({"capability": "support.ticket.get", "args": {"ticket_id": "tk_0002"}, "select": ["id"]});
    let plan = json!({"steps": [read, {"capability": REPLY, "args": body}]});
    let mut admin = demo.admin(&server);
    let arguments = json!({"run_id": admin.execute(&plan)["run_id"]});

    let narrow = demo
        .purser(&["token", "issue", "acme/admin", "--scope", "support.reply"])
        .trim()
        .to_owned();
    let client = FormClient { server: &server, token: narrow, arguments };
    assert_eq!(client.reply()["status"], "awaiting_approval");
    admin.assert_status(REFUND, &demo.refund_args(100), "done");

    FormClient { token: demo.mcp_token("acme/admin"), ..client }.form();
    assert_eq!(demo.approval_rules(&admin.run(REFUND, &demo.refund_args(200))), json!(["tainted"]));
}
