//! Turns the text that an agent sent into an async function, with every line where it was.
//!
//! A script is the body of that function. Models also send it inside a Markdown fence, or wrapped in a
//! function of their own, and those forms are run as they were meant.

use std::convert::Infallible;
use std::ops::ControlFlow;

use boa_engine::Source;
use boa_engine::ast::expression::access::PropertyAccess;
use boa_engine::ast::scope::Scope;
use boa_engine::ast::visitor::{VisitWith, Visitor};
use boa_engine::ast::{Declaration, Expression, Position, Spanned, Statement, StatementListItem};
use boa_engine::interner::{Interner, Sym};
use boa_engine::parser::{Error, Parser};

const OPENING: &str = "(async function () {";
const CLOSING: &str = "\n})";

pub(crate) struct SyntaxError {
    pub(crate) message: String,
    pub(crate) line: Option<u32>,
}

pub(crate) fn prepare(source: &str) -> Result<String, SyntaxError> {
    let body = unwrap_text(source);
    let mut program = format!("{OPENING}{body}{CLOSING}");
    let mut interner = Interner::default();
    let statements = parse(&program, &mut interner).map_err(|error| explain(&error, &body))?;
    let mut survey = Survey::default();
    for statement in &statements {
        let ControlFlow::Continue(()) = statement.visit_with(&mut survey);
    }

    let entry = entry_point(&statements, &mut interner);
    if !survey.names.contains(&entry) {
        let name = interner.resolve_expect(entry);
        let call = format!("\n;if (typeof {name} === 'function') return {name}();");
        program.insert_str(program.len() - CLOSING.len(), &call);
    } else if let Some(position) = final_call(&statements, Some(entry)) {
        program = with_return(program, position);
    }
    if let Some(position) = final_call(&statements, None) {
        program = with_return(program, position);
    }
    Ok(crate::lines::mark(program))
}

/// Removes what surrounds the code, and keeps its line breaks.
fn unwrap_text(source: &str) -> String {
    let mut text = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let start = |text: &str| text.len() - text.trim_start().len();
    let is_fenced = text.trim().starts_with("```") && text.trim().ends_with("\n```");
    if is_fenced {
        text.truncate(text.trim_end().len() - "```".len());
    }
    if is_fenced || text.starts_with("#!") {
        let from = start(&text);
        let length = text[from..].find('\n').unwrap_or(text.len() - from);
        text.replace_range(from..from + length, "");
    }
    let from = start(&text);
    if text[from..].starts_with("export default ") {
        text.replace_range(from..from + "export default ".len(), "");
    }
    // A function without a name is not a statement. `turns.js` calls a function that a script returns.
    let is_anonymous = |rest: &str| rest.trim_start().starts_with('(');
    if text[from..].strip_prefix("async function").is_some_and(is_anonymous) {
        text.insert_str(from, "return ");
    }
    text
}

/// Returns the statements of the function's body.
pub(crate) fn parse(
    program: &str,
    interner: &mut Interner,
) -> Result<Vec<StatementListItem>, Error> {
    let script =
        Parser::new(Source::from_bytes(program)).parse_script(&Scope::new_global(), interner)?;
    if let [only] = script.statements().statements()
        && let Some(Expression::AsyncFunctionExpression(function)) =
            expression_of(only).map(Expression::flatten)
    {
        return Ok(function.body().statements().to_vec());
    }
    Err(Error::AbruptEnd)
}

fn explain(error: &Error, body: &str) -> SyntaxError {
    let text = error.to_string();
    let (cause, position) = text.rsplit_once(" at line ").unwrap_or((&text, ""));
    let line = position.split(',').next().and_then(|line| line.parse::<u32>().ok());
    let last_line = body.split('\n').count() as u32;
    if matches!(error, Error::AbruptEnd) || line.is_some_and(|line| line > last_line) {
        let message =
            "SyntaxError: the script ends too soon, or its brackets or quotes do not match.";
        let line = body.trim_end().lines().count().max(1) as u32;
        return SyntaxError { message: message.into(), line: Some(line) };
    }
    let cause: String = cause.chars().take(300).collect();
    let message = format!(
        "SyntaxError: {cause}. A script is the body of an async function, in plain JavaScript with no \
         types or imports."
    );
    SyntaxError { message, line }
}

/// The names that a script uses.
#[derive(Default)]
struct Survey {
    names: Vec<Sym>,
}

impl<'ast> Visitor<'ast> for Survey {
    type BreakTy = Infallible;

    fn visit_expression(&mut self, node: &'ast Expression) -> ControlFlow<Infallible> {
        if let Expression::Identifier(name) = node {
            self.names.push(name.sym());
        }
        node.visit_with(self)
    }
}

fn expression_of(item: &StatementListItem) -> Option<&Expression> {
    let StatementListItem::Statement(statement) = item else { return None };
    let Statement::Expression(expression) = &**statement else { return None };
    Some(expression)
}

/// Returns the `f` of `f().g()`.
pub(crate) fn leftmost(expression: &Expression) -> &Expression {
    match expression {
        Expression::Call(call) => leftmost(call.function()),
        Expression::PropertyAccess(PropertyAccess::Simple(access)) => leftmost(access.target()),
        other => other,
    }
}

/// Returns the name of the function that would wrap the script: the one that it begins with, if at most one
/// statement follows, or else `main`.
fn entry_point(statements: &[StatementListItem], interner: &mut Interner) -> Sym {
    if let [StatementListItem::Declaration(first), rest @ ..] = statements
        && let Declaration::AsyncFunctionDeclaration(function) = &**first
        && function.parameters().as_ref().is_empty()
        && match rest {
            [] => true,
            [_] => final_call(rest, Some(function.name().sym())).is_some(),
            _ => false,
        }
    {
        return function.name().sym();
    }
    interner.get_or_intern("main")
}

/// Returns where the last statement begins, if it calls the function `name`. With no name, it must be a
/// function that is written in place.
fn final_call(statements: &[StatementListItem], name: Option<Sym>) -> Option<Position> {
    let last = expression_of(statements.last()?)?;
    let (first, callee) = match last {
        Expression::Await(awaited) => (last, leftmost(awaited.target())),
        other => (leftmost(other), leftmost(other)),
    };
    let is_wrapper = match callee.flatten() {
        Expression::Identifier(callee) => name == Some(callee.sym()),
        Expression::AsyncArrowFunction(_) | Expression::AsyncFunctionExpression(_) => {
            name.is_none()
        }
        _ => false,
    };
    is_wrapper.then(|| first.span().start())
}

pub(crate) fn offset_of(program: &str, position: Position) -> Option<usize> {
    let lines = program.split_inclusive(['\n', '\r', '\u{2028}', '\u{2029}']);
    let start: usize = lines.take(position.line_number() as usize - 1).map(str::len).sum();
    let (column, _) = program[start..].char_indices().nth(position.column_number() as usize - 1)?;
    Some(start + column)
}

/// Makes the last statement, which begins at `position`, return its value.
fn with_return(program: String, position: Position) -> String {
    let Some(offset) = offset_of(&program, position) else { return program };
    let changed = format!("{}return {}", &program[..offset], &program[offset..]);
    if parse(&changed, &mut Interner::default()).is_ok() { changed } else { program }
}
