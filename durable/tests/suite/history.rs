//! Clients and workers under seeded faults: a proxy that delays, drops and cuts, killed workers and
//! a server that restarts. The recorded history is checked against the promises.
//!
//! `FAULT_SECONDS` makes it run longer, and `FAULT_SEED` picks other faults. On SQLite there are
//! only the kills.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{env, fs, thread};

use fastrand::Rng;
use wheelwork_durable::Timers;

use crate::child::{Child, get_journal_path};
use crate::database::{self, Database, HOUR, control_server, is_on_postgres, wait_until};
use crate::history_worker::{KINDS, Name, PERIOD, Run, SERIES};
use crate::postgres::proxy::{Fault, Proxy};

const MAX_FAULT_DELAY: Duration = Duration::from_millis(300);
/// The documented window beside a database with such delays, and time for a loaded machine.
const CANCEL_WINDOW: Duration = Duration::from_millis(1500);

/// A client's call. Its index among those for its key is the version that it schedules.
#[derive(Debug)]
struct Call {
    /// `None` cancels.
    delay: Option<Duration>,
    start: SystemTime,
    end: SystemTime,
    is_ok: bool,
}

/// Makes a few calls for each of its own keys.
fn run_client(
    timers: &Timers,
    client: u64,
    mut random: Rng,
    end: Instant,
) -> Vec<(Name, Vec<Call>)> {
    let keys = (0..).take_while(|_| Instant::now() < end).map(|index| format!("{client}-{index}"));
    let make_calls = |key: String| {
        let kind = KINDS[random.usize(..2)];
        let calls = (0..random.u32(1..=4)).map(|version| {
            let delays = [None, Some(HOUR), Some(Duration::ZERO), Some(Duration::from_millis(30))];
            let (delay, start) = (delays[random.usize(..4)], SystemTime::now());
            let result = match delay {
                Some(delay) => timers.schedule(kind, &key, delay, &version),
                None => timers.cancel(kind, &key).map(drop),
            };
            let call = Call { delay, start, end: SystemTime::now(), is_ok: result.is_ok() };
            thread::sleep(Duration::from_millis(random.u64(..25)));
            call
        });
        let calls = calls.collect();
        ((kind.to_owned(), key), calls)
    };
    keys.map(make_calls).collect()
}

fn pick_fault(random: &mut Rng, is_long: bool) -> Fault {
    let delay = MAX_FAULT_DELAY.mul_f64(random.f64());
    match random.u32(..200) {
        // It takes a client ten seconds to notice.
        0 if is_long => Fault::Silence,
        number => [
            Fault::Cut,
            Fault::LoseReply,
            Fault::Delay(delay),
            Fault::DelayReply(delay),
            Fault::DeliverLate(delay),
            Fault::CommitLate(delay),
        ][number as usize % 6],
    }
}

#[test]
fn history_under_faults_keeps_the_promises() {
    let read_setting =
        |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (seconds, seed): (u64, u64) =
        (read_setting("FAULT_SECONDS", 6), read_setting("FAULT_SEED", 1));
    let (database, mut random) = (Database::exclusive(), Rng::with_seed(seed));
    let timers = database.open();
    // One for the clients, and one for the workers.
    let proxies = is_on_postgres().then(|| [(); 2].map(|()| Proxy::to(&database.location)));
    let locate = |index: usize| proxies.as_ref().map_or(&database.location, |all| &all[index].url);
    let spawn_worker = || Child::spawn_at(locate(1), ":", &database, "history");
    let mut workers: Vec<Child> = (0..3).map(|_| spawn_worker()).collect();
    let clients: Vec<Timers> = (0..4).map(|_| database::open(locate(0)).unwrap()).collect();

    let (end, mut kill_times) = (Instant::now() + Duration::from_secs(seconds), BTreeMap::new());
    let calls: BTreeMap<Name, Vec<Call>> = thread::scope(|scope| {
        let start_client = |(index, timers)| {
            let random = random.fork();
            scope.spawn(move || run_client(timers, index, random, end))
        };
        let threads: Vec<_> = (0..).zip(&clients).map(start_client).collect();
        for round in (1..).take_while(|_| Instant::now() < end) {
            thread::sleep(Duration::from_millis(100));
            for proxy in proxies.iter().flatten() {
                proxy.inject("advisory_xact_lock($1),", pick_fault(&mut random, seconds > 30));
            }
            if round % 8 == 0 {
                let victim = std::mem::replace(&mut workers[random.usize(..3)], spawn_worker());
                kill_times.insert(victim.0.id(), SystemTime::now());
            }
            if round % 150 == 30 && is_on_postgres() {
                control_server(&["crash"]);
                control_server(&["start"]);
            }
        }
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    for proxy in proxies.iter().flatten() {
        proxy.clear_faults();
        proxy.wait_for_late_requests();
    }

    let faults_end = SystemTime::now();
    let mut remaining = BTreeMap::new();
    wait_until("only timers for much later are left, and both series go on", || {
        let Ok(all) = timers.list(Default::default()).collect::<Result<Vec<_>, _>>() else {
            return false;
        };
        remaining =
            all.iter().map(|it| ((it.kind.clone(), it.key.clone()), it.payload.clone())).collect();
        all.iter()
            .all(|it| if it.key == SERIES { it.due > faults_end } else { it.time_left > HOUR / 2 })
    });
    kill_times.extend(workers.iter().map(|worker| (worker.0.id(), SystemTime::now())));
    drop(workers);

    let runs = read_runs(&database);
    for (name, runs) in &runs {
        check_no_overlap(runs, &kill_times);
        if name.1 == SERIES {
            check_series(runs);
        }
    }
    for (name, calls) in &calls {
        check_calls(name, calls, runs.get(name).map_or(&[], Vec::as_slice), remaining.get(name));
    }
    let failed_count = calls.values().flatten().filter(|call| !call.is_ok).count();
    let run_count = runs.values().flatten().count();
    println!("{} keys, {failed_count} failed calls, {run_count} runs", calls.len());
    assert!(run_count > 20 && (failed_count > 0 || !is_on_postgres()), "the faults did nothing");
    assert_eq!(runs.keys().filter(|(_, key)| key == SERIES).count(), KINDS.len());
}

/// Each key's runs, in the order of their starts. A kill may have cut a line short.
fn read_runs(database: &Database) -> BTreeMap<Name, Vec<Run>> {
    let journal = fs::read_to_string(get_journal_path(database)).unwrap();
    let lines = journal.lines().filter_map(|line| serde_json::from_str::<Run>(line).ok());
    let runs: BTreeMap<_, Run> =
        lines.map(|run| ((run.start, run.process, run.name.clone()), run)).collect();
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    runs.into_values().for_each(|run| by_name.entry(run.name.clone()).or_default().push(run));
    by_name
}

fn check_no_overlap(runs: &[Run], kill_times: &BTreeMap<u32, SystemTime>) {
    for [earlier, later] in runs.array_windows() {
        let end = earlier.end.unwrap_or_else(|| kill_times[&earlier.process]);
        assert!(end <= later.start, "{later:?} overlaps {earlier:?}");
    }
}

/// An occurrence is followed by the next only when it has run to its end, and none is skipped but
/// those that passed before that run started.
fn check_series(runs: &[Run]) {
    let get_phase =
        |run: &Run| run.due.duration_since(UNIX_EPOCH).unwrap().as_micros() % PERIOD.as_micros();
    assert_eq!(runs.iter().map(get_phase).collect::<BTreeSet<_>>().len(), 1, "it left its grid");
    for [earlier, later] in runs.array_windows() {
        assert!(
            later.start >= later.due && later.due >= earlier.due,
            "{later:?} after {earlier:?}"
        );
        if later.due > earlier.due {
            assert!(earlier.end.is_some(), "{earlier:?} was lost");
            assert!(later.due <= earlier.start + PERIOD, "{later:?} skips one after {earlier:?}");
        }
    }
}

fn check_calls(name: &Name, calls: &[Call], runs: &[Run], remaining: Option<&String>) {
    let context = format!("{name:?}\n{calls:#?}\n{runs:#?}\nstored: {remaining:?}");
    for run in runs {
        let (call, later_calls) = calls[run.version as usize..].split_first().unwrap();
        assert!(run.start >= call.start + call.delay.unwrap(), "a run was early: {context}");
        let ended = later_calls.iter().find(|call| call.is_ok);
        assert!(
            ended.is_none_or(|it| run.start < it.end + CANCEL_WINDOW),
            "it was not stopped: {context}"
        );
    }
    assert!(runs.is_sorted_by_key(|run| run.version), "an older timer came back: {context}");

    // What is left is the work of the last call that returned `Ok`, or of a later one that failed.
    let last_ok = calls.iter().rposition(|call| call.is_ok);
    let explains = |(version, call): (usize, &Call)| match (call.delay, remaining) {
        (Some(HOUR), remaining) => remaining == Some(&version.to_string()),
        (_, Some(_)) => false,
        (None, None) => true,
        (Some(_), None) => {
            runs.iter().any(|run| run.version as usize == version && run.end.is_some())
        }
    };
    let is_explained = calls.iter().enumerate().skip(last_ok.unwrap_or(0)).any(explains);
    assert!(
        is_explained || (last_ok.is_none() && remaining.is_none()),
        "a call was undone: {context}"
    );
}
