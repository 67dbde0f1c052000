//! Computes a subscription's monthly recurring revenue (MRR) from its items and discounts.

use jiff::Timestamp;
use purser_sdk::Result;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::api::{self, Expandable};
use crate::money;

/// One item of a subscription.
#[derive(Deserialize)]
pub(crate) struct Item {
    id: String,
    plan: Plan,
    quantity: Option<i64>,
    pub(crate) current_period_end: Option<i64>,
    #[serde(default)]
    discounts: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct Plan {
    id: String,
    nickname: Option<String>,
    product: Option<Expandable>,
    /// Absent if the price has tiers.
    amount: Option<i64>,
    currency: String,
    interval: String,
    interval_count: i64,
    usage_type: Option<String>,
    #[serde(default)]
    transform_usage: Value,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Discount {
    end: Option<i64>,
    source: DiscountSource,
}

#[derive(Clone, Deserialize)]
struct DiscountSource {
    coupon: Option<Coupon>,
}

#[derive(Clone, Deserialize)]
struct Coupon {
    duration: String,
    percent_off: Option<f64>,
    amount_off: Option<i64>,
    currency: Option<String>,
    applies_to: Option<AppliesTo>,
}

#[derive(Clone, Deserialize)]
struct AppliesTo {
    products: Vec<String>,
}

/// A subscription item's plan, and its cost in each of its billing periods.
struct Line<'a> {
    plan: &'a Plan,
    amount: i64,
}

impl Item {
    /// The price's name, or else its id.
    pub(crate) fn name(&self) -> &str {
        self.plan.nickname.as_deref().unwrap_or(&self.plan.id)
    }

    pub(crate) fn currency(&self) -> &str {
        &self.plan.currency
    }

    /// Returns `None` if the cost depends on usage or tiers, or the price is in another currency.
    fn line(&self, currency: &str) -> Option<Line<'_>> {
        let plan = &self.plan;
        let is_flat =
            plan.usage_type.as_deref() != Some("metered") && plan.transform_usage.is_null();
        let unit_amount = plan.amount.filter(|_| is_flat && plan.currency == currency)?;
        Some(Line { plan, amount: unit_amount.checked_mul(self.quantity?)? })
    }
}

impl Line<'_> {
    fn monthly(&self) -> Option<i64> {
        let intervals_per_year = match self.plan.interval.as_str() {
            "day" => 365,
            "week" => 52,
            "month" => 12,
            "year" => 1,
            _ => return None,
        };
        self.amount.checked_mul(intervals_per_year)?.checked_div(12 * self.plan.interval_count)
    }

    fn period(&self) -> (&str, i64) {
        (self.plan.interval.as_str(), self.plan.interval_count)
    }
}

impl Coupon {
    fn covers(&self, plan: &Plan) -> bool {
        let product = plan.product.as_ref().map(Expandable::as_id);
        self.applies_to.as_ref().is_none_or(|applies_to| {
            applies_to.products.is_empty()
                || applies_to.products.iter().any(|covered| Some(covered.as_str()) == product)
        })
    }
}

impl Discount {
    /// Reduces the lines that the discount covers. Returns `None` if its effect cannot be computed.
    fn apply(&self, lines: &mut [Line<'_>], currency: &str) -> Option<()> {
        let coupon = self.source.coupon.as_ref()?;
        let has_ended = self.end.is_some_and(|end| end <= Timestamp::now().as_second());
        if coupon.duration == "once" || has_ended {
            return Some(());
        }
        let covered = Vec::from_iter(lines.iter_mut().filter(|line| coupon.covers(line.plan)));
        if let Some(percent) = coupon.percent_off {
            for line in covered {
                line.amount -= (line.amount as f64 * percent / 100.0).round() as i64;
            }
            return Some(());
        }
        // A fixed amount comes off each invoice, so it has a monthly value only if the lines are
        // invoiced together. It is spread over them in proportion to their amounts.
        let is_one_invoice = covered.windows(2).all(|pair| pair[0].period() == pair[1].period());
        if !is_one_invoice || coupon.currency.as_deref() != Some(currency) {
            return None;
        }
        let mut subtotal: i64 = covered.iter().map(|line| line.amount).sum();
        let mut amount_off = coupon.amount_off?.min(subtotal);
        for line in covered {
            let share = money::prorate(amount_off, line.amount, subtotal);
            subtotal -= line.amount;
            amount_off -= share;
            line.amount -= share;
        }
        Some(())
    }
}

/// The monthly price of the items before discounts, if it is fixed and in `currency`.
pub(crate) fn list_price(items: &[Item], currency: &str) -> Option<i64> {
    items.iter().map(|item| item.line(currency)?.monthly()).sum()
}

/// The monthly price after each item's own discounts and then the subscription's `discounts`, which
/// is the order in which Stripe applies them.
pub(crate) fn discounted_price(
    items: &[Item],
    currency: &str,
    discounts: &[Discount],
) -> Result<Option<i64>> {
    let mut lines = Vec::new();
    for item in items {
        let Some(mut line) = item.line(currency) else {
            return Ok(None);
        };
        if !item.discounts.is_empty() {
            let own = read_discounts("/v1/subscription_items", &item.id)?;
            if apply_all(&own, std::slice::from_mut(&mut line), currency).is_none() {
                return Ok(None);
            }
        }
        lines.push(line);
    }
    if apply_all(discounts, &mut lines, currency).is_none() {
        return Ok(None);
    }
    Ok(lines.iter().map(Line::monthly).sum())
}

fn apply_all(discounts: &[Discount], lines: &mut [Line<'_>], currency: &str) -> Option<()> {
    discounts.iter().try_for_each(|discount| discount.apply(lines, currency))
}

/// Reads the discounts of a subscription or an item, with their coupons. The list of subscriptions
/// cannot include them, because Stripe expands at most four levels.
pub(crate) fn read_discounts(collection: &str, id: &str) -> Result<Vec<Discount>> {
    #[derive(Deserialize)]
    struct Discounted {
        discounts: Vec<Discount>,
    }
    let request =
        api::get(collection).segment(id).query("expand[]", "discounts.source.coupon.applies_to");
    Ok(api::read::<Discounted>(request)?.discounts)
}

/// The discount of one customer, which is read at most once for all their subscriptions.
#[derive(Default)]
pub(crate) struct CustomerDiscount {
    cached: Option<Vec<Discount>>,
}

impl CustomerDiscount {
    /// Returns an empty list if the customer has no discount.
    pub(crate) fn get(&mut self, customer_id: &str) -> Result<Vec<Discount>> {
        #[derive(Deserialize)]
        struct Discounted {
            discount: Option<Discount>,
        }
        if let Some(discounts) = &self.cached {
            return Ok(discounts.clone());
        }
        let request = api::get("/v1/customers").segment(customer_id);
        let customer: Value = api::read(request.clone())?;
        let mut discounts = Vec::new();
        if !customer["discount"].is_null() {
            let request = request.query("expand[]", "discount.source.coupon.applies_to");
            discounts.extend(api::read::<Discounted>(request)?.discount);
        }
        self.cached = Some(discounts.clone());
        Ok(discounts)
    }
}
