//! Embeds Purser: makes a home (data directory), starts a host on it, calls a connector in process, and stops.

use purser_core::Principal;
use purser_core::plan::PlannedStep;
use purser_core::token::Audience;
use purser_host::config::ConfigEdit;
use purser_host::{Home, Host, Options, init, install};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let home = Home::at(folder.path())?;
    init::create(&home).await?;

    let user: Principal = "example/agent".parse()?;
    let (mut edit, _) = ConfigEdit::begin(&home)?;
    edit.set_user(&user, &["admin"])?;
    edit.commit()?;
    let component = purser_bundle::connector("memory").ok_or("the connector is not bundled")?;
    install::add_trusted(&home, &user.tenant, &"notes".parse()?, component).await?;

    let host = Host::start(&home, Options::default()).await?;
    let agent = host.agent(&host.issue_token(user, Audience::Mcp).await?).await?;
    let step = PlannedStep::new("notes.note.save", json!({"text": "Purser is a library too."}));
    println!("{:#}", json!(agent.execute(vec![step], None).await?));
    Ok(host.shut_down().await?)
}
