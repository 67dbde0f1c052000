//! Checks that a grant (what an operator allows one connector in one tenant) says without ambiguity which
//! fixed headers and credentials each of its origins gets.

use std::collections::BTreeSet;

use purser_core::manifest::{Credential, Slot};
use purser_egress::FixedValue;

use super::{AccessError, Grant};

impl Grant {
    /// Fails if a secret header has no one origin to go to, or if two values compete for one part of a request.
    pub fn check_headers(&self) -> Result<(), AccessError> {
        for (name, value) in self.headers.by_name() {
            let name = name.clone();
            match value {
                FixedValue::Secret { origin: None, .. } if self.origins.len() > 1 => {
                    return Err(AccessError::UnboundHeader(name));
                }
                FixedValue::Secret { origin: Some(origin), .. }
                    if !self.origins.contains_key(origin) =>
                {
                    return Err(AccessError::HeaderElsewhere { name, origin: origin.clone() });
                }
                _ => {}
            }
        }
        for (origin, granted) in &self.origins {
            let fixed = self.headers.sent_to(origin, self.origins.len());
            let mut taken = BTreeSet::from_iter(fixed.iter().map(|(name, _)| Slot::header(name)));
            for slot in granted.credentials().map(Credential::slot) {
                if let Some(slot) = taken.replace(slot) {
                    return Err(AccessError::SlotTaken { slot, origin: origin.clone() });
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use purser_core::Digest;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn grant(written: Value) -> Grant {
        from_value(written).unwrap()
    }

    #[test]
    fn a_secret_header_needs_one_origin_and_a_place_of_its_own() {
        let bearer = json!({"kind": "bearer", "secret": "token"});
        let origins = json!({"https://a.example": {"credential": bearer}, "https://b.example": {}});
        let check = |name: &str, origin: Option<&str>| {
            let headers = json!({name: {"secret": "key", "origin": origin}});
            grant(json!({"origins": origins, "headers": headers})).check_headers()
        };
        assert!(matches!(check("X-Key", None), Err(AccessError::UnboundHeader(_))));
        let elsewhere = check("X-Key", Some("https://c.example"));
        assert!(matches!(elsewhere, Err(AccessError::HeaderElsewhere { .. })));
        let taken = check("Authorization", Some("https://a.example"));
        assert!(matches!(taken, Err(AccessError::SlotTaken { .. })));
        check("Authorization", Some("https://b.example")).unwrap();
    }

    #[test]
    fn headers_and_extra_credentials_change_the_settings_digest_only_if_there_are_any() {
        let bearer = json!({"kind": "bearer", "secret": "token"});
        let digest = |extra: Value, headers: Value| {
            let granted = json!({"credential": bearer, "extra_credentials": extra});
            let origins = json!({"https://a.example": granted});
            grant(json!({"origins": origins, "headers": headers, "call_time": "5m"}))
                .settings_digest()
        };
        let released = Digest::of_json(json!([{}, {}, [["https://a.example", bearer]]]));
        assert_eq!(digest(json!([]), json!({})), released);
        let key = json!({"kind": "query", "parameter": "key", "secret": "key"});
        let digests = BTreeSet::from([
            released,
            digest(json!([key]), json!({})),
            digest(json!([]), json!({"X-Version": "1"})),
            digest(json!([]), json!({"X-Version": "2"})),
        ]);
        assert_eq!(digests.len(), 4);
    }
}
