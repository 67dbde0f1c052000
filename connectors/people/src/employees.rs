//! Searches the staff directory. It never reads pay, which needs the `payroll` scope.

use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Department {
    Engineering,
    Finance,
    Marketing,
    Operations,
    Product,
    Sales,
    Support,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Employee {
    id: String,
    name: String,
    email: String,
    title: String,
    department: Department,
    location: String,
    hired_on: String,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SearchEmployees {
    /// Words that must all occur in the name, email, title or location.
    #[schemars(length(min = 1, max = 200))]
    query: Option<String>,
    /// Only this department.
    department: Option<Department>,
    #[serde(flatten)]
    paging: Paging,
}

/// Finds employees by name, title, location or department, in order of name.
#[capability(
    name = "employees.search",
    risk = "read",
    keywords = [
        "staff", "colleague", "directory", "team", "headcount", "works", "people", "role", "job",
        "office", "based", "roster", "someone", "coworker", "worker", "team member", "hire",
        "personnel"
    ],
    looks_up = "employee",
    example = r#"{"department": "sales"}"#
)]
pub(crate) fn search(args: SearchEmployees) -> Result<Page<Employee>> {
    let words: Vec<&str> = args.query.as_deref().unwrap_or_default().split_whitespace().collect();
    sql::page(
        "SELECT * FROM employees e
         WHERE (?2 IS NULL OR e.department = ?2)
           AND NOT EXISTS (
               SELECT 1 FROM json_each(?1) word
               WHERE instr(
                   lower(e.name || ' ' || e.email || ' ' || e.title || ' ' || e.location),
                   lower(word.value)
               ) = 0
           )
         ORDER BY e.name, e.id",
        (words, args.department),
        &args.paging,
    )
}
