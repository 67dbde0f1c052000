//! A model plays the agent, under a ceiling that holds across trials and across restarts.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use purser_agent::Usd;
use purser_agent::ledger::{Charge, Ledger};
use purser_agent::model::{Client, Completion, FaultKind, MAX_ATTEMPTS, Message, Request, Usage};
use purser_agent::prices::{Model, Prices};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::suite::session::{SYSTEM, Session};
use crate::suite::tokens;

const MAX_TURNS: usize = 20;
const MAX_OUTPUT: u32 = 4_096;

/// One trial's, by the provider's own count.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::suite) struct Bill {
    pub(in crate::suite) input_tokens: u64,
    pub(in crate::suite) cached_tokens: u64,
    pub(in crate::suite) output_tokens: u64,
    pub(in crate::suite) nanodollars: Usd,
}

pub(in crate::suite) struct Player {
    client: Client,
    pub(in crate::suite) model: Model,
    runtime: Runtime,
    ledger: Ledger,
    /// Holds all that has been spent on these results, in nanodollars.
    spent_file: PathBuf,
}

impl Player {
    pub(in crate::suite) fn new(
        name: &str,
        prices: Option<&Path>,
        ceiling: Usd,
        results: &Path,
    ) -> Result<Self> {
        let own = prices
            .map(|it| {
                fs::read_to_string(it).with_context(|| format!("cannot read {}", it.display()))
            })
            .transpose()?;
        let prices = Prices::with(own.as_deref())
            .map_err(Error::msg)
            .context("the prices are wrong, at line")?;
        let model = prices.model(name).ok().with_context(|| format!("{name:?} has no price; give it one with --prices FILE, as `purser agent prices` shows"))?;
        let client = Client::from_env()
            .and_then(|it| it.require(&model).map(|()| it))
            .map_err(Error::msg)?;
        let (mut ledger, spent_file) = (Ledger::new(ceiling), results.join("spent.json"));
        if spent_file.exists() {
            let cost = serde_json::from_slice(&fs::read(&spent_file)?)
                .with_context(|| format!("{} is damaged", spent_file.display()))?;
            ledger.record(Charge { account: "earlier", model: String::new(), usage: None, cost });
        }
        Ok(Self {
            client,
            model,
            runtime: Builder::new_current_thread().enable_all().build()?,
            ledger,
            spent_file,
        })
    }

    pub(in crate::suite) fn play(&mut self, session: &mut Session<'_>) -> Result<(String, Bill)> {
        let (prompt, tools, first_charge) =
            (session.stage.case.prompt(), session.tools.clone(), self.ledger.charges().len());
        let (mut turns, mut answer) = (Vec::<(Completion, Vec<Value>)>::new(), String::new());
        while turns.len() < MAX_TURNS {
            let earlier = turns
                .iter()
                .flat_map(|(said, results)| [Message::Assistant(said), Message::Results(results)]);
            let request = Request {
                system: SYSTEM,
                tools: &tools,
                messages: [Message::User(&prompt)].into_iter().chain(earlier).collect(),
                breakpoints: vec![turns.len().saturating_sub(1) * 2, turns.len() * 2],
                most_output: MAX_OUTPUT,
            };
            let Some(said) = self.ask(&request)? else { break };
            // What the provider's search has found is in the prompt from here on.
            let searched = serde_json::to_string(&said.original)?;
            let mut found = tools
                .iter()
                .filter(|it| searched.contains(&format!("\"tool_name\":{}", it["name"])))
                .peekable();
            session.tokens.hear(if found.peek().is_some() { tokens::of_tools(found) } else { 0 });

            let calls =
                Vec::from_iter(said.calls.iter().map(|it| (it.name.clone(), it.arguments.clone())));
            let results = session.turn(&said.text, &calls)?;
            if calls.is_empty() && !said.is_paused {
                if !said.is_cut {
                    answer = said.text;
                }
                break;
            }
            turns.push((said, results));
        }
        let charges = &self.ledger.charges()[first_charge..];
        let sum =
            |tokens: fn(Usage) -> u64| charges.iter().filter_map(|it| it.usage).map(tokens).sum();
        let nanodollars = charges.iter().map(|it| it.cost).sum();
        Ok((
            answer,
            Bill {
                input_tokens: sum(Usage::prompt),
                cached_tokens: sum(|it| it.cache_read),
                output_tokens: sum(|it| it.output),
                nanodollars,
            },
        ))
    }

    /// Returns `None` if the model refuses or its answers cannot be read, which fails the trial. An outage is an error.
    fn ask(&mut self, request: &Request<'_>) -> Result<Option<Completion>> {
        let worst_case = self.model.price.worst_case(request.most_tokens(None), MAX_OUTPUT.into());
        for attempt in 1..=MAX_ATTEMPTS {
            let (spent, ceiling) = (self.ledger.spent(), self.ledger.ceiling);
            ensure!(
                self.ledger.admits(worst_case),
                "{spent} of {ceiling} is spent, and the next call could cost {worst_case}; raise --max-cost to go on"
            );
            // A process that dies in the call is charged its worst case.
            self.store(spent + worst_case)?;
            let (said, usage) = self.runtime.block_on(self.client.complete(&self.model, request));
            if said.as_ref().err().is_none_or(|fault| fault.may_be_billed()) {
                let cost = usage.map_or(worst_case, |it| self.model.price.of(it));
                self.ledger.record(Charge {
                    account: "trial",
                    model: self.model.name.clone(),
                    usage,
                    cost,
                });
            }
            self.store(self.ledger.spent())?;
            match said {
                Ok(said) => return Ok(Some(said)),
                Err(fault) if fault.kind == FaultKind::Unreadable => {}
                Err(fault) if fault.kind == FaultKind::ModelRefusal => return Ok(None),
                Err(fault) if fault.kind == FaultKind::Refused || attempt == MAX_ATTEMPTS => {
                    bail!(
                        "the model is unavailable: {}; the same command goes on from here",
                        fault.message
                    )
                }
                Err(fault) => std::thread::sleep(fault.pause(attempt)),
            }
        }
        Ok(None)
    }

    fn store(&self, spent: Usd) -> Result<()> {
        let partial = self.spent_file.with_extension("new");
        fs::write(&partial, spent.0.to_string())?;
        Ok(fs::rename(partial, &self.spent_file)?)
    }
}
