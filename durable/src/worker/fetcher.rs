//! Decides when to claim, which kinds, and how many of each.
//!
//! What it knows of the store is only a hint, which every poll replaces. That is how a timer from
//! another process is found, even one that commits long after its deadline, and how a lease is seen
//! to have run out.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::settings::{ExecutorIndex, KindSettings};
use crate::clock::StoreReading;
use crate::executor::KindIndex;
use crate::store::Claimed;

/// Claims run ahead of the handlers by about this much work, which starts within the start window.
const LOOKAHEAD: Duration = Duration::from_millis(15);
/// These three keep a transaction to milliseconds, and bound a worker's memory.
const MAX_ROWS: usize = 2000;
const MAX_BYTES: usize = 1 << 20;
const MAX_KINDS: usize = 64;

/// The submitted timers of a kind, or of an executor.
#[derive(Clone, Copy, Default)]
struct Load {
    in_flight: usize,
    /// A moving average.
    run_time: Option<Duration>,
}

impl Load {
    /// How many more to claim for `slots` handlers. None until half of those that were claimed
    /// ahead have started, which keeps claims large.
    fn get_room(&self, slots: usize) -> usize {
        let ahead = self.run_time.map_or(0, |run_time| {
            let count = LOOKAHEAD.as_nanos() * slots as u128 / run_time.as_nanos().max(1);
            count.min(MAX_ROWS as u128) as usize
        });
        if self.in_flight < slots + ahead.div_ceil(2) { slots + ahead - self.in_flight } else { 0 }
    }

    fn remove(&mut self, run_time: Option<Duration>) {
        self.in_flight -= 1;
        self.run_time =
            run_time.map(|latest| self.run_time.map_or(latest, |old| (old * 7 + latest) / 8));
    }
}

struct Kind {
    executor: ExecutorIndex,
    concurrency: usize,
    load: Load,
    /// Those of its handlers that have timed out, which do not count against its share.
    timed_out_count: usize,
    /// When its next timer becomes visible.
    claim_at: Option<Instant>,
    /// Claims read from here, past the index entries that finished timers leave behind.
    from: SystemTime,
    /// Kinds with equal loads take turns.
    last_turn: u64,
}

impl Kind {
    fn get_room(&self, slots: usize) -> usize {
        let room = self.load.get_room((slots + self.timed_out_count).min(self.concurrency));
        room.min(self.concurrency.saturating_sub(self.load.in_flight))
    }
}

/// One claim to make.
#[derive(Debug, PartialEq)]
pub(super) struct Fetch {
    pub kind: KindIndex,
    pub from: Option<SystemTime>,
    pub limit: usize,
}

pub(super) struct Fetcher {
    kinds: Vec<Kind>,
    executors: Vec<Load>,
    claims_ahead: bool,
    turn_count: u64,
    planned_at: Option<Instant>,
}

impl Fetcher {
    pub fn new(kinds: &[KindSettings], executor_count: usize, claims_ahead: bool) -> Self {
        let create_kind = |kind: &KindSettings| Kind {
            executor: kind.executor,
            concurrency: kind.concurrency.unwrap_or(usize::MAX),
            load: Load::default(),
            timed_out_count: 0,
            claim_at: None,
            from: UNIX_EPOCH,
            last_turn: 0,
        };
        let (kinds, executors) =
            (kinds.iter().map(create_kind).collect(), vec![Load::default(); executor_count]);
        Self { kinds, executors, claims_ahead, turn_count: 0, planned_at: None }
    }

    /// When [`Self::plan`] next has something. A kind that was due at an empty plan lacks room, and
    /// only a completion changes that.
    pub fn get_next_time(&self) -> Option<Instant> {
        let times = self.kinds.iter().filter_map(|kind| kind.claim_at);
        times.filter(|&time| self.planned_at.is_none_or(|planned_at| time > planned_at)).min()
    }

    /// Shares each executor's room among the kinds that have timers due, the least loaded first, so
    /// that no backlog delays another kind by more than the lookahead.
    pub fn plan(
        &mut self,
        now: Instant,
        capacities: impl IntoIterator<Item = usize>,
    ) -> Vec<Fetch> {
        let mut fetches = Vec::new();
        for (executor, capacity) in capacities.into_iter().enumerate() {
            let mut room = self.executors[executor].get_room(capacity).min(MAX_ROWS);
            let mut due: Vec<(usize, &mut Kind)> = (self.kinds.iter_mut().enumerate())
                .filter(|(_, kind)| room > 0 && kind.executor.0 == executor)
                .filter(|(_, kind)| {
                    kind.claim_at.is_some_and(|time| time <= now) && kind.get_room(capacity) > 0
                })
                .collect();
            let share = capacity.div_ceil(due.len().max(1));
            due.sort_by_key(|(_, kind)| {
                (kind.load.in_flight - kind.timed_out_count, kind.last_turn)
            });
            due.truncate(MAX_KINDS);
            for (remaining, (index, kind)) in (1..=due.len()).rev().zip(due) {
                let limit = kind.get_room(share).min(room.div_ceil(remaining));
                if limit > 0 {
                    self.turn_count += 1;
                    (kind.last_turn, room) = (self.turn_count, room - limit);
                    let from = Some(kind.from).filter(|from| *from > UNIX_EPOCH);
                    fetches.push(Fetch { kind: KindIndex(index), from, limit });
                }
            }
        }
        self.planned_at = fetches.is_empty().then_some(now);
        fetches
    }

    /// The payload bytes of each of this many claims.
    pub fn get_byte_limit(fetch_count: usize) -> usize {
        MAX_BYTES / fetch_count.max(1)
    }

    pub fn record_poll(&mut self, reading: StoreReading, earliest: Vec<Option<SystemTime>>) {
        self.planned_at = None;
        for (kind, earliest) in self.kinds.iter_mut().zip(earliest) {
            kind.claim_at = earliest.and_then(|time| reading.to_instant(time));
            kind.from = earliest.map_or(reading.store, |time| time.min(reading.store));
        }
    }

    pub fn record_claim(
        &mut self,
        reading: StoreReading,
        fetch: &Fetch,
        byte_limit: usize,
        claimed: &Claimed,
    ) {
        let kind = &mut self.kinds[fetch.kind.0];
        let byte_count: usize = claimed.rows.iter().map(|row| row.payload.len()).sum();
        match claimed.rows.last() {
            // More may be due.
            Some(last) if claimed.rows.len() >= fetch.limit || byte_count >= byte_limit => {
                kind.from = last.visible;
            }
            _ => {
                kind.from = reading.store;
                kind.claim_at = claimed.next.and_then(|time| reading.to_instant(time));
            }
        }
    }

    /// Notes a row that this process has made visible at `time`, so that it waits for no poll.
    pub fn record_write(&mut self, reading: StoreReading, kind: KindIndex, time: SystemTime) {
        self.planned_at = None;
        let kind = &mut self.kinds[kind.0];
        kind.from = kind.from.min(time);
        kind.claim_at = kind.claim_at.into_iter().chain(reading.to_instant(time)).min();
    }

    pub fn is_below_limit(&self, kind: KindIndex) -> bool {
        self.kinds[kind.0].load.in_flight < self.kinds[kind.0].concurrency
    }

    pub fn set_timed_out(&mut self, kind: KindIndex, is_timed_out: bool) {
        let count = &mut self.kinds[kind.0].timed_out_count;
        *count = if is_timed_out { *count + 1 } else { *count - 1 };
    }

    pub fn add_in_flight(&mut self, kind: KindIndex) {
        let kind = &mut self.kinds[kind.0];
        kind.load.in_flight += 1;
        self.executors[kind.executor.0].in_flight += 1;
    }

    /// Without a `run_time` the timer did not start, so nothing is claimed ahead until one ends.
    pub fn remove_in_flight(&mut self, kind: KindIndex, run_time: Option<Duration>) {
        self.planned_at = None;
        let (kind, run_time) = (&mut self.kinds[kind.0], run_time.filter(|_| self.claims_ahead));
        kind.load.remove(run_time);
        self.executors[kind.executor.0].remove(run_time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    /// Every kind has a backlog.
    fn create_fetcher(concurrencies: &[Option<usize>]) -> Fetcher {
        let create_kind = |&concurrency| KindSettings {
            name: String::new(),
            executor: ExecutorIndex(0),
            is_async: false,
            concurrency,
        };
        let mut fetcher =
            Fetcher::new(&Vec::from_iter(concurrencies.iter().map(create_kind)), 1, true);
        let reading = StoreReading { store: SystemTime::now(), local: Instant::now() };
        fetcher.record_poll(reading, vec![Some(UNIX_EPOCH); concurrencies.len()]);
        fetcher
    }

    /// Plans and submits, and returns the kinds and their counts.
    fn fetch(fetcher: &mut Fetcher, capacity: usize) -> Vec<(usize, usize)> {
        let fetches = fetcher.plan(Instant::now(), [capacity]);
        for fetch in &fetches {
            (0..fetch.limit).for_each(|_| fetcher.add_in_flight(fetch.kind));
        }
        fetches.iter().map(|fetch| (fetch.kind.0, fetch.limit)).collect()
    }

    #[test]
    fn claims_run_ahead_only_of_handlers_that_were_seen_to_be_quick() {
        let mut fetcher = create_fetcher(&[None]);
        assert_eq!(fetch(&mut fetcher, 2), [(0, 2)]);
        assert_eq!((fetch(&mut fetcher, 2), fetcher.get_next_time()), (vec![], None));
        fetcher.remove_in_flight(KindIndex(0), Some(MILLISECOND));
        assert_eq!(fetch(&mut fetcher, 2), [(0, 31)]);
        (0..31).for_each(|_| fetcher.remove_in_flight(KindIndex(0), None));
        assert_eq!(fetch(&mut fetcher, 2), [(0, 1)]);
    }

    #[test]
    fn kind_at_its_limit_leaves_the_rest_of_the_capacity_to_others() {
        let mut fetcher = create_fetcher(&[Some(4), None]);
        assert_eq!(fetch(&mut fetcher, 100), [(0, 4), (1, 50)]);
        assert_eq!(fetch(&mut fetcher, 100), [(1, 46)]);
        fetcher.remove_in_flight(KindIndex(0), Some(MILLISECOND / 1000));
        assert_eq!(fetch(&mut fetcher, 100)[0], (0, 1));
    }

    #[test]
    fn handlers_that_timed_out_do_not_use_up_the_share_of_their_kind() {
        let mut fetcher = create_fetcher(&[None, None]);
        for _ in 0..2 {
            fetcher.add_in_flight(KindIndex(0));
            fetcher.set_timed_out(KindIndex(0), true);
        }
        assert_eq!(fetch(&mut fetcher, 4), [(0, 1), (1, 1)]);
    }

    #[test]
    fn hundreds_of_kinds_take_turns_within_one_lookahead() {
        let mut fetcher = create_fetcher(&[None; 300]);
        let mut served = Vec::new();
        while served.len() < 300 {
            let fetches = fetch(&mut fetcher, 2);
            assert!(fetches.iter().map(|(_, count)| count).sum::<usize>() <= 2 + 30);
            for (kind, count) in fetches {
                served.push(kind);
                (0..count)
                    .for_each(|_| fetcher.remove_in_flight(KindIndex(kind), Some(MILLISECOND)));
            }
        }
        assert_eq!(served[..300], Vec::from_iter(0..300));
    }
}
