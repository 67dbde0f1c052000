//! Lists the contacts at an account, one account at a time and never in bulk.

use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::accounts;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Contact {
    id: String,
    account_id: String,
    name: String,
    title: String,
    email: String,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListContacts {
    /// Such as acc_001.
    account_id: String,
    #[serde(flatten)]
    paging: Paging,
}

/// Lists the contacts at a customer account, with their titles and email addresses.
#[capability(
    name = "contacts.list",
    risk = "read",
    keywords = [
        "person", "people", "stakeholder", "champion", "decision maker", "call", "talk", "speak",
        "reach", "get in touch", "point of contact", "client", "someone", "who we know", "buyer",
        "phone"
    ],
    ids(account_id = "account"),
    example = r#"{"account_id": "acc_001"}"#
)]
pub(crate) fn list(args: ListContacts) -> Result<Page<Contact>> {
    accounts::find(&args.account_id)?;
    sql::page(
        "SELECT * FROM contacts WHERE account_id = ?1 ORDER BY id",
        [&args.account_id],
        &args.paging,
    )
}
