//! The token prices of LLMs, and each provider's default cheap model and most capable model.

use std::collections::BTreeMap;

use purser_files::parse_toml;
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::{Provider, Usage};
use crate::{BadAmount, SetupError, Usd};

/// The text of the built-in prices.toml, which operators can use as a template.
pub const BUILT_IN: &str = include_str!("../prices.toml");

/// A model's prices for a million tokens. [`Usd`] counts nanodollars.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Price {
    pub input: Usd,
    pub output: Usd,
    pub cache_write: Usd,
    pub cache_read: Usd,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub long_prompt: Option<LongPrompt>,
}

/// The prices that apply to a whole call if its prompt has more than `above` tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LongPrompt {
    pub above: u64,
    pub input: Usd,
    pub output: Usd,
    pub cache_write: Usd,
    pub cache_read: Usd,
}

impl Price {
    /// Returns the prices that apply to a call whose prompt has this many tokens.
    fn for_prompt(&self, tokens: u64) -> Self {
        match self.long_prompt {
            Some(LongPrompt { above, input, output, cache_write, cache_read })
                if tokens > above =>
            {
                Self { input, output, cache_write, cache_read, long_prompt: None }
            }
            _ => *self,
        }
    }

    pub fn cost(&self, usage: Usage) -> Usd {
        let price = self.for_prompt(usage.prompt());
        price.input.for_tokens(usage.input)
            + price.output.for_tokens(usage.output)
            + price.cache_write.for_tokens(usage.cache_write)
            + price.cache_read.for_tokens(usage.cache_read)
    }

    /// Returns the most that a call can cost, with every prompt token at the highest rate.
    pub fn worst_case(&self, prompt: u64, output: u64) -> Usd {
        let cost = |price: Self| {
            price.input.max(price.cache_write).max(price.cache_read).for_tokens(prompt)
                + price.output.for_tokens(output)
        };
        // `prompt` is an upper bound, so the call may still get the prices of a short prompt.
        cost(*self).max(cost(self.for_prompt(prompt)))
    }

    /// Returns true if caching a prompt prefix saves money when the prefix is used `uses` times. The
    /// break-even is (write − read) / (input − read) uses.
    pub fn is_worth_caching(&self, uses: u64) -> bool {
        let saved = self.input.0.saturating_sub(self.cache_read.0);
        saved > 0
            && uses.saturating_mul(saved) > self.cache_write.0.saturating_sub(self.cache_read.0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    pub name: String,
    pub provider: Provider,
    pub price: Price,
}

/// A provider's default models: a cheap one, and the most capable (`frontier`).
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub cheap: String,
    pub frontier: String,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    /// The date on which these prices were current.
    #[serde(deserialize_with = "date")]
    pub dated: String,
    #[serde(default)]
    pub routes: BTreeMap<Provider, Route>,
    #[serde(default)]
    models: BTreeMap<String, Entry>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    provider: Provider,
    input: Dollars,
    output: Dollars,
    cache_write: Option<Dollars>,
    cache_read: Option<Dollars>,
    long_prompt: Option<LongPromptEntry>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct LongPromptEntry {
    above: u64,
    input: Dollars,
    output: Dollars,
    cache_write: Option<Dollars>,
    cache_read: Option<Dollars>,
}

impl From<LongPromptEntry> for LongPrompt {
    fn from(entry: LongPromptEntry) -> Self {
        Self {
            above: entry.above,
            input: entry.input.0,
            output: entry.output.0,
            cache_write: entry.cache_write.unwrap_or(entry.input).0,
            cache_read: entry.cache_read.unwrap_or(entry.input).0,
        }
    }
}

/// Reads a TOML date, with or without quotes.
fn date<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a date")]
    enum Date {
        Quoted(String),
        Bare(toml_edit::Datetime),
    }
    Ok(match Date::deserialize(deserializer)? {
        Date::Quoted(text) => text,
        Date::Bare(date) => date.to_string(),
    })
}

/// A dollar amount from TOML. It is converted through decimal text, so 0.1 becomes exactly $0.10.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Dollars(Usd);

impl TryFrom<f64> for Dollars {
    type Error = BadAmount;

    fn try_from(number: f64) -> Result<Self, BadAmount> {
        number.to_string().parse().map(Self)
    }
}

impl Prices {
    /// Returns the built-in table, overridden by the text of the operator's prices.toml.
    pub fn load(overrides_toml: Option<&str>) -> Result<Self, SetupError> {
        let parse = |text: &str| {
            parse_toml::<Self>(text).map(|(prices, _)| prices).map_err(SetupError::BadPrices)
        };
        let mut prices = parse(BUILT_IN)?;
        if let Some(Self { dated, routes, models }) = overrides_toml.map(parse).transpose()? {
            prices.dated = dated;
            prices.routes.extend(routes);
            prices.models.extend(models);
        }
        Ok(prices)
    }

    /// Returns the named model, or `NoPrice` if it has no price. No model is assumed to be free.
    pub fn model(&self, name: &str) -> Result<Model, SetupError> {
        let entry = self.models.get(name).ok_or_else(|| SetupError::NoPrice(name.to_owned()))?;
        let Entry { provider, input, output, cache_write, cache_read, long_prompt } = *entry;
        let [cache_write, cache_read] =
            [cache_write, cache_read].map(|price| price.unwrap_or(input).0);
        let long_prompt = long_prompt.map(LongPrompt::from);
        let price =
            Price { input: input.0, output: output.0, cache_write, cache_read, long_prompt };
        Ok(Model { name: name.to_owned(), provider, price })
    }

    pub fn models(&self) -> impl Iterator<Item = Model> {
        self.models.keys().filter_map(|name| self.model(name).ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_cached_only_past_the_break_even() {
        let worth = |write, read| {
            let price = Price {
                input: Usd(100),
                output: Usd(0),
                cache_write: Usd(write),
                cache_read: Usd(read),
                long_prompt: None,
            };
            [1, 2, 3].map(|uses| price.is_worth_caching(uses))
        };
        assert_eq!(worth(125, 10), [false, true, true]);
        // The break-even is exactly two uses, so caching pays only from the third.
        assert_eq!(worth(190, 10), [false, false, true]);
        assert_eq!(worth(100, 100), [false; 3]);
    }

    #[test]
    fn the_worst_case_of_a_long_prompt_uses_the_higher_prices() {
        let price = Prices::load(None).unwrap().model("claude-haiku-5-5").unwrap().price;
        assert_eq!(price.worst_case(100_000, 10), Usd(100_000 * 125 + 10 * 500));
        assert_eq!(price.worst_case(100_001, 10), Usd(100_001 * 625 + 10 * 2_500));
    }

    #[test]
    fn default_models_have_prices_and_parse_errors_include_the_line_number() {
        let prices = Prices::load(None).unwrap();
        for (provider, route) in &prices.routes {
            assert_eq!(
                [&route.cheap, &route.frontier].map(|name| prices.model(name).unwrap().provider),
                [*provider; 2]
            );
        }
        assert_eq!(prices.model("gpt-6-luna").unwrap().price.cache_read, Usd(10_000_000));
        assert_eq!(Prices::load(Some("dated = 2026-12-26")).unwrap().dated, "2026-12-26");
        let dotted =
            Prices::load(Some("dated = \"today\"\nmodels.gpt-4.1 = { input = 1 }")).unwrap_err();
        assert!(dotted.to_string().contains("a name that has a dot"), "{dotted}");
        let wrong =
            "dated = \"today\"\n[models]\nm = { provider = \"openai\", input = -1, output = 1 }";
        assert!(Prices::load(Some(wrong)).unwrap_err().to_string().starts_with("3: "));
    }
}
