//! What the kernel lets a local MCP server's process do, with a mount namespace and without one.

use std::collections::BTreeMap;
use std::fs;

use landlock::{AccessFs, Ruleset, RulesetAttr};
use tokio::io::AsyncReadExt;

use super::process::Process;
use super::{LocalCommand, ProtectedPaths};

/// Prints the name of each action that succeeds. The first argument is the project's folder.
const ACTIONS: &str = r#"
cd "$1"
cat .cursor/mcp.json >/dev/null && echo read
ls . >/dev/null && echo list
echo new >src/new && echo create-below
echo new >new && echo create-beside
echo changed >.cursor/mcp.json && echo overwrite
echo changed >src/next && mv src/next .cursor/mcp.json && echo replace
rm .cursor/mcp.json && echo remove
cat ../client.json && echo read-hidden
cat ../home/purser.toml && echo read-home
mv .cursor moved
"#;

/// Returns the actions that a server which is given a project's folder can take.
async fn allowed_actions() -> String {
    let scratch = tempfile::tempdir().unwrap();
    let top = scratch.path().canonicalize().unwrap();
    for folder in ["home", "tmp", "project/.cursor", "project/src"] {
        fs::create_dir_all(top.join(folder)).unwrap();
    }
    let client_files = [top.join("project/.cursor/mcp.json"), top.join("client.json")];
    for file in client_files.iter().chain([&top.join("home/purser.toml")]) {
        fs::write(file, "original").unwrap();
    }
    let script = top.join("tmp/actions.sh");
    fs::write(&script, ACTIONS).unwrap();
    let command = LocalCommand {
        program: "/bin/sh".into(),
        args: [script, top.join("project")].map(|path| path.display().to_string()).into(),
        env: BTreeMap::from([("TMPDIR".into(), top.join("tmp").display().to_string())]),
        ..LocalCommand::default()
    };
    let protected = ProtectedPaths::find(&top.join("home"), &[]).with_client_files(&client_files);
    let (process, mut streams) = Process::spawn(&command, &BTreeMap::new(), &protected).unwrap();
    let mut printed = String::new();
    streams.stdout.read_to_string(&mut printed).await.unwrap();
    process.stop().await;
    assert_eq!(fs::read_to_string(&client_files[0]).unwrap(), "original");
    printed
}

#[tokio::test]
async fn a_server_works_in_a_project_but_cannot_change_the_clients_file() {
    assert_eq!(allowed_actions().await, "read\nlist\ncreate-below\ncreate-beside\n");
}

#[test]
fn without_a_mount_namespace_the_home_and_the_clients_file_are_still_protected() {
    let without_mounts = || {
        // A thread under any Landlock rules cannot mount, and nor can the processes that it starts.
        let rules = Ruleset::default().handle_access(AccessFs::MakeBlock).unwrap();
        rules.create().unwrap().restrict_self().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(allowed_actions())
    };
    assert_eq!(std::thread::spawn(without_mounts).join().unwrap(), "read\nlist\ncreate-below\n");
}
