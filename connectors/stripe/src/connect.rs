//! Decides who pays for a refund when a Stripe Connect platform has passed the payment to a seller.
//!
//! By default Stripe takes the whole refund from the platform and lets the seller keep the money.
//! This connector has each party give back its own share, and refuses the refund if it cannot.

use purser_sdk::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::{self, Expandable};
use crate::charge::Charge;
use crate::money;

/// Stripe rounds each proportional reversal, so their sum may be this many minor units too high.
const ROUNDING_ALLOWANCE: i64 = 10;

/// How to send a refund. It is chosen once, before approval, so that every attempt sends what
/// the approver saw, with the same parameters under the same idempotency key.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum RefundRoute {
    /// The id of a charge that is refunded from this account's balance alone.
    FromOwnBalance(String),
    ReverseTransfer {
        charge: String,
        refund_application_fee: bool,
    },
}

impl RefundRoute {
    pub(crate) fn charge(&self) -> &str {
        let (Self::FromOwnBalance(charge) | Self::ReverseTransfer { charge, .. }) = self;
        charge
    }
}

/// Where the money for a refund comes from.
pub(crate) struct Funding {
    pub(crate) route: RefundRoute,
    /// Tells the approver where the money comes from, such as "Your Stripe balance".
    pub(crate) explanation: String,
    /// An error if the refund would take the money from the wrong party.
    pub(crate) eligibility: Result<()>,
}

impl Funding {
    fn from_own_balance(charge: &Charge, explanation: impl Into<String>) -> Self {
        let route = RefundRoute::FromOwnBalance(charge.id.clone());
        Self { route, explanation: explanation.into(), eligibility: Ok(()) }
    }

    fn refused(charge: &Charge, code: &str, message: String) -> Self {
        let eligibility = Err(Error::rejected(code, message.as_str()));
        Self { eligibility, ..Self::from_own_balance(charge, message) }
    }
}

/// Works out who would pay for a refund of `amount`. Makes no API request unless Connect is involved.
pub(crate) fn funding(charge: &Charge, amount: i64) -> Result<Funding> {
    if let Some(transfer) = &charge.source_transfer {
        let message = format!(
            "Payment {} is transfer {} from a platform, so a refund would go to the platform and \
             not to the customer. The platform must refund its own charge.",
            charge.id,
            transfer.as_id()
        );
        Ok(Funding::refused(charge, "not_a_customer_payment", message))
    } else if let Some(transfer_data) = &charge.transfer_data {
        destination_charge(charge, transfer_data.destination.as_id())
    } else if let Some(group) = &charge.transfer_group {
        separate_transfers(charge, group, amount)
    } else if charge.application_fee_amount.is_some_and(|fee| fee > 0) {
        Ok(Funding::from_own_balance(
            charge,
            "Your Stripe balance. The platform keeps its application fee",
        ))
    } else {
        Ok(Funding::from_own_balance(charge, "Your Stripe balance"))
    }
}

/// Stripe transfers a destination charge to one seller, and can reverse that as part of the refund.
fn destination_charge(charge: &Charge, seller: &str) -> Result<Funding> {
    // One request gives the refunded and the reversed amounts as they stood at the same moment.
    let request = api::get("/v1/charges").segment(&charge.id);
    let expanded: Value =
        api::read(request.query("expand[]", "transfer").query("expand[]", "application_fee"))?;
    // The transfer is null until Stripe has made it. The refund still asks for a reversal then,
    // because the transfer may follow at any moment.
    let transfer = &expanded["transfer"];
    if transfer["reversed"] == true {
        let explanation = format!(
            "Your Stripe balance. The transfer to connected account {seller} has already been \
             reversed in full"
        );
        return Ok(Funding::from_own_balance(charge, explanation));
    }

    let transferred = transfer["amount"].as_i64().unwrap_or(0);
    let reversed = transfer["amount_reversed"].as_i64().unwrap_or(0);
    let refunded = expanded["amount_refunded"].as_i64().unwrap_or(charge.amount_refunded);
    let reversed_by_refunds = money::prorate(transferred, refunded, charge.captured_amount());
    if reversed - reversed_by_refunds > ROUNDING_ALLOWANCE {
        let message = format!(
            "More of payment {} has been taken back from connected account {seller} than has been \
             refunded, so another reversal could charge that account twice. Make this refund in \
             the Stripe Dashboard.",
            charge.id
        );
        return Ok(Funding::refused(charge, "transfer_partly_reversed", message));
    }

    // The seller received the payment less the fee. If the platform kept the fee, the seller would
    // give back more than it received.
    let refund_application_fee = charge.application_fee_amount.is_some_and(|fee| fee > 0)
        && expanded["application_fee"]["refunded"] != true;
    let platform_share = if refund_application_fee {
        "You give back the same share of your application fee"
    } else {
        "Your Stripe balance covers any part that was not transferred"
    };
    Ok(Funding {
        route: RefundRoute::ReverseTransfer { charge: charge.id.clone(), refund_application_fee },
        explanation: format!(
            "Connected account {seller}, whose transfer is reversed in proportion to the refund. \
             {platform_share}"
        ),
        eligibility: Ok(()),
    })
}

/// A refund cannot reverse transfers that were made separately from the charge, so it may use only
/// the part of the payment that the platform still holds.
fn separate_transfers(charge: &Charge, group: &str, amount: i64) -> Result<Funding> {
    #[derive(Deserialize)]
    struct Transfer {
        id: String,
        amount: i64,
        amount_reversed: i64,
        currency: String,
        source_transaction: Option<Expandable>,
    }
    let mut transfers: Vec<Transfer> =
        api::all(api::get("/v1/transfers").query("transfer_group", group))?;
    transfers.retain(|transfer| {
        let source = transfer.source_transaction.as_ref();
        transfer.amount > transfer.amount_reversed
            && source.is_none_or(|source| source.as_id() == charge.id)
    });
    if transfers.is_empty() {
        return Ok(Funding::from_own_balance(charge, "Your Stripe balance"));
    }

    let currency = charge.currency();
    let outstanding: i64 =
        transfers.iter().map(|transfer| transfer.amount - transfer.amount_reversed).sum();
    let is_same_currency =
        transfers.iter().all(|transfer| transfer.currency.eq_ignore_ascii_case(&currency));
    if is_same_currency && amount <= charge.max_refundable() - outstanding {
        let explanation = format!(
            "Your Stripe balance alone. Connected accounts keep the {} that was transferred to them",
            money::format(outstanding, &currency)
        );
        return Ok(Funding::from_own_balance(charge, explanation));
    }
    let ids = Vec::from_iter(transfers.iter().map(|transfer| transfer.id.as_str())).join(", ");
    let message = format!(
        "Connected accounts hold money from payment {} through separate transfers ({ids:.200}). \
         They would keep it, and your Stripe balance would pay this refund. Reverse the transfers \
         in the Stripe Dashboard first.",
        charge.id
    );
    Ok(Funding::refused(charge, "transfer_not_reversed", message))
}
