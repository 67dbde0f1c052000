//! One script's JavaScript context, with a fixed clock. It runs the promise jobs of each turn (a stretch of
//! computing between two rounds of calls), and keeps track of rejections that nothing has handled.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use boa_engine::builtins::promise::{OperationType, Promise, PromiseState};
use boa_engine::context::HostHooks;
use boa_engine::context::time::FixedClock;
use boa_engine::object::builtins::{JsArray, JsPromise};
use boa_engine::vm::SourcePath;
use boa_engine::{Context, JsError, JsObject, JsResult, JsString, JsValue, NativeFunction, Source};

use crate::{encode, failed, json};

/// The file name of the agent's source in stack traces. `turns.js` looks for it too.
const SCRIPT_PATH: &str = "script";
/// These files share one function's scope, which a script cannot see into.
const PRELUDE: &str = concat!(
    "(function (seed, maxCalls, encodeWith, currentLine, compileFormats) { 'use strict';\n",
    include_str!("builtins.js"),
    include_str!("values.js"),
    include_str!("turns.js"),
    "return { start, resume, endTurn }; })"
);
/// The part of the prelude that is compiled only if a script needs it.
const FORMATS: &str = concat!(
    "(function (parseStandard, noLocales) { 'use strict';\n",
    include_str!("dates.js"),
    include_str!("locales.js"),
    "return { parseOtherForm, toLocaleString, localeCompare }; })"
);
const MAX_RECURSION: usize = 2_000;
/// In values. A spread, as in `Math.max(...amounts)`, puts every item on the stack.
const MAX_STACK: usize = 1 << 20;

#[derive(Default)]
struct Hooks {
    unhandled: RefCell<Vec<JsObject<Promise>>>,
}

impl HostHooks for Hooks {
    fn promise_rejection_tracker(
        &self,
        promise: &JsObject<Promise>,
        operation: OperationType,
        _: &mut Context,
    ) {
        let mut unhandled = self.unhandled.borrow_mut();
        match operation {
            OperationType::Reject => unhandled.push(promise.clone()),
            OperationType::Handle => unhandled.retain(|other| !JsObject::equals(other, promise)),
        }
    }

    fn local_timezone_offset_seconds(&self, _: i64) -> i32 {
        0
    }
}

pub(crate) struct Session {
    context: Context,
    hooks: Rc<Hooks>,
    /// The functions that the prelude returns.
    prelude: JsObject,
}

impl Session {
    pub(crate) fn new(now: u64, seed: u64, max_calls: u32) -> JsResult<Self> {
        let hooks = Rc::new(Hooks::default());
        let clock = Rc::new(FixedClock::from_millis(now));
        let mut context = Context::builder().host_hooks(Rc::clone(&hooks)).clock(clock).build()?;
        context.runtime_limits_mut().set_recursion_limit(MAX_RECURSION);
        context.runtime_limits_mut().set_stack_size_limit(MAX_STACK);
        let install = context.eval(Source::from_bytes(PRELUDE))?.to_object(&mut context)?;
        let native =
            |function| NativeFunction::from_fn_ptr(function).to_js_function(context.realm()).into();
        let arguments = [
            JsValue::from(boa_engine::JsBigInt::from(seed)),
            max_calls.into(),
            native(encode::encode),
            native(current_line),
            native(|_, _, context| context.eval(Source::from_bytes(FORMATS))),
        ];
        let prelude = install.call(&JsValue::undefined(), &arguments, &mut context)?;
        Ok(Self { prelude: prelude.to_object(&mut context)?, context, hooks })
    }

    /// `program` is an expression whose value is the script's async function.
    pub(crate) fn start(&mut self, program: &str) -> JsResult<String> {
        let source = Source::from_bytes(program).with_path(Path::new(SCRIPT_PATH));
        let body = self.context.eval(source)?;
        self.call("start", body)?;
        self.finish_turn()
    }

    pub(crate) fn resume(&mut self, deliveries: &str) -> JsResult<String> {
        let deliveries = json::parse(deliveries, &mut self.context)?;
        self.call("resume", deliveries)?;
        self.finish_turn()
    }

    fn finish_turn(&mut self) -> JsResult<String> {
        self.context.run_jobs()?;
        let promise = self.hooks.unhandled.borrow().first().cloned();
        let reason = promise.and_then(|promise| match JsPromise::from(promise).state() {
            PromiseState::Rejected(reason) => Some(reason),
            _ => None,
        });
        let unhandled = JsArray::from_iter(reason, &mut self.context);
        let turn = self.call("endTurn", unhandled.into())?;
        Ok(turn.to_string(&mut self.context)?.to_std_string_lossy())
    }

    fn call(&mut self, name: &str, argument: JsValue) -> JsResult<JsValue> {
        let function = self.prelude.get(JsString::from(name), &mut self.context)?;
        let function = function.to_object(&mut self.context)?;
        function.call(&JsValue::undefined(), &[argument], &mut self.context)
    }
}

/// Returns the line of the script that is running, or null. An error's stack has it too, but is slow to read.
fn current_line(_: &JsValue, _: &[JsValue], context: &mut Context) -> JsResult<JsValue> {
    let line = context.stack_trace().find_map(|frame| {
        let location = frame.position();
        // Only the script has a path.
        let is_in_script = matches!(location.path, SourcePath::Path(_));
        location.position.filter(|_| is_in_script).map(|position| position.line_number())
    });
    Ok(line.map_or_else(JsValue::null, JsValue::from))
}

/// Returns the turn for an error that a script cannot catch, such as endless recursion.
pub(crate) fn aborted(error: &JsError) -> String {
    let text = error.to_string();
    let line = text
        .split_once(&format!("({SCRIPT_PATH}:"))
        .and_then(|(_, position)| position.split(':').next()?.parse().ok());
    let message: String = text.lines().next().unwrap_or_default().chars().take(500).collect();
    failed("script_error", &message, line)
}
