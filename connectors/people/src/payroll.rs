//! Reports pay, only as totals and means for a whole department.

use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::employees::Department;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SumPayroll {
    /// Only this department.
    department: Option<Department>,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Payroll {
    /// The department.
    id: Department,
    headcount: u32,
    /// The sum of its yearly salaries.
    annual_payroll_cents: i64,
    mean_salary_cents: i64,
}

/// Gives each department's headcount, yearly payroll and mean salary, costliest first.
#[capability(
    name = "payroll.by_department",
    risk = "read",
    scopes = ["payroll"],
    keywords = [
        "salaries", "pay", "compensation", "wages", "staff cost", "spend", "average", "team",
        "earn", "people cost", "wage bill", "labour cost"
    ],
    example = r#"{"department": "engineering"}"#
)]
pub(crate) fn by_department(args: SumPayroll) -> Result<Page<Payroll>> {
    sql::page(
        "SELECT e.department AS id, count(*) AS headcount,
                sum(s.annual_cents) AS annual_payroll_cents,
                sum(s.annual_cents) / count(*) AS mean_salary_cents
         FROM employees e JOIN salaries s ON s.employee_id = e.id
         WHERE ?1 IS NULL OR e.department = ?1
         GROUP BY e.department
         ORDER BY annual_payroll_cents DESC, e.department",
        [args.department],
        &args.paging,
    )
}
