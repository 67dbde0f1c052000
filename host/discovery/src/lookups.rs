//! Adds look-ups to search results: the capabilities (operations) that supply ids for the best
//! matches.
//!
//! Manifests declare which arguments are ids of which entity. A capability that takes such an id
//! needs one that returns it, which may in turn need another.

use std::collections::HashMap;
use std::sync::Arc;

use purser_core::catalog::{Capability, connector_of};

/// This many of the best matches are *leaders*, as is the best match of each clause of the query. A
/// leader always stays in the results, and its look-ups are added.
const LEADERS: usize = 3;
/// The longest chain of look-ups that is followed.
const MAX_CHAIN: usize = 3;

/// For each entity, the indexes of the capabilities that return its ids.
pub(crate) struct IdProviders(HashMap<String, Vec<usize>>);

/// A catalogue with one query's scores and one caller's permissions, all by capability index.
pub(crate) struct ScoredCatalog<'a> {
    pub(crate) capabilities: &'a [Arc<Capability>],
    pub(crate) scores: &'a [f32],
    pub(crate) is_allowed: &'a [bool],
}

impl IdProviders {
    pub(crate) fn new(capabilities: &[Arc<Capability>]) -> Self {
        let mut providers = HashMap::<_, Vec<_>>::new();
        for (number, capability) in capabilities.iter().enumerate() {
            let requires_id = |entity: &&str| {
                let mut ids = capability.declared.ids.iter();
                ids.any(|(argument, of)| of == entity && capability.requires(argument))
            };
            if let Some(entity) = capability.provided_entity().filter(|entity| !requires_id(entity))
            {
                providers.entry(entity.to_owned()).or_default().push(number);
            }
        }
        Self(providers)
    }

    /// Returns the matches with the leaders' look-ups added. The look-ups come last, and take at
    /// most half of `limit`.
    pub(crate) fn add_lookups(
        &self,
        view: &ScoredCatalog,
        mut ranked: Vec<usize>,
        best_by_clause: &[Vec<usize>],
        limit: usize,
    ) -> Vec<usize> {
        // If a clause's best match is a look-up for its second best, the second leads: both stay.
        let supplies = |provider: usize, consumer: usize| {
            let mut ids = view.capabilities[consumer].declared.ids.values();
            ids.any(|entity| view.capabilities[provider].provided_entity() == Some(entity))
        };
        let best_by_clause = best_by_clause.iter().filter_map(|best| match best[..] {
            [first, second] if supplies(first, second) && ranked.contains(&second) => Some(second),
            _ => best.first().copied(),
        });
        let best_by_clause: Vec<_> = best_by_clause.collect();
        let leads =
            |(rank, number): &(usize, usize)| *rank < LEADERS || best_by_clause.contains(number);
        let leaders = ranked.iter().copied().enumerate().filter(leads);
        let leaders: Vec<_> = leaders.map(|(_, number)| number).collect();
        let mut needed = Vec::new();
        for &leader in &leaders {
            self.collect_lookups(view, leader, MAX_CHAIN, &mut needed);
        }
        needed.retain(|number| !leaders.contains(number));
        needed.truncate((limit - leaders.len()).min(limit / 2));
        let mut room = limit - leaders.len() - needed.len();
        ranked.retain(|number| {
            leaders.contains(number)
                || needed.contains(number)
                || room.checked_sub(1).inspect(|left| room = *left).is_some()
        });
        needed.retain(|number| !ranked.contains(number));
        ranked.extend(needed);
        ranked
    }

    /// Adds to `needed` the best look-up for each id that `consumer` takes, recursively.
    fn collect_lookups(
        &self,
        view: &ScoredCatalog,
        consumer: usize,
        depth: usize,
        needed: &mut Vec<usize>,
    ) {
        let connector = |number: usize| connector_of(&view.capabilities[number].name);
        for entity in view.capabilities[consumer].declared.ids.values().filter(|_| depth > 0) {
            let providers = self.0.get(entity).into_iter().flatten().copied();
            // Two systems may use one word for different entities, so the consumer's own connector
            // is preferred.
            let preference =
                |&number: &usize| (connector(number) == connector(consumer), view.scores[number]);
            let best = providers
                .filter(|&number| number != consumer && view.is_allowed[number])
                .max_by(|a, b| {
                    preference(a).partial_cmp(&preference(b)).unwrap_or(b.cmp(a)).then(b.cmp(a))
                });
            if let Some(provider) = best.filter(|provider| !needed.contains(provider)) {
                needed.push(provider);
                self.collect_lookups(view, provider, depth - 1, needed);
            }
        }
    }
}
