//! Tests Purser embedded in another program, which has installed no rustls provider.

use crate::config::ConfigEdit;
use crate::{Home, Host, Options, init, install};
use purser_core::Principal;
use purser_core::plan::PlannedStep;
use purser_core::run::Status;
use purser_core::token::Audience;
use purser_mcp::Surface;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

#[tokio::test]
async fn a_host_on_default_settings_takes_calls_and_serves_http_until_it_is_shut_down()
-> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let home = Home::at(folder.path())?;
    init::create(&home).await?;
    let user: Principal = "example/agent".parse()?;
    let (mut edit, _) = ConfigEdit::begin(&home)?;
    edit.set_user(&user, &["admin"])?;
    edit.commit()?;
    let component = purser_bundle::connector("memory").unwrap();
    install::add_trusted(&home, &user.tenant, &"notes".parse()?, component).await?;

    let host = Host::start(&home, Options::default()).await?;
    let agent = host.agent(&host.issue_token(user, Audience::Mcp).await?).await?;
    for expected in [Status::Done, Status::Duplicate] {
        let save = PlannedStep::new("notes.note.save", json!({"text": "Once."}));
        assert_eq!(agent.execute(vec![save], None).await?.status, expected);
    }
    let notes =
        agent.execute(vec![PlannedStep::new("notes.notes.search", json!({}))], None).await?;
    assert_eq!(json!(notes)["steps"][0]["result"]["total"], 1);

    let listener = host.bind(Some("127.0.0.1:0")).await?;
    let mut client = TcpStream::connect(listener.local_addr()?).await?;
    host.serve(listener, Surface::Discover).await?;
    client.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n").await?;
    let mut status_line = [0; 12];
    client.read_exact(&mut status_line).await?;
    assert_eq!(&status_line, b"HTTP/1.1 200");

    host.shut_down().await?;
    // This returns only because the host has closed the connection.
    client.read_to_end(&mut Vec::new()).await?;
    Ok(())
}
