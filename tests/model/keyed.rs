//! Drives a [`Keyed`] and a [`KeyedQueue`] on one manual clock, beside a naive map and heap.
//! Times are in microseconds.

use std::collections::BTreeMap;
use std::iter;
use std::sync::mpsc;
use std::time::Duration;

use arbitrary::Arbitrary;
use wheelwork::{Due, KeyedQueue, ManualClock, Scheduler, When};

use super::Span;
use super::agenda::Agenda;

const TICK: u64 = 1000;
const KEY_COUNT: u8 = 24;

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Time {
    After(Span),
    AfterTicks(u8),
    Wall(u8),
    Never,
}

#[derive(Arbitrary, Clone, Copy, PartialEq, Eq, Debug)]
pub enum Mode {
    Replace,
    Keep,
    IfEarlier,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Op {
    Insert(u8, Time, Mode),
    Reschedule(u8, Time),
    Cancel(u8),
    Advance(Span),
    AdvanceTicks(u8),
    /// Puts back the last [`Due`] that is still out, and makes the same insert into the queue.
    Again(Time),
    Shrink,
}

/// Makes one call on both types, and returns its result if they agree.
macro_rules! on_both {
    ($tables:expr, |$table:ident| $call:expr) => {{
        let ($table, queue) = $tables;
        let (from_keyed, $table) = ($call, queue);
        assert_eq!(from_keyed, $call);
        from_keyed
    }};
}

fn get_delay(time: Time) -> Option<u64> {
    match time {
        Time::After(span) => Some(span.get() % (1 << 36)),
        Time::AfterTicks(ticks) | Time::Wall(ticks) => Some(u64::from(ticks % 8) * TICK),
        Time::Never => None,
    }
}

/// What is already due does not wait for a tick.
fn get_tick_start(time: Time, now: u64) -> u64 {
    match get_delay(time) {
        Some(0) => now / TICK * TICK,
        delay => delay.map_or(u64::MAX, |delay| (now + delay).next_multiple_of(TICK)),
    }
}

fn create_when(time: Time, clock: &ManualClock) -> When {
    let delay = get_delay(time).map_or(Duration::MAX, Duration::from_micros);
    if let Time::Wall(_) = time { (clock.wall() + delay).into() } else { delay.into() }
}

/// A key's value is the number of the operation that inserted it.
pub fn check(ops: &[Op]) {
    let (clock, (sender, delivered)) = (ManualClock::new(), mpsc::channel());
    let (origin, mut now) = (clock.now(), 0);
    let scheduler = Scheduler::builder().workers(1).clock(clock.clone()).build().unwrap();
    let keyed = scheduler.keyed(move |due: Due<u8, usize>| _ = sender.send(due));
    let queue = KeyedQueue::builder().clock(clock.clone()).build().unwrap();
    let tables = (&keyed, &queue);

    // The types may order a rescheduled key differently, so each has its own heap.
    let mut agendas = [(); 2].map(|()| Agenda::default());
    let mut map = BTreeMap::<u8, (usize, u64)>::new();
    // Each `Due` that is out, and whether it can still come back.
    let mut dues: Vec<(Due<u8, usize>, bool)> = Vec::new();

    for (number, &op) in ops.iter().enumerate().take(200) {
        let mut set_timer = |map: &mut BTreeMap<_, _>, key: u8, value, time| {
            let tick_start = get_tick_start(time, now);
            let is_moved = map.insert(key, (value, tick_start)).is_some();
            let insert = if is_moved { Agenda::insert_anywhere_in_tick } else { Agenda::insert };
            agendas.iter_mut().for_each(|agenda| insert(agenda, key.into(), tick_start));
        };
        match op {
            Op::Insert(key, time, mode) => {
                let (key, when) = (key % KEY_COUNT, create_when(time, &clock));
                let loser = on_both!(tables, |table| match mode {
                    Mode::Replace => table.insert(key, when, number).unwrap(),
                    Mode::Keep => table.try_insert(key, when, number).unwrap(),
                    Mode::IfEarlier => table.insert_if_earlier(key, when, number).unwrap(),
                });
                let old = map.get(&key).copied();
                let wins = old.is_none_or(|(_, tick_start)| {
                    mode == Mode::Replace
                        || (mode == Mode::IfEarlier && get_tick_start(time, now) < tick_start)
                });
                assert_eq!(loser, old.map(|(value, _)| if wins { value } else { number }));
                if wins {
                    set_timer(&mut map, key, number, time);
                }
                dues.iter_mut().for_each(|(due, is_valid)| *is_valid &= *due.key() != key);
            }
            Op::Reschedule(key, time) => {
                let (key, when) = (key % KEY_COUNT, create_when(time, &clock));
                let old = map.get(&key).copied();
                assert_eq!(on_both!(tables, |table| table.reschedule(&key, when)), old.is_some());
                old.into_iter().for_each(|(value, _)| set_timer(&mut map, key, value, time));
            }
            Op::Again(time) => {
                if let Some((due, is_valid)) = dues.pop() {
                    let (key, value, when) = (*due.key(), *due.value(), create_when(time, &clock));
                    assert_eq!(due.again(when), is_valid);
                    if is_valid {
                        assert_eq!(queue.insert(key, when, value).unwrap(), None);
                        set_timer(&mut map, key, value, time);
                    }
                }
            }
            Op::Cancel(key) => {
                let key = key % KEY_COUNT;
                let expected = map.remove(&key).map(|(value, _)| value);
                assert_eq!(on_both!(tables, |table| table.cancel(&key)), expected);
                agendas.iter_mut().for_each(|agenda| _ = agenda.cancel(key.into()));
                dues.iter_mut().for_each(|(due, is_valid)| *is_valid &= *due.key() != key);
            }
            Op::Advance(span) => now += span.get() % (1 << 36),
            Op::AdvanceTicks(ticks) => now += u64::from(ticks % 4) * TICK,
            Op::Shrink => on_both!(tables, |table| table.shrink_to_fit()),
        }
        clock.advance(origin + Duration::from_micros(now) - clock.now());

        for (key, value) in iter::from_fn(|| queue.try_recv().ok()) {
            assert!(agendas[0].expire(key.into()) <= now, "early");
            assert_eq!(map[&key].0, value);
        }
        for due in delivered.try_iter() {
            assert!(agendas[1].expire((*due.key()).into()) <= now, "early");
            assert_eq!(map.remove(due.key()).map(|(value, _)| value), Some(*due.value()));
            dues.push((due, true));
        }
        assert!(
            agendas.iter_mut().all(|agenda| agenda.earliest().is_none_or(|time| time > now)),
            "late"
        );
        assert_eq!(on_both!(tables, |table| table.len()), map.len());
        assert_eq!(scheduler.pending(), map.len() + dues.len());
        for key in 0..KEY_COUNT {
            let (value, tick_start) = map.get(&key).copied().unzip();
            let finite = tick_start.filter(|&time| time != u64::MAX);
            let expected = (value, finite.map(|time| origin + Duration::from_micros(time)));
            assert_eq!(on_both!(tables, |table| (table.get(&key), table.deadline(&key))), expected);
        }
    }

    let keys = on_both!(tables, |table| table
        .keys()
        .into_iter()
        .collect::<std::collections::BTreeSet<_>>());
    assert!(keys.iter().eq(map.keys()));
    let closed = queue.close();
    assert!(closed.is_sorted_by_key(|(key, _)| map[key].1));
    for pairs in [closed, keyed.drain()] {
        assert!(
            BTreeMap::from_iter(pairs)
                .into_iter()
                .eq(map.iter().map(|(&key, entry)| (key, entry.0)))
        );
    }
}
