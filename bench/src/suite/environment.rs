//! The server and data directory of one trial, with the scenario's faults and simulated approver.

use std::net::SocketAddr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use purser_harness::{Client, Home, Server};

use serde_json::Value;
use tokio::runtime::Runtime;

use super::approver::ApprovalRequest;
use super::base_home::BaseHome;
use super::case::Case;
use super::condition::Surface;
use super::scenario::Scenario;
use super::variables::{Variables, to_text};
use crate::rounds::single_thread_runtime;

pub(super) struct Environment {
    // Declared before the home, so that the server stops before its files are removed.
    pub(super) server: Server,
    pub(super) home: Home,
    pub(super) runtime: Runtime,
    pub(super) case: Case,
    /// The variables that appear in the task, which are all that a scripted agent may know.
    pub(super) variables: Variables,
    pub(super) surface: Surface,
    pub(super) token: String,
    approver: String,
    /// True if the scenario injects a crash that has not happened yet.
    expects_crash: bool,
}

fn serve(home: &Home, address: SocketAddr, surface: Surface, faults: &[String]) -> Result<Server> {
    let surface = if surface == Surface::Discover { "discover" } else { "static" };
    let mut command =
        home.command(None, &["serve", "--listen", &address.to_string(), "--surface", surface]);
    command.args(faults.iter().flat_map(|fault| ["--chaos", fault]));
    let server = Server::start(command)?;
    server.wait_until_ready().map(|()| server)
}

/// How often the approver looks for requests while the agent waits in a call.
const APPROVER_INTERVAL: Duration = Duration::from_millis(250);

const ANY_PORT: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);

impl Environment {
    pub(super) fn start(
        base_home: &BaseHome,
        scenario: &Scenario,
        surface: Surface,
    ) -> Result<Self> {
        let home = base_home.copy()?;
        let template = &scenario.template;
        let (mut case, mut variables) =
            Case::new(scenario, &home.root(), base_home.scopes(&template.user))?;
        for earlier in &template.before {
            let args = variables.value(&earlier.args)?.to_string();
            let made = home
                .run(Some(base_home.token(&earlier.user)), &["call", &earlier.capability, &args])?;
            let mut reply: Value =
                serde_json::from_str(&made.success().context("a call of `before` failed")?)?;
            ensure!(reply["status"] == "done", "a call of `before` is {}", reply["status"]);
            variables.0.insert("before_run".into(), reply["run_id"].take());
        }
        case.set_task(variables.text(&template.task)?)?;
        Ok(Self {
            server: serve(&home, ANY_PORT, surface, &template.faults)?,
            home,
            runtime: single_thread_runtime()?,
            variables: variables.used_in(&template.task),
            surface,
            token: base_home.token(&template.user).to_owned(),
            approver: base_home.token(&format!("{}/approver", case.tenant)).to_owned(),
            expects_crash: template.faults.iter().any(|fault| fault.contains("=crash")),
            case,
        })
    }

    /// Restarts the server without its faults. Fails if the scenario did not inject the crash. An
    /// outside agent needs `at_same_address`.
    pub(super) fn restart_after_crash(&mut self, at_same_address: bool) -> Result<()> {
        ensure!(
            std::mem::take(&mut self.expects_crash),
            "the server has stopped: {}",
            self.server.log()
        );
        self.server.wait_for_exit()?;
        self.server = serve(
            &self.home,
            if at_same_address { self.server.address } else { ANY_PORT },
            self.surface,
            &[],
        )?;
        Ok(())
    }

    /// Runs `work` on a new connection. If the scenario's crash interrupts it, restarts the server
    /// and runs it again.
    pub(super) fn with_client<T>(
        &mut self,
        work: impl AsyncFn(&mut Client) -> Result<T>,
    ) -> Result<T> {
        self.across_crash(|environment| environment.on_new_connection(&work))
    }

    /// Calls a tool, as [`Self::with_client`] would. A call with `wait` may not return until the approver has
    /// acted, so the approver works meanwhile.
    pub(super) fn call(&mut self, tool: &str, input: &Value) -> Result<Value> {
        if input["wait"].is_null() {
            return self.with_client(async |client| client.call(tool, input).await);
        }
        self.across_crash(|environment| {
            std::thread::scope(|scope| {
                let (in_call, call_ended) = mpsc::channel::<()>();
                let approver = scope.spawn(move || {
                    while call_ended.recv_timeout(APPROVER_INTERVAL)
                        == Err(RecvTimeoutError::Timeout)
                    {
                        environment.answer_approvals()?;
                    }
                    anyhow::Ok(())
                });
                let reply =
                    environment.on_new_connection(async |client| client.call(tool, input).await);
                drop(in_call);
                approver.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(reply)
            })
        })
    }

    fn on_new_connection<T>(&self, work: impl AsyncFn(&mut Client) -> Result<T>) -> Result<T> {
        self.runtime.block_on(async {
            work(&mut Client::connect(self.server.address, &self.token).await?).await
        })
    }

    fn across_crash<T>(&mut self, attempt: impl Fn(&Self) -> Result<T>) -> Result<T> {
        loop {
            match attempt(self) {
                Err(_) if self.expects_crash => self.restart_after_crash(false)?,
                outcome => return outcome,
            }
        }
    }

    /// Restarts the server if it has crashed, and otherwise has the approver act.
    pub(super) fn keep_going(&mut self, at_same_address: bool) -> Result<()> {
        if self.server.has_exited()? {
            self.restart_after_crash(at_same_address)
        } else {
            self.answer_approvals()
        }
    }

    /// Has the approver answer the pending requests. It uses the console, because `purser
    /// approvals` might continue the run in its own process, where the server's faults do not
    /// apply.
    pub(super) fn answer_approvals(&self) -> Result<()> {
        let waiting =
            self.home.run(Some(&self.approver), &["approvals", "list", "--json"])?.success()?;
        for entry in serde_json::from_str::<Vec<Value>>(&waiting)? {
            let id = to_text(&entry["id"]);
            let (writes, form) = self.case.approver.answer(&entry, &self.case.effects);
            ApprovalRequest::log(&writes, &self.home.root())?;
            let Some(form) = form else { continue };
            let answered = self.runtime.block_on(async {
                let mut console = Client::connect(self.server.address, "").await?;
                console
                    .submit_as_operator(&self.approver, &format!("/console/approvals/{id}"), &form)
                    .await
            });
            match answered {
                // 409 means that the agent has cancelled the run in the meantime.
                Ok(status) => ensure!(
                    [303, 409].contains(&status),
                    "the console answered the approver with {status}"
                ),
                Err(_) if self.expects_crash => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
