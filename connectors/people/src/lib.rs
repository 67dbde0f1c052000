//! The demo company's HR system. `payroll` is the example of a read with a scope of its own.

mod employees;
mod payroll;

purser_sdk::connector!(
    employees::search,
    payroll::by_department;
    migrations = [include_str!("schema.sql")]
);
