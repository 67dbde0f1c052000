//! The flags by which `purser approvals` searches, filters and sorts the requests that wait, as the console's inbox does.

use clap::Args;
use purser_core::filter::Magnitude;
use purser_core::manifest::Risk;
use purser_ports::RequestSort;

#[derive(Args)]
pub(super) struct RequestFilters {
    /// Only requests with all these words in their user, capability, target, amount or reason
    #[arg(long, value_name = "WORDS")]
    search: Option<String>,
    /// Only this user's requests
    #[arg(long)]
    user: Option<String>,
    /// Only requests to this connector
    #[arg(long, value_name = "NAME")]
    connector: Option<String>,
    /// Only capabilities that match this name, word or glob
    #[arg(long, value_name = "GLOB")]
    capability: Option<String>,
    /// Only requests with this risk
    #[arg(long)]
    risk: Option<Risk>,
    /// Only requests on the target with this id
    #[arg(long, value_name = "ID")]
    target: Option<String>,
    /// Only amounts of at least this, such as 250 or 99.50
    #[arg(long, value_name = "AMOUNT")]
    min_amount: Option<Magnitude>,
    /// Only amounts of at most this
    #[arg(long, value_name = "AMOUNT")]
    max_amount: Option<Magnitude>,
    /// Only amounts in this currency
    #[arg(long, value_name = "CODE")]
    currency: Option<String>,
    /// The order: oldest, newest, expiry (soonest first) or amount (largest first)
    #[arg(long, value_name = "ORDER", default_value = "oldest")]
    sort: RequestSort,
}

impl From<RequestFilters> for purser_api::approvals::RequestFilters {
    fn from(filters: RequestFilters) -> Self {
        Self {
            search: filters.search,
            user: filters.user,
            connector: filters.connector,
            capability: filters.capability,
            risk: filters.risk,
            target: filters.target,
            min_amount: filters.min_amount.map(|amount| amount.to_string()),
            max_amount: filters.max_amount.map(|amount| amount.to_string()),
            currency: filters.currency,
            sort: Some(filters.sort),
        }
    }
}
