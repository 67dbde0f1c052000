//! Reports an agent run's progress: a line on stderr for each event, and telemetry spans.

use std::time::Instant;

use purser_agent::{Event, Record, Watcher};
use purser_core::text::Escaped;
use purser_core::{Principal, TraceParent};
use purser_telemetry::{AgentSpan, ModelCall, Telemetry};
use serde_json::Value;

pub(super) struct Progress(Option<AgentSpan>);

impl Progress {
    pub(super) fn begin(
        telemetry: &Telemetry,
        id: &str,
        principal: &Principal,
        first: Option<TraceParent>,
    ) -> Self {
        Self(telemetry.agent_span(id, principal, first))
    }
}

fn as_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn progress_line(record: &Record, event: &Event) -> Option<String> {
    let config = &record.config;
    let name = |thread: &usize| &record.threads[*thread].name;
    let last_request =
        record.last_call.as_ref().map(|(call, _)| (name(&call.thread), &record.model(call).name));
    Some(match event {
        Event::Started(_) | Event::Resumed { .. } => {
            format!(
                "{} runs as {}, and will cost {} at most",
                config.id, config.principal, record.ledger.ceiling
            )
        }
        Event::Opened { assignment, .. } => {
            format!("supervisor: assigns {:?}", format!("{:.100}", assignment.as_ref()?.task))
        }
        Event::Answered { .. } => {
            let (agent, model) = last_request?;
            format!("{agent}: {model} answered; {} so far", record.ledger.spent())
        }
        Event::Unanswered { fault, .. } => {
            format!("{}: no answer from {}: {}", last_request?.0, last_request?.1, fault.message)
        }
        Event::Returned { thread, result } => {
            let (call, _) = record.threads[*thread].calls().last()?;
            let steps = result["steps"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|step| as_text(&step["capability"]));
            let script = result["calls"].is_object().then_some("script");
            let what = Vec::from_iter([call.name.as_str()].into_iter().chain(script).chain(steps))
                .join(" ");
            format!(
                "{}: {what:.200}: {}",
                name(thread),
                result["status"].as_str().unwrap_or("done")
            )
        }
        Event::Waiting { reply } => match &reply["approval"] {
            Value::Null => {
                format!("{} is {}", as_text(&reply["run_id"]), as_text(&reply["status"]))
            }
            approval => format!(
                "A person must approve {}: {}",
                as_text(&approval["id"]),
                approval["url"].as_str().unwrap_or(as_text(&approval["command"]))
            ),
        },
        Event::Closed { thread, finding } => {
            let verdict = if finding.succeeded { "is satisfied" } else { "is not satisfied" };
            format!("{}: {}", name(thread), finding.cut_short.as_deref().unwrap_or(verdict))
        }
        Event::Stopped { reason, detail } => format!("{}: {detail}", reason.as_str()),
        Event::ModelCall(_)
        | Event::FollowUp { .. }
        | Event::Minted { .. }
        | Event::Proposed { .. } => {
            return None;
        }
    })
}

impl Watcher for Progress {
    fn trace(&self) -> Option<TraceParent> {
        self.0.as_ref()?.trace()
    }

    fn on_event(&self, record: &Record, event: &Event, began: Instant) {
        if let Some(line) = progress_line(record, event) {
            eprintln!("{}", Escaped(&line));
        }
        let Some(span) = &self.0 else { return };
        let (usage, fault) = match event {
            Event::Stopped { reason, .. } => return span.set_stop_reason(reason.as_str()),
            Event::Answered { usage, .. } => (usage, None),
            Event::Unanswered { usage, fault } => (usage, Some(fault.kind.as_str())),
            _ => return,
        };
        let Some((call, _)) = &record.last_call else { return };
        let model = record.model(call);
        let role = record.threads[call.thread].role.as_str();
        let tokens =
            usage.map(|usage| [usage.prompt(), usage.cache_write, usage.cache_read, usage.output]);
        span.record_model_call(ModelCall {
            provider: model.provider.as_str(),
            model: &model.name,
            role,
            started_at: began,
            tokens,
            error_type: fault,
        });
    }
}
