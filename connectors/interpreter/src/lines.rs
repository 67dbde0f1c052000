//! Marks a script so that each error has its line.
//!
//! Boa records positions for only some expressions, such as calls and assignments, and otherwise reports the
//! line where the function begins. So an assignment is put in front of each statement's expression, on the
//! same line: `return a + b` becomes `return $value = a + b`. `turns.js` defines `$check` and `$throwLine`.

use std::convert::Infallible;
use std::ops::ControlFlow;

use boa_engine::ast::declaration::{Binding, Variable};
use boa_engine::ast::expression::operator::binary::BinaryOp;
use boa_engine::ast::pattern::Pattern;
use boa_engine::ast::visitor::{VisitWith, Visitor};
use boa_engine::ast::{Expression, Position, Spanned, Statement};
use boa_engine::interner::Interner;

use crate::source::{leftmost, offset_of, parse};

const VALUE: &str = " $value = ";
/// These two are setters, which throw where a loop or a pattern would throw without a line.
const ITERABLE: &str = " $check.iterable = ";
const OBJECT: &str = " $check.object = ";

pub(crate) fn mark(program: String) -> String {
    let Some(mut marks) = missing_marks(&program) else { return program };
    marks.sort();
    let mut marked = program.clone();
    for (position, mark) in marks.into_iter().rev() {
        let Some(offset) = offset_of(&program, position) else { return program };
        marked.insert_str(offset, &mark);
    }
    // A mark that is not at the start of its expression leaves it unmarked, and may change its meaning.
    if !missing_marks(&marked).is_some_and(|marks| marks.is_empty()) {
        return program;
    }
    // A parameter is quicker to assign to than a global variable.
    format!("(($value) => {marked})()")
}

fn missing_marks(program: &str) -> Option<Vec<(Position, String)>> {
    let mut marks = Marks::default();
    for statement in parse(program, &mut Interner::default()).ok()? {
        let ControlFlow::Continue(()) = statement.visit_with(&mut marks);
    }
    Some(marks.0)
}

#[derive(Default)]
struct Marks(Vec<(Position, String)>);

impl Marks {
    fn add(&mut self, expression: &Expression, mark: &str) {
        // A function takes its name from what it is assigned to.
        let is_skipped = matches!(
            expression,
            Expression::Assign(_)
                | Expression::Update(_)
                | Expression::Literal(_)
                | Expression::ArrowFunction(_)
                | Expression::AsyncArrowFunction(_)
                | Expression::FunctionExpression(_)
                | Expression::AsyncFunctionExpression(_)
                | Expression::ClassExpression(_)
        );
        if !is_skipped && !is_sequence(expression) {
            self.0.push((start(expression), mark.into()));
        }
    }
}

fn is_sequence(expression: &Expression) -> bool {
    matches!(expression, Expression::Binary(binary) if binary.op() == BinaryOp::Comma)
}

fn start(expression: &Expression) -> Position {
    match leftmost(expression) {
        Expression::Binary(binary) => start(binary.lhs()),
        Expression::Conditional(conditional) => start(conditional.condition()),
        Expression::Optional(optional) => start(optional.target()),
        Expression::TaggedTemplate(template) => start(template.tag()),
        other => other.span().start(),
    }
}

impl<'ast> Visitor<'ast> for Marks {
    type BreakTy = Infallible;

    fn visit_statement(&mut self, node: &'ast Statement) -> ControlFlow<Infallible> {
        match node {
            Statement::Expression(expression) => self.add(expression, VALUE),
            Statement::If(branch) => self.add(branch.cond(), VALUE),
            Statement::WhileLoop(repeat) => self.add(repeat.condition(), VALUE),
            Statement::DoWhileLoop(repeat) => self.add(repeat.cond(), VALUE),
            Statement::ForOfLoop(repeat) if !repeat.r#await() => {
                self.add(repeat.iterable(), ITERABLE)
            }
            Statement::ForLoop(repeat) => {
                repeat.condition().inspect(|condition| self.add(condition, VALUE));
            }
            Statement::Return(exit) => {
                exit.target().inspect(|value| self.add(value, VALUE));
            }
            // Only an `Error` has a stack trace, and anything can be thrown.
            Statement::Throw(throw) if !is_sequence(throw.target()) => {
                let position = start(throw.target());
                self.0.push((position, format!(" $throwLine = {}, ", position.line_number())));
            }
            _ => {}
        }
        node.visit_with(self)
    }

    fn visit_variable(&mut self, node: &'ast Variable) -> ControlFlow<Infallible> {
        let mark = match node.binding() {
            Binding::Identifier(_) => VALUE,
            Binding::Pattern(Pattern::Array(_)) => ITERABLE,
            Binding::Pattern(Pattern::Object(_)) => OBJECT,
        };
        if let Some(value) = node.init() {
            self.add(value, mark);
        }
        node.visit_with(self)
    }
}
