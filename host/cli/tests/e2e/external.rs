//! Runs the third-party clients and servers that the tests use, through the scripts in tests/clients.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use purser_harness::Server;
use serde_json::Value;

/// Returns a command for a program that `make test` has installed.
pub(crate) fn installed(path: &str) -> Command {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools").join(path);
    assert!(path.exists(), "{} is missing; `make test` installs it", path.display());
    Command::new(path)
}

pub(crate) fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients").join(name)
}

/// Starts a server from a Python script in tests/clients.
pub(crate) fn python_server(name: &str, args: &[&str]) -> Server {
    let mut python = installed("venv/bin/python");
    python.env_clear().arg("-B").arg(script(name)).args(args);
    Server::start(python).unwrap()
}

/// Starts a server from an npm package, and forces it to listen on loopback.
pub(crate) fn node_server(program: &str, args: &[&str]) -> Server {
    let mut node = installed("bin/node");
    node.env_clear().arg("--import").arg(script("loopback.mjs"));
    node.arg(script("node_modules").join(program)).args(args);
    Server::start(node).unwrap()
}

/// Returns the path of GitHub's own OpenAPI description.
pub(crate) fn github_description() -> PathBuf {
    script("node_modules/@octokit/openapi/generated/api.github.com.json")
}

/// A child process that answers each line of JSON on its stdin with one on its stdout.
pub(crate) struct JsonProcess {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl JsonProcess {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub(crate) fn read(&mut self) -> Value {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the child process failed")
    }

    pub(crate) fn ask(&mut self, question: &Value) -> Value {
        writeln!(self.child.stdin.as_ref().unwrap(), "{question}").unwrap();
        self.read()
    }
}

impl Drop for JsonProcess {
    fn drop(&mut self) {
        // Waiting closes the child's stdin, which makes it exit and stop any server that it started.
        self.child.wait().unwrap();
    }
}
