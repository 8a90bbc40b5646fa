//! Many timers, while their workers are killed at random and the server crashes.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::{Duration, SystemTime};

use crate::child::{CHAOS_LEASE, Child, Entry, get_journal_path, read_journal};
use crate::database::{Database, KIND, control_server, is_on_postgres, scale_count, wait_until};

const KILLS: usize = 12;
/// A little under the size of one entry.
const JOURNAL_BYTES_PER_RUN: u64 = 26;

struct Kill {
    time: SystemTime,
    /// The timers that were claimed and unanswered just after it.
    unanswered: HashSet<String>,
}

/// Three processes on PostgreSQL, and one on SQLite.
#[test]
fn nothing_is_lost_or_early_and_only_interrupted_runs_repeat() {
    let count = scale_count(100_000);
    let mut random = fastrand::Rng::with_seed(11);
    let database = Database::exclusive();
    let (start, span) =
        (SystemTime::now() + Duration::from_secs(1), Duration::from_micros(150) * count as u32);
    let deadlines: Vec<SystemTime> =
        (0..count).map(|_| start + span.mul_f64(random.f64())).collect();
    let all = deadlines.iter().enumerate().map(|(n, &deadline)| (n.to_string(), deadline, "work"));
    database.open().schedule_all(KIND, all).unwrap();

    let spawn = || Child::spawn(&database, "chaos");
    let mut children: Vec<Child> =
        (0..if is_on_postgres() { 3 } else { 1 }).map(|_| spawn()).collect();
    let mut progress: Vec<u64> = (0..KILLS).map(|_| random.u64(1..count as u64)).collect();
    progress.sort();
    let (mut kills, mut outages) = (HashMap::new(), Vec::new());
    for (round, runs) in progress.into_iter().enumerate() {
        let journal_bytes =
            || fs::metadata(get_journal_path(&database)).map_or(0, |file| file.len());
        wait_until("more timers have run", || journal_bytes() >= runs * JOURNAL_BYTES_PER_RUN);
        let mut sql = database.sql();
        let victim = children.swap_remove(random.usize(..children.len()));
        let (process, time) = (victim.0.id(), SystemTime::now());
        drop(victim);
        let unanswered =
            sql.texts("SELECT key FROM timers WHERE token IS NOT NULL").into_iter().collect();
        kills.insert(process, Kill { time, unanswered });
        children.push(spawn());

        if is_on_postgres() && round % 5 == 3 {
            let down = SystemTime::now();
            control_server(&["crash"]);
            control_server(&["start"]);
            outages.push(down..SystemTime::now());
        }
    }
    database.wait_for(0, "true");
    drop(children);

    let runs = read_journal(&database);
    let mut latest: HashMap<&str, &Entry> = HashMap::new();
    for run in &runs {
        assert!(run.time >= deadlines[run.key.parse::<usize>().unwrap()], "{run:?} was early");
        let Some(earlier) = latest.insert(&run.key, run) else { continue };
        let killed = kills
            .get(&earlier.process)
            .is_some_and(|kill| kill.time < run.time && kill.unanswered.contains(&run.key));
        // Its process lived, but could not store the answer before the lease ended.
        let cut_off = outages.iter().any(|outage| {
            (outage.start - CHAOS_LEASE / 3..outage.end).contains(&earlier.time)
                && outage.start < run.time
        });
        assert!(
            (killed || cut_off) && earlier.attempt < run.attempt,
            "{run:?} repeats {earlier:?}"
        );
    }
    assert_eq!(latest.len(), count, "timers were lost");
    assert!(runs.iter().any(|run| run.attempt > 1), "no kill interrupted anything");
    println!(
        "{count} timers, {KILLS} kills, {} server crashes, {} repeats",
        outages.len(),
        runs.len() - count
    );
}
