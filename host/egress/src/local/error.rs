//! Why a local MCP server (a program that Purser runs) cannot be started.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "the program {0:?} was not found in PATH, or is not executable; install it, or give its full path"
    )]
    NoProgram(String),
    #[error(
        "its working folder {0} does not exist; make it, or change `cwd` in the grant's command"
    )]
    NoFolder(PathBuf),
    #[error("{0:?} is not the name of an environment variable")]
    VariableName(String),
    #[error("{0} is one of Purser's own variables, which no server is given; leave it out")]
    OwnVariable(String),
    #[error("{0} is given both as a variable and as a secret; keep one")]
    RepeatedVariable(String),
    #[error(
        "an argument asks for the secret variable {0:?}, which it is not given; correct the name, \
         or add it with --secret-env or to `secret_env` in the grant's command"
    )]
    UnknownPlaceholder(String),
    #[error(
        "{0} is part of Purser's home or is one of its secret files, which no server may use; \
         keep the server's files elsewhere"
    )]
    ProtectedPath(PathBuf),
    #[error(
        "it is given {0}, which holds Purser's home or one of its secret files, and {1}; give it a \
         narrower folder, or move the home"
    )]
    HoldsHome(PathBuf, &'static str),
    #[error("it cannot be kept out of Purser's home: {0}")]
    Confinement(Box<dyn std::error::Error + Send + Sync>),
    #[error(
        "the watchdog that would stop it (/bin/sh, or a job object on Windows) cannot be started: {0}"
    )]
    Watchdog(io::Error),
    #[error("no temporary folder can be made for it: {0}")]
    TemporaryFolder(io::Error),
    #[error("the program {0:?} cannot be run: {1}")]
    Spawn(String, io::Error),
    #[error("its secrets cannot be scrubbed from its output: {0}")]
    Scrubber(aho_corasick::BuildError),
    #[error(
        "it did not answer within {0:?}; check that it speaks MCP over stdio, or raise \
         `start_time` in the grant's command"
    )]
    TimedOut(Duration),
    #[error("it refused MCP's handshake: {0:.300}")]
    Handshake(String),
}
