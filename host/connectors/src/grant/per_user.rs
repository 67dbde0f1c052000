//! Checks a grant (the access that an operator allows a connector) that has `per_user`, under which each
//! call is made with its user's own account.

use purser_egress::OriginGrant;

use super::Grant;

impl Grant {
    /// Returns the reason, if there is one, why this grant could not keep its users apart.
    pub fn per_user_violation(&self) -> Option<String> {
        let mut credentials = self.origins.values().flat_map(OriginGrant::credentials);
        let cause = if !self.per_user {
            return None;
        } else if self.storage {
            "a database, which all users would share"
        } else if self.local_command().is_some() {
            "a local server, which all users would share"
        } else if !credentials.any(|credential| credential.code_flow().is_some()) {
            "no credential that a person gets by signing in"
        } else {
            return None;
        };
        Some(format!(
            "its grant has per_user = true, and {cause}; take per_user out of purser.toml"
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn violation(grant: Value) -> Option<String> {
        serde_json::from_value::<Grant>(grant).unwrap().per_user_violation()
    }

    #[test]
    fn per_user_is_refused_where_users_would_share_a_secret_or_a_database() {
        assert_eq!(violation(json!({"storage": true})), None);
        assert!(
            violation(json!({"per_user": true, "storage": true})).unwrap().contains("database")
        );
        assert!(violation(json!({"per_user": true})).unwrap().contains("no credential"));
    }
}
