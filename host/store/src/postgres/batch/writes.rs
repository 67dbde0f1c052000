//! The statements that write a batch.

use purser_core::{TenantId, Timestamp};

use super::{Batch, Record, owner};
use crate::postgres::listings;
use crate::postgres::pool::{Query, each, query};
use crate::seal::Sealed;

impl Batch<'_> {
    /// In the order in which they must run.
    pub(in crate::postgres) fn writes(&self) -> Vec<Query> {
        let Self { seal, now, records, keys, topics, tallies, .. } = self;
        let last = self.last_record;
        let runs = Vec::from_iter(self.runs.values().filter_map(|row| Some((row.written?, row))));
        let summaries = each(&runs, |((commit, _), _)| &commit.summary);
        let changed = self.shares.iter().filter(|(_, row)| row.amount != row.stored);
        let (emptied, shares): (Vec<_>, Vec<_>) = changed.partition(|(_, row)| row.amount == 0);
        let writes = [
            (usize::from(!self.must_flush), query!("SET LOCAL synchronous_commit = off")),
            // The session has this setting too, but durability must not depend on a pooler keeping it.
            (usize::from(self.must_flush), query!(
                "SELECT set_config('synchronous_commit', 'on', true)
                 WHERE current_setting('synchronous_commit') NOT IN ('on', 'remote_apply')"
            )),
            (1, query!("UPDATE journal_head SET last = $1, seal = $2", last as i64, seal.of(Sealed::Head { last }).to_vec())),
            (records.len(), query!(
                "INSERT INTO journal SELECT * FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::text[], $5::bytea[])",
                each(records, |it| it.number as i64),
                each(records, |it| it.run.to_owned()),
                each(records, |it| i64::from(it.version)),
                each(records, |it| it.text.to_owned()),
                each(records, |&Record { number, run, version, text }| seal.of(Sealed::Record { number, run, version, text }).to_vec()),
            )),
            (keys.len(), query!(
                "WITH woken AS (UPDATE runs SET wake_at = $5 WHERE waits_on = ANY($1))
                 INSERT INTO keys SELECT * FROM unnest($1::bytea[], $2::text[], $3::text[], $4::bigint[])
                 ON CONFLICT (key) DO UPDATE SET value = excluded.value, idle_from = excluded.idle_from",
                each(keys.keys(), |it| it.0.to_vec()),
                each(keys.values(), |(tenant, _)| tenant.map(TenantId::to_string)),
                each(keys.values(), |(_, write)| write.value.clone()),
                each(keys.values(), |(_, write)| write.idle_from.map(Timestamp::millis)),
                *now,
            )),
            (runs.len(), query!(
                "INSERT INTO runs SELECT * FROM unnest($1::text[], $2::bigint[], $3::text[], $4::text[], $5::text[],
                     $6::bytea[], $7::boolean[], $8::bigint[], $9::bigint[], $10::bigint[], $11::bytea[], $12::text[],
                     $13::bigint[], $14::bytea[])
                 ON CONFLICT (id) DO UPDATE SET
                     (version, status, capability, escalated, finished_at, wake_at, waits_on, worker, lease_until, seal) =
                     (excluded.version, excluded.status, excluded.capability, excluded.escalated, excluded.finished_at,
                      excluded.wake_at, excluded.waits_on, excluded.worker, excluded.lease_until, excluded.seal)",
                each(&summaries, |it| it.run_id.to_string()),
                each(&runs, |(_, row)| i64::from(row.fence.version)),
                each(&summaries, |it| it.tenant.to_string()),
                each(&summaries, |it| it.user.to_string()),
                each(&summaries, |it| it.status.as_str()),
                each(&summaries, |it| it.capability.clone().into_bytes()),
                each(&summaries, |it| it.escalated),
                each(&summaries, |it| it.started_at.millis()),
                each(&summaries, |it| it.finished_at.map(Timestamp::millis)),
                each(&runs, |((_, wake_at), _)| *wake_at),
                each(&runs, |((commit, _), _)| commit.waits_on.map(|it| it.0.to_vec())),
                each(&runs, |(_, row)| row.fence.lease.as_ref().map(|lease| lease.worker.clone())),
                each(&runs, |(_, row)| row.fence.lease.as_ref().map(|lease| lease.until.millis())),
                each(&runs, |((commit, _), row)| seal.of(Sealed::RunVersion { run: commit.summary.run_id.as_str(), version: row.fence.version }).to_vec()),
            )),
            (self.run_writes.len(), listings::add_writes(&self.run_writes)),
            (shares.len(), query!(
                "INSERT INTO shares SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::text[], $4::text[], $5::bigint[])
                 ON CONFLICT (counter, until, run_id) DO UPDATE SET amount = excluded.amount",
                each(&shares, |(it, _)| it.counter.0.to_vec()),
                each(&shares, |(it, _)| it.until.millis()),
                each(&shares, |(it, _)| owner(it)),
                each(&shares, |(_, row)| row.tenant.map(TenantId::to_string)),
                each(&shares, |(_, row)| row.amount),
            )),
            (emptied.len(), query!(
                "DELETE FROM shares WHERE (counter, until, run_id) IN (SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::text[]))",
                each(&emptied, |(it, _)| it.counter.0.to_vec()),
                each(&emptied, |(it, _)| it.until.millis()),
                each(&emptied, |(it, _)| owner(it)),
            )),
            (topics.len(), query!(
                "INSERT INTO outbox SELECT *, 0, $4 FROM unnest($1::text[], $2::text[], $3::text[]) ON CONFLICT DO NOTHING",
                each(topics, |(topic, _)| topic.id().to_owned()),
                each(topics, |(_, run)| run.run_id.to_string()),
                each(topics, |(_, run)| run.tenant.to_string()),
                *now,
            )),
            (tallies.len(), query!(
                "INSERT INTO tallies SELECT * FROM unnest($1::text[], $2::bigint[], $3::text[], $4::bigint[], $5::bigint[])
                 ON CONFLICT (tenant, period, status, within_ms) DO UPDATE SET steps = tallies.steps + excluded.steps",
                each(tallies.keys(), |(tenant, _)| tenant.to_string()),
                each(tallies.keys(), |(_, it)| it.from.millis()),
                each(tallies.keys(), |(_, it)| it.status.as_str()),
                each(tallies.keys(), |(_, it)| i64::from(it.within_ms.unwrap_or(0))),
                each(tallies.values(), |steps| *steps),
            )),
        ];
        writes.into_iter().filter(|(rows, _)| *rows > 0).map(|(_, write)| write).collect()
    }
}
