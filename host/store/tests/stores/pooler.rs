//! A connection pooler in transaction mode is refused.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use purser_store::IfEmpty;

use crate::database::TestDatabase;

/// The server's one session, and how it answered the first client's start-up message.
struct Session {
    server: TcpStream,
    greeting: Vec<u8>,
}

/// Reads a message whose length comes after `prefix` bytes of type.
fn read_message(stream: &mut TcpStream, prefix: usize) -> io::Result<Vec<u8>> {
    let mut message = vec![0; prefix + 4];
    stream.read_exact(&mut message)?;
    let length = u32::from_be_bytes(message[prefix..].try_into().unwrap());
    message.resize(prefix + length as usize, 0);
    stream.read_exact(&mut message[prefix + 4..])?;
    Ok(message)
}

/// Sends a message, and returns the answers up to `ReadyForQuery`.
fn exchange(server: &mut TcpStream, request: &[u8]) -> io::Result<Vec<u8>> {
    server.write_all(request)?;
    let mut results = Vec::new();
    loop {
        let message = read_message(server, 1)?;
        results.extend_from_slice(&message);
        if message[0] == b'Z' {
            return Ok(results);
        }
    }
}

fn serve(mut client: TcpStream, shared: &Mutex<Session>) -> io::Result<()> {
    let start_up = read_message(&mut client, 0)?;
    let mut session = shared.lock();
    if session.greeting.is_empty() {
        session.greeting = exchange(&mut session.server, &start_up)?;
    }
    client.write_all(&session.greeting)?;
    drop(session);
    loop {
        let request = read_message(&mut client, 1)?;
        if request[0] != b'Q' {
            return Ok(());
        }
        let results = exchange(&mut shared.lock().server, &request)?;
        client.write_all(&results)?;
    }
}

/// Runs every client's simple queries in one session, as PgBouncer does while it is idle.
fn start_pooler(server: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = TcpStream::connect(server).unwrap();
    let shared = Arc::new(Mutex::new(Session { server, greeting: Vec::new() }));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let shared = Arc::clone(&shared);
            thread::spawn(move || serve(client, &shared));
        }
    });
    address
}

#[tokio::test]
async fn a_pooler_that_shares_a_session_between_connections_is_refused() {
    let mut database = TestDatabase::postgres();
    let url = format!("postgres://owner@{}/purser", start_pooler(database.server().address));
    let refused = database.connect(&url, IfEmpty::Create).await.err().unwrap();
    assert!(refused.to_string().contains("pool_mode = session"), "{refused}");
}
