//! `purser setup`, the personal home that it makes, and `purser console`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use purser_harness::{Home, Output, until};
use serde_json::{Value, json};

use crate::bridges::mcp_mock::{Upstream, tool};
use crate::console::browser::Browser;
use crate::demo_home::{BINARY, approval_id, reply_of, text};
use crate::external::{JsonProcess, installed, script};

fn setup(home: &Home, file: &Path, flags: &[&str]) -> Output {
    let mut command = home.command(None, &["setup", file.to_str().unwrap()]);
    home.output_of(command.args(flags).env("PATH", std::env::var_os("PATH").unwrap())).unwrap()
}

fn save(file: &Path, servers: &Value) {
    fs::write(file, json!({"theme": "dark", "mcpServers": servers}).to_string()).unwrap();
}

fn read_json(file: &Path) -> Value {
    serde_json::from_str(&fs::read_to_string(file).unwrap()).unwrap()
}

/// The official client, which knows nothing but the file.
struct Client(JsonProcess);

impl Client {
    fn start(file: &Path) -> Self {
        let mut node = installed("bin/node");
        let mut process =
            JsonProcess::start(node.arg(script("mcp_client.mjs")).arg("legacy").arg(file));
        assert_eq!(process.read()["tools"], json!(["discover", "execute", "inspect"]));
        let mut client = Self(process);
        until("the connectors have loaded", || {
            Ok(client.call("discover", &json!({"query": "file"}))["loading"]
                .is_null()
                .then_some(()))
        })
        .unwrap();
        client
    }

    fn call(&mut self, tool: &str, arguments: &Value) -> Value {
        reply_of(self.0.ask(&json!([tool, arguments, null]))["result"].take())
    }

    /// Returns the reply once the run has ended or waits for a person.
    fn run(&mut self, capability: &str, args: &Value) -> Value {
        let mut reply =
            self.call("execute", &json!({"steps": [{"capability": capability, "args": args}]}));
        until("the run has stopped", || {
            if !matches!(text(&reply["status"]), "pending" | "running") {
                return Ok(Some(reply.clone()));
            }
            reply = self.call("inspect", &json!({"run_id": reply["run_id"]}));
            Ok(None)
        })
        .unwrap()
    }
}

#[test]
fn a_client_works_through_the_rewritten_file_and_its_owner_approves_a_delete_in_the_browser() {
    let home = Home::empty(Path::new(BINARY)).unwrap();
    let project = home.scratch_path("project");
    let memory = project.join("memory.jsonl");
    fs::create_dir(&project).unwrap();
    fs::write(project.join("plan.txt"), "Ship on Friday.").unwrap();
    let entity = |name: &str| json!({"type": "entity", "name": name, "entityType": "person", "observations": []});
    fs::write(&memory, format!("{}\n{}\n", entity("Ada"), entity("Grace"))).unwrap();
    let git = |args: &[&str]| {
        home.output_of(Command::new("git").current_dir(&project).args(args))
            .unwrap()
            .success()
            .unwrap()
    };
    git(&["init"]);
    git(&["config", "user.name", "Ann"]);
    git(&["config", "user.email", "ann@example.com"]);
    git(&["add", "plan.txt"]);
    let program = |path: &str| PathBuf::from(installed(path).get_program());
    let package =
        |name: &str| script(&format!("node_modules/@modelcontextprotocol/{name}/dist/index.js"));
    let file = home.scratch_path("claude_desktop_config.json");
    save(
        &file,
        &json!({
            "files": {"command": program("bin/node"), "args": [package("server-filesystem"), project]},
            "memory": {
                "command": program("bin/node"), "args": [package("server-memory")],
                "env": {"MEMORY_FILE_PATH": memory},
            },
            "git": {"command": program("venv/bin/mcp-server-git"), "args": ["--repository", project]},
        }),
    );

    let output = setup(&home, &file, &["--trust-hints", "--write", "--yes"]);
    assert!(output.stderr.contains("Will ask: delete_entities"), "{}", output.stderr);
    let printed: Value = serde_json::from_str(&output.success().unwrap()).unwrap();
    assert_eq!(read_json(&file), json!({"theme": "dark", "mcpServers": printed["mcpServers"]}));

    // The first process cannot hold an election at its start, and serves the console once it can.
    let election = fs::File::create(home.root().join("data/console.election")).unwrap();
    election.lock().unwrap();
    let first = Client::start(&file);
    drop(election);
    let published = home.root().join("data/console.json");
    until("the console is served", || Ok(published.exists().then_some(()))).unwrap();
    let mut client = Client::start(&file);
    let commit =
        client.run("git.git_commit", &json!({"repo_path": project, "message": "Add the plan"}));
    assert_eq!(commit["status"], "done", "{commit}");
    assert_eq!(git(&["log", "--format=%s"]), "Add the plan\n");
    let read = client.run("files.read_text_file", &json!({"path": project.join("plan.txt")}));
    assert!(read["steps"][0]["result"].to_string().contains("Ship on Friday."), "{read}");
    let delete = client.run("memory.delete_entities", &json!({"entityNames": ["Ada"]}));
    assert_eq!(delete["status"], "awaiting_approval", "{delete}");
    assert!(delete["approval"]["command"].is_null() && !delete.to_string().contains("purser_"));

    // The agent's token can neither approve nor sign in.
    let url = text(&delete["approval"]["url"]);
    let token = text(&printed["mcpServers"]["purser"]["env"]["PURSER_TOKEN"]);
    let refused = home.run(Some(token), &["approvals", "approve", approval_id(&delete)]).unwrap();
    assert!(refused.stderr.contains("takes an operator token"), "{refused:?}");
    let mut browser = Browser::start(true);
    browser.open(url);
    browser.see("#from-terminal", "purser console");
    browser.sign_in(token);
    browser.see("[role=alert]", "takes an operator token");
    let waiting = home.purser(&["approvals", "list"]).unwrap();
    assert!(waiting.contains(approval_id(&delete)) && waiting.contains("Ada"), "{waiting}");

    // The first client's process serves the console. The second takes over at the same address.
    drop(first);
    let address = url.split('/').nth(2).unwrap();
    until("the console is back", || Ok(std::net::TcpStream::connect(address).ok())).unwrap();
    // The browser is started with a file in the home, and is never given the link.
    let opened = home.scratch_path("opened");
    let recorder = home.scratch_path("browser.sh");
    fs::write(&recorder, format!("echo \"$@\" > '{}'", opened.display())).unwrap();
    let mut console = home.command(None, &["console"]);
    console.env("BROWSER", format!("/bin/sh {}", recorder.display()));
    let link = home.output_of(&mut console).unwrap().success().unwrap();
    let page = until("the browser has started", || {
        Ok(fs::read_to_string(&opened).ok().filter(|line| line.ends_with('\n')))
    })
    .unwrap();
    let redirect = Path::new(page.trim().strip_prefix("file://").unwrap());
    assert!(redirect.starts_with(home.root()) && !page.contains("purser_"), "{page}");
    assert!(fs::read_to_string(redirect).unwrap().contains(link.trim()));
    assert!(link.starts_with(&format!("http://{address}/")), "{link}");
    browser.open(link.trim());
    assert!(fs::read_to_string(&memory).unwrap().contains("Ada"));
    browser.click("#approve");
    browser.see("#outcome", "Done");
    let remembered = fs::read_to_string(&memory).unwrap();
    assert!(!remembered.contains("Ada") && remembered.contains("Grace"), "{remembered}");
    assert_eq!(browser.command(json!(["open", link.trim()])), 403);
    until("the redirect file is removed", || Ok((!redirect.exists()).then_some(()))).unwrap();
    browser.assert_no_problems();
}

#[test]
fn running_setup_again_brings_the_home_up_to_date_and_loses_nothing() {
    let home = Home::empty(Path::new(BINARY)).unwrap();
    let upstream = Upstream::with([tool("find"), tool("erase")]);
    let remote = |secret: &str| json!({"url": upstream.url(), "headers": {"Authorization": format!("Bearer {secret}")}});
    let broken = json!({"command": home.scratch_path("missing")});
    let config = || fs::read_to_string(home.root().join("purser.toml")).unwrap();
    let has = |name: &str| config().contains(&format!("connectors.{name}]"));
    let file = home.scratch_path("first.json");
    save(&file, &json!({"wiki": remote("first-secret"), "spare": remote("first-secret")}));

    assert!(setup(&home, &file, &[]).stderr.contains("nothing was changed"));
    assert!(!home.root().join("purser.toml").exists() && upstream.mock.take().is_empty());
    let output = setup(&home, &file, &["--yes"]);
    assert!(output.stderr.contains("Even reads ask in wiki, spare"), "{output:?}");
    assert!(!output.stderr.contains("first-secret") && !config().contains("first-secret"));
    let entry = output.success().unwrap();
    home.purser(&["connector", "classify", "wiki", "find", "--risk", "read"]).unwrap();

    // One server is changed, one is deleted, and one that fails is added.
    save(&file, &json!({"broken": broken, "wiki": remote("second-secret")}));
    let output = setup(&home, &file, &["--yes", "--write"]);
    assert!(
        output.stderr.contains("broken failed") && output.stderr.contains("Will ask: erase\n"),
        "{output:?}"
    );
    assert_eq!(output.success().unwrap(), entry);
    assert!(has("wiki") && !has("spare") && !has("broken"), "{}", config());
    let servers = read_json(&file)["mcpServers"].take();
    assert!(servers["broken"] == broken && servers["wiki"].is_null(), "{servers}");

    // Another client's server of the same name has another account, and so is another connector.
    let other = home.scratch_path("second.json");
    save(&other, &json!({"wiki": remote("third-secret")}));
    setup(&home, &other, &["--yes"]).success().unwrap();
    assert_eq!(setup(&home, &file, &["--yes", "--write"]).success().unwrap(), entry);
    assert!(has("wiki") && has("wiki-2"), "{}", config());

    // A change that fails leaves the earlier secret in force.
    let mut moved = remote("fourth-secret");
    moved["url"] = format!("{}elsewhere", upstream.url()).into();
    save(&file, &json!({"wiki": moved}));
    assert!(setup(&home, &file, &["--yes"]).stderr.contains("keeps its earlier import"));
    upstream.mock.take();
    let token = text(&servers["purser"]["env"]["PURSER_TOKEN"]);
    home.run(Some(token), &["call", "wiki.find", "{}"]).unwrap().success().unwrap();
    assert_eq!(upstream.calls()[0].header("authorization"), "Bearer second-secret");

    // The summary follows an edited policy.
    let rule =
        r#"@id("no-erasing") forbid (principal, action == Action::"wiki-2.erase", resource);"#;
    fs::write(home.root().join("policies/mine.cedar"), rule).unwrap();
    let summary = setup(&home, &other, &["--yes"]).stderr;
    assert!(summary.contains("Will ask: find\n    Denied: erase\n"), "{summary}");

    let team = Home::empty(Path::new(BINARY)).unwrap();
    team.purser(&["init"]).unwrap();
    team.purser(&["tenant", "add", "acme"]).unwrap();
    assert!(setup(&team, &other, &["--yes"]).stderr.contains("is a team's home"));
    assert!(team.run(None, &["approvals", "list"]).unwrap().stderr.contains("set PURSER_TOKEN"));
}
