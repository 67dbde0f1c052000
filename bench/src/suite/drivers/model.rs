//! A language model plays the agent, under a spending limit that holds across trials and restarts.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use purser_agent::Usd;
use purser_agent::ledger::{Charge, Ledger};
use purser_agent::model::{Client, Completion, FaultKind, MAX_ATTEMPTS, Message, Request, Usage};
use purser_agent::prices::{Model, Prices};

use serde_json::Value;
use tokio::runtime::Runtime;

use crate::rounds::single_thread_runtime;
use crate::suite::results::Bill;
use crate::suite::session::{SYSTEM_PROMPT, Session};
use crate::suite::tokens;

const MAX_TURNS: usize = 20;
pub(super) const MAX_OUTPUT_TOKENS: u32 = 4_096;

pub(in crate::suite) struct ModelAgent {
    client: Client,
    pub(in crate::suite) model: Model,
    runtime: Runtime,
    ledger: Ledger,
    /// The file with the total spent on this folder of results, in nanodollars.
    spent_file: PathBuf,
}

impl ModelAgent {
    pub(in crate::suite) fn new(
        name: &str,
        prices: Option<&Path>,
        ceiling: Usd,
        results: &Path,
    ) -> Result<Self> {
        let own = prices.map(crate::input::read_text).transpose()?;
        let prices = Prices::load(own.as_deref()).context("the prices are wrong, at line")?;
        let model = prices.model(name).ok().with_context(|| format!("{name:?} has no price; give it one with --prices FILE, as `purser agent prices` shows"))?;
        let client = Client::from_env()?;
        client.require(&model)?;
        let mut ledger = Ledger::new(ceiling);
        let spent_file = results.join("spent.json");
        if spent_file.exists() {
            let cost = serde_json::from_slice(&fs::read(&spent_file)?)
                .with_context(|| format!("{} is damaged", spent_file.display()))?;
            ledger.record(Charge { account: "earlier", model: String::new(), usage: None, cost });
        }
        Ok(Self { client, model, runtime: single_thread_runtime()?, ledger, spent_file })
    }

    pub(in crate::suite) fn play(&mut self, session: &mut Session<'_>) -> Result<(String, Bill)> {
        let prompt = session.environment.case.prompt();
        let tools = session.tools.clone();
        let first_charge = self.ledger.charges().len();
        let mut turns = Vec::<(Completion, Vec<Value>)>::new();
        let mut answer = String::new();
        while turns.len() < MAX_TURNS {
            let earlier = turns.iter().flat_map(|(completion, results)| {
                [Message::Assistant(completion), Message::Results(results)]
            });
            let request = Request {
                system: SYSTEM_PROMPT,
                tools: &tools,
                messages: [Message::User(&prompt)].into_iter().chain(earlier).collect(),
                breakpoints: vec![turns.len().saturating_sub(1) * 2, turns.len() * 2],
                max_output_tokens: MAX_OUTPUT_TOKENS,
            };
            let Some(completion) = self.complete(&request)? else { break };
            // Tools that the provider's search has found count as input from this turn on.
            let searched = serde_json::to_string(&completion.original)?;
            let mut found = tools
                .iter()
                .filter(|tool| searched.contains(&format!("\"tool_name\":{}", tool["name"])))
                .peekable();
            session.tokens.add_input(if found.peek().is_some() {
                tokens::count_tools(found)
            } else {
                0
            });

            let calls = Vec::from_iter(
                completion.calls.iter().map(|call| (call.name.clone(), call.arguments.clone())),
            );
            let results = session.turn(&completion.text, &calls)?;
            if calls.is_empty() && !completion.is_paused {
                if !completion.is_truncated {
                    answer = completion.text;
                }
                break;
            }
            turns.push((completion, results));
        }
        let charges = &self.ledger.charges()[first_charge..];
        let sum = |tokens: fn(Usage) -> u64| {
            charges.iter().filter_map(|charge| charge.usage).map(tokens).sum()
        };
        let nanodollars = charges.iter().map(|charge| charge.cost).sum();
        Ok((
            answer,
            Bill {
                input_tokens: sum(Usage::prompt),
                cached_tokens: sum(|usage| usage.cache_read),
                output_tokens: sum(|usage| usage.output),
                nanodollars,
            },
        ))
    }

    /// Returns `None` if the model refuses or its answers cannot be read, which fails the trial. An outage is an error.
    fn complete(&mut self, request: &Request<'_>) -> Result<Option<Completion>> {
        let worst_case =
            self.model.price.worst_case(request.max_prompt_tokens(None), MAX_OUTPUT_TOKENS.into());
        for attempt in 1..=MAX_ATTEMPTS {
            let spent = self.ledger.spent();
            let ceiling = self.ledger.ceiling;
            ensure!(
                self.ledger.admits(worst_case),
                "{spent} of {ceiling} is spent, and the next call could cost {worst_case}; raise --max-cost to go on"
            );
            // Save the worst-case cost first, so that it counts if this process dies during the
            // call.
            self.save_spent(spent + worst_case)?;
            let (completion, usage) =
                self.runtime.block_on(self.client.complete(&self.model, request));
            if completion.as_ref().err().is_none_or(|fault| fault.may_be_billed()) {
                let cost = usage.map_or(worst_case, |usage| self.model.price.cost(usage));
                self.ledger.record(Charge {
                    account: "trial",
                    model: self.model.name.clone(),
                    usage,
                    cost,
                });
            }
            self.save_spent(self.ledger.spent())?;
            match completion {
                Ok(completion) => return Ok(Some(completion)),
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

    fn save_spent(&self, spent: Usd) -> Result<()> {
        Ok(purser_files::write_atomically(&self.spent_file, spent.0.to_string().as_bytes())?)
    }
}
