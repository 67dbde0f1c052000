//! The component that runs an agent's script, on the JavaScript engine Boa.
//!
//! A script runs in *turns*. In each it computes until it can go no further, and then either asks the host for
//! calls or ends. What a script sees, and what a turn reports, is written in JavaScript: start at `turns.js`.

mod encode;
mod json;
mod lines;
mod session;
mod source;

use std::cell::RefCell;

use session::Session;

wit_bindgen::generate!({ path: "wit", world: "interpreter" });

thread_local! {
    /// An instance runs one script.
    static SESSION: RefCell<Option<Session>> = const { RefCell::new(None) };
}

struct Component;

impl Guest for Component {
    fn start(source: String, now: u64, seed: u64, max_calls: u32) -> String {
        let program = match source::prepare(&source) {
            Ok(program) => program,
            Err(error) => return failed("script_syntax", &error.message, error.line),
        };
        let turn = Session::new(now, seed, max_calls).and_then(|session| {
            SESSION.with_borrow_mut(|slot| slot.insert(session).start(&program))
        });
        turn.unwrap_or_else(|error| session::aborted(&error))
    }

    fn resume(deliveries: String) -> String {
        SESSION.with_borrow_mut(|session| {
            let session = session.as_mut().expect("the host calls `start` first");
            session.resume(&deliveries).unwrap_or_else(|error| session::aborted(&error))
        })
    }
}

/// Returns the turn of a script that has failed.
fn failed(code: &str, message: &str, line: Option<u32>) -> String {
    serde_json::json!({ "failed": { "code": code, "message": message, "line": line } }).to_string()
}

export!(Component);
