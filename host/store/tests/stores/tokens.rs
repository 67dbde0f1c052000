//! Someone who can write the database, and lacks its key, can neither add a token nor change one.

use purser_core::token::{Audience, Token};
use purser_core::{Digest, Timestamp, TokenId};
use purser_ports::{Store, TokenChange};

use crate::database::TestDatabase;

fn token(n: u8) -> Token {
    let principal = "t/u".parse().unwrap();
    Token {
        scopes: Some(Default::default()),
        expires_at: Some(Timestamp::from_millis(9)),
        revoked_at: Some(Timestamp::from_millis(5)),
        ..Token::new(TokenId::new([n; 10]), principal, Audience::Mcp, Timestamp::from_millis(0))
    }
}

async fn add(store: &dyn Store, n: u8) {
    store.add_token(Digest([n; 32]), token(n)).await.unwrap();
}

fn edit_token(database: &TestDatabase, n: u8, assignment: &str) {
    database.edit(&format!("UPDATE tokens SET {assignment} WHERE id = '{}'", token(n).id));
}

pub(crate) async fn an_edited_token_is_refused_and_reported_and_is_not_sealed_again(
    database: TestDatabase,
) {
    let store = database.open().await;
    let edits = [
        r#""user" = 'admin'"#,
        "tenant = 'other'",
        "audience = 'operator'",
        "scopes = NULL",
        "parent = id",
        "allowances = '[]'",
        "groups = '[]'",
        "client = 'null'",
        "issued_at = 1",
        "expires_at = NULL",
        "revoked_at = NULL",
        "replaced = true",
    ];
    add(&*store, 0).await;
    for (n, edit) in (1..).zip(edits) {
        add(&*store, n).await;
        edit_token(&database, n, edit);
        let id = token(n).id;
        store.change_token(&id, TokenChange::Replace(Timestamp::from_millis(7))).await.unwrap();
        assert_eq!(store.token(&id).await.unwrap(), None, "{edit}");
        assert_eq!(store.token_by_digest(Digest([n; 32])).await.unwrap(), None, "{edit}");
        let faults = store.verify().await.unwrap().faults;
        assert!(faults.iter().any(|fault| fault.contains(id.as_str())), "{edit}: {faults:?}");
    }
    assert_eq!(store.tokens().await.unwrap(), [token(0)]);
    assert_eq!(store.verify().await.unwrap().faults.len(), edits.len());
}

pub(crate) async fn a_tokens_seal_is_not_valid_for_another_secret(database: TestDatabase) {
    let store = database.open().await;
    add(&*store, 1).await;
    let chosen = Digest([2; 32]);
    edit_token(&database, 1, &format!("digest = {}", database.bytes(chosen)));
    assert_eq!(store.token_by_digest(chosen).await.unwrap(), None);
}

pub(crate) async fn the_migration_seals_existing_tokens_and_cannot_be_made_to_run_twice(
    database: TestDatabase,
) {
    add(&*database.open().await, 1).await;
    database.downgrade();
    let store = database.open().await;
    assert_eq!(store.token_by_digest(Digest([1; 32])).await.unwrap(), Some(token(1)));
    assert_eq!(store.verify().await.unwrap().faults, [""; 0]);
    drop(store);

    database.revert_schema();
    edit_token(&database, 1, "revoked_at = NULL");
    // A replica that was given only the key has no record of the upgrade.
    std::fs::rename(database.file("key.upgraded"), database.file("aside")).unwrap();
    let refused = database.try_open().await.err().unwrap();
    assert!(refused.to_string().contains("is not upgraded"), "{refused}");

    std::fs::rename(database.file("aside"), database.file("key.upgraded")).unwrap();
    // The refused connection holds the head's lock until its task closes it, and the next line blocks this thread.
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    database.seal_head_in_old_format();
    let refused = database.try_open().await.err().unwrap();
    assert!(refused.to_string().contains("already upgraded"), "{refused}");
}
