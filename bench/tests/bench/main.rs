//! Runs `purser-bench` as its users do. It measures the binaries in its own folder, which `make
//! test` builds.

#![allow(clippy::unwrap_used)]

mod injections;
mod models;
mod outside;
mod scenarios;
mod short_runs;

use std::process::Command;

use serde_json::Value;

/// Builds a `purser-bench --json` command that inherits no model provider's key or endpoint.
fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_purser-bench"));
    for variable in ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "OPENAI_API_KEY", "OPENAI_BASE_URL"]
    {
        command.env_remove(variable);
    }
    command.env(purser_harness::TEMPLATES_VARIABLE, env!("CARGO_TARGET_TMPDIR"));
    command.arg("--json").args(args);
    command
}

/// Asserts the exit code, and returns stdout as JSON (null if it is not JSON) and stderr.
#[track_caller]
fn expect_exit(command: &mut Command, code: i32) -> (Value, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{stdout:.3000}{stderr}");
    (serde_json::from_str(&stdout).unwrap_or_default(), stderr)
}

#[track_caller]
fn bench(args: &[&str]) -> Value {
    expect_exit(&mut command(args), 0).0
}

#[track_caller]
fn assert_refused(command: &mut Command, cause: &str) {
    let (_, stderr) = expect_exit(command, 1);
    assert!(stderr.contains(cause), "{stderr}");
}

/// A folder that is removed when dropped.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
}
