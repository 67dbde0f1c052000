//! Adds the look-ups that a match needs, from the entities that manifests declare.
//!
//! A capability that takes the id of an entity needs one that gives such ids, which may need another.

use std::collections::HashMap;
use std::sync::Arc;

use purser_core::catalog::{Capability, connector_of};

/// This many of the best matches lead, as does the best of each clause. A leader is never pushed out,
/// and has its needs met.
const LEADERS: usize = 3;
const MAX_CHAIN: usize = 3;

/// For each entity, the capabilities that give its ids.
pub(crate) struct Givers(HashMap<String, Vec<usize>>);

/// A catalogue, as one query of one caller sees it.
pub(crate) struct View<'a> {
    pub(crate) capabilities: &'a [Arc<Capability>],
    pub(crate) scores: &'a [f32],
    pub(crate) is_allowed: &'a [bool],
}

impl Givers {
    pub(crate) fn of(capabilities: &[Arc<Capability>]) -> Self {
        let mut givers = HashMap::<_, Vec<_>>::new();
        for (number, capability) in capabilities.iter().enumerate() {
            let needs_it = |entity: &&str| {
                let mut ids = capability.declared.ids.iter();
                ids.any(|(argument, of)| of == entity && capability.requires(argument))
            };
            if let Some(entity) = capability.gives().filter(|entity| !needs_it(entity)) {
                givers.entry(entity.to_owned()).or_default().push(number);
            }
        }
        Self(givers)
    }

    /// The matches and the leaders' look-ups, which take the last places and at most half of all.
    pub(crate) fn complete(
        &self,
        view: &View,
        mut ranked: Vec<usize>,
        of_clauses: &[Vec<usize>],
        limit: usize,
    ) -> Vec<usize> {
        // Where a clause's best is a look-up for its second best, that one brings both.
        let feeds = |giver: usize, taker: usize| {
            let mut ids = view.capabilities[taker].declared.ids.values();
            ids.any(|entity| view.capabilities[giver].gives() == Some(entity))
        };
        let of_clauses = of_clauses.iter().filter_map(|best| match best[..] {
            [first, second] if feeds(first, second) && ranked.contains(&second) => Some(second),
            _ => best.first().copied(),
        });
        let of_clauses: Vec<_> = of_clauses.collect();
        let leads =
            |(place, number): &(usize, usize)| *place < LEADERS || of_clauses.contains(number);
        let leaders = ranked.iter().copied().enumerate().filter(leads);
        let leaders: Vec<_> = leaders.map(|(_, number)| number).collect();
        let mut needed = Vec::new();
        for &leader in &leaders {
            self.follow(view, leader, MAX_CHAIN, &mut needed);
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

    fn follow(&self, view: &View, taker: usize, depth: usize, needed: &mut Vec<usize>) {
        let connector = |number: usize| connector_of(&view.capabilities[number].name);
        for entity in view.capabilities[taker].declared.ids.values().filter(|_| depth > 0) {
            let givers = self.0.get(entity).into_iter().flatten().copied();
            // Two systems may use one word for different things, so the taker's own comes first.
            let merit =
                |&number: &usize| (connector(number) == connector(taker), view.scores[number]);
            let best = givers
                .filter(|&number| number != taker && view.is_allowed[number])
                .max_by(|a, b| merit(a).partial_cmp(&merit(b)).unwrap_or(b.cmp(a)).then(b.cmp(a)));
            if let Some(giver) = best.filter(|giver| !needed.contains(giver)) {
                needed.push(giver);
                self.follow(view, giver, depth - 1, needed);
            }
        }
    }
}
