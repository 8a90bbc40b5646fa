//! Statements stay cheap when the table's statistics are out of date.

use wheelwork_durable::{NoTls, Outcome, Timers};

use crate::database::{Database, KIND, NOW, build_url, wait_until};
use crate::manual_worker::{ManualWorker, build_worker};

#[test]
#[ignore = "needs tests/postgres.sh"]
fn table_that_was_last_seen_empty_is_not_read_whole() {
    // Another test's snapshot could keep the deleted rows from the vacuum.
    let database = Database::exclusive();
    // A session of its own, which reports its statistics when it ends.
    let direct = build_url("WHEELWORK_POSTGRES", database.name.as_ref().unwrap());
    let timers = Timers::open_postgres(&direct, NoTls).unwrap();
    let mut sql = database.sql();
    let fill = "INSERT INTO timers (kind, key, due_at, visible_at, payload)
                SELECT 'job', n, now(), now() + interval '1 hour', '' FROM generate_series(1, 20000) n";
    for step in [
        "ALTER TABLE timers SET (autovacuum_enabled = off)",
        fill,
        "DELETE FROM timers",
        "VACUUM ANALYZE timers",
        fill,
    ] {
        sql.execute(step);
    }

    let manual = ManualWorker::start(build_worker(&timers));
    timers.schedule(KIND, "a", NOW, "").unwrap();
    manual.next().complete(Outcome::Retry(NOW));
    manual.next().complete(Outcome::Done);
    manual.finish();
    assert!(timers.cancel(KIND, "7").unwrap());
    drop(timers);

    let mut statistic = |name: &str| -> u64 {
        let query =
            format!("SELECT {name}::text FROM pg_stat_user_tables WHERE relname = 'timers'");
        sql.texts(&query)[0].parse().unwrap()
    };
    wait_until("both sessions have reported", || statistic("n_tup_del") == 20_002);
    // The test's own `DELETE` read 20,000.
    assert!(statistic("(idx_tup_fetch + seq_tup_read)") < 30_000);
}
