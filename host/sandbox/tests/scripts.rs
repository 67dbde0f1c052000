//! Runs scripts on the bundled interpreter, against a host with three capabilities: `echo` gives its arguments
//! back, `fail` is denied, and `unknown` is a write in a dry run.
//!
//! Each case in `scripts.txt` is `### RULE`, a script, and `--> PART OF WHAT HAPPENS`.

use std::time::Duration;

use purser_core::script::{CallRequest, Delivery, ScriptLimits, Turn};
use purser_core::{Digest, Problem, RunId, TenantId, Timestamp};
use purser_ports::Launch;
use purser_sandbox::{Runtime, ScriptComponent};

struct Bench {
    runtime: Runtime,
    component: ScriptComponent,
}

fn answer(request: CallRequest) -> Delivery {
    match request.capability.as_str() {
        "fail" => Delivery::failed("denied", Problem::new("no", "It is refused.")),
        "unknown" => Delivery::Unknown,
        _ => Delivery::Done(request.args),
    }
}

impl Bench {
    /// Returns how many calls each round had, and how the script ended.
    async fn run(&self, source: &str, limits: ScriptLimits, nonce: u8) -> String {
        let started_at = Timestamp::from_millis(86_400_000);
        let tenant: TenantId = "main".parse().expect("it is a valid name");
        let run = RunId::new(started_at, [nonce; 9]);
        let interpreter = Digest([0; 32]);
        let launch = Launch { tenant: &tenant, run: &run, interpreter, source, started_at, limits };
        let started = self.component.start(launch, self.runtime.new_pacer()).await;
        let (mut instance, mut turn) = started.expect("the interpreter starts");
        let mut rounds = Vec::new();
        let ending = loop {
            match turn {
                Turn::Calls(calls) => {
                    rounds.push(calls.len());
                    let instance = instance.as_mut().expect("the script has not ended");
                    let resumed = instance.resume(calls.into_iter().map(answer).collect()).await;
                    turn = resumed.expect("the interpreter resumes");
                }
                Turn::Returned(returned) => {
                    let value = returned.value.map(|value| value.to_string());
                    break format!("returned {}", value.as_deref().unwrap_or("nothing"));
                }
                Turn::Failed(error) => {
                    let line = error.line.unwrap_or_default();
                    break format!("{} at {line}: {} {:?}", error.code, error.message, error.log);
                }
            }
        };
        format!("rounds {rounds:?}, {ending}")
    }
}

/// This is one test, because compiling the interpreter takes seconds.
#[tokio::test]
async fn scripts_run_as_written_the_same_each_time_and_within_their_limits() {
    let cache = tempfile::tempdir().unwrap();
    let runtime = Runtime::new(cache.path()).unwrap();
    let component = ScriptComponent::compile(&runtime, purser_bundle::INTERPRETER).unwrap();
    let bench = Bench { runtime, component };
    let limits = ScriptLimits::default();

    for case in include_str!("scripts.txt").split("### ").skip(1) {
        let (rule, rest) = case.split_once('\n').unwrap();
        let (source, expected) = rest.split_once("\n--> ").unwrap();
        let outcome = bench.run(source, limits, 0).await;
        assert!(outcome.contains(expected.trim()), "{rule}: {outcome}");
    }

    let random = "return [Math.random(), Math.random()]";
    let first = bench.run(random, limits, 0).await;
    assert_eq!(bench.run(random, limits, 0).await, first);
    assert_ne!(bench.run(random, limits, 1).await, first);

    let logged =
        bench.run("for (let n = 0; n < 999; n++) console.log({n}); throw 1", limits, 0).await;
    assert!(logged.contains("998") && logged.len() < 4_000, "{logged}");

    let brief = ScriptLimits { compute_ms: 200, ..limits };
    let small = ScriptLimits { memory_mib: 16, ..limits };
    let long = " ".repeat(65 << 10);
    for (source, limits, setting) in [
        (long.as_str(), limits, "scripts.source_kib"),
        ("for (;;) call('echo')", limits, "scripts.calls"),
        ("for (;;) try { for (;;); } catch {}", brief, "scripts.compute_time"),
        ("for (;;) await null", brief, "scripts.compute_time"),
        ("const a = []; for (;;) a.push(new ArrayBuffer(1e6))", small, "scripts.memory_mib"),
        ("return 'x'.repeat(1 << 20)", limits, "scripts.result_kib"),
    ] {
        let outcome = bench.run(source, limits, 0).await;
        assert!(outcome.contains("script_limit") && outcome.contains(setting), "{outcome}");
    }

    let late = bench.run("await call('echo');\nawait call('echo');\nfor (;;);", brief, 0).await;
    assert!(late.contains("Its last call was at line 2."), "{late}");

    // Computing time is a count of instructions, so a script reaches its limit at the same call each time.
    let busy = "for (;;) { for (let n = 0; n < 5000; n++); await call('echo') }";
    let first = bench.run(busy, brief, 0).await;
    assert!(first.contains("[1, 1") && first.contains("scripts.compute_time"), "{first}");
    assert_eq!(bench.run(busy, brief, 0).await, first);

    // This runtime has one thread, so the timer fires only if the script yields it.
    let endless = ScriptLimits { compute_ms: u64::MAX, ..limits };
    let spinning = bench.run("for (;;);", endless, 0);
    assert!(tokio::time::timeout(Duration::from_millis(100), spinning).await.is_err());
}
