//! A TCP relay between an outside agent and the trial's server. It copies what the server sends to a file, so
//! that the grader knows what the agent was told.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};

/// The file is beside the home (Purser's data directory), whose path is `root` below.
const LOG: &str = "replies.log";

/// Starts a relay to `server` that lasts as long as the process, and returns its address on loopback.
pub(super) fn start(server: SocketAddr, root: &Path) -> Result<SocketAddr> {
    let log =
        Arc::new(OpenOptions::new().create(true).append(true).open(root.with_file_name(LOG))?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for agent in listener.incoming().flatten() {
            let log = Arc::clone(&log);
            // An error closes the connection, which is also what the agent would see of a crash.
            thread::spawn(move || relay(&agent, server, &log).ok());
        }
    });
    Ok(address)
}

/// Returns all that the server has sent to the agent, with its HTTP framing.
pub(super) fn replies(root: &Path) -> Result<String> {
    let path = root.with_file_name(LOG);
    let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn relay(agent: &TcpStream, server: SocketAddr, log: &File) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    agent.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            io::copy(&mut &*agent, &mut &server).ok();
            server.shutdown(Shutdown::Write).ok();
        });
        let copied = copy_and_log(&server, agent, log);
        agent.shutdown(Shutdown::Both).ok();
        copied
    })
}

/// Bytes are logged before they are sent, so the log has whatever the agent has seen.
fn copy_and_log(mut from: &TcpStream, mut to: &TcpStream, mut log: &File) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        log.write_all(&buffer[..length])?;
        to.write_all(&buffer[..length])?;
    }
}
