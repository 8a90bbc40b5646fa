//! The heap after a burst, and its peak during teardown, with no call to `shrink_to_fit`.

#[expect(unused, reason = "other tests use the rest")]
mod support;

use std::sync::Arc;
use std::{env, thread};

use fastrand::Rng;
use parking_lot::Mutex;
use peak_alloc::PeakAlloc;
use support::interfaces::{Timers, for_each_measured_interface};
use support::*;
use wheelwork::Wheel;

#[global_allocator]
static ALLOCATOR: PeakAlloc = PeakAlloc;

/// Held by each test, as the allocator counts the whole process.
static MEASUREMENT_LOCK: Mutex<()> = Mutex::new(());

for_each_measured_interface!(
    drop_copies_nothing_and_a_handle_retains_little,
    bursts_on_successive_threads_do_not_add_up,
    clearing_from_destructors_takes_linear_memory,
    the_heap_is_proportional_to_live_timers,
);

fn get_growth_since(baseline: usize) -> usize {
    ALLOCATOR.current_usage().saturating_sub(baseline)
}

/// By how many bytes the heap's peak during `operation` exceeds its size before.
fn measure_extra_heap(operation: impl FnOnce()) -> usize {
    ALLOCATOR.reset_peak_usage();
    let baseline = ALLOCATOR.current_usage();
    operation();
    ALLOCATOR.peak_usage().saturating_sub(baseline)
}

fn drop_copies_nothing_and_a_handle_retains_little<T: Timers>() {
    const TIMER_COUNT: usize = 50_000;
    let _guard = MEASUREMENT_LOCK.lock();
    // With a period of 4, three timers in four are cancelled, which frees no page.
    for (kind, survivor_period) in
        ClockKind::ALL.into_iter().flat_map(|kind| [(kind, 1), (kind, 4)])
    {
        let ((timers, clock), mut ids) = (T::manual(), Vec::with_capacity(TIMER_COUNT));
        let (_handle, baseline) = (timers.create_handle(), ALLOCATOR.current_usage());
        let deadline = kind.create_deadline(&clock, HOUR);
        ids.extend((0..TIMER_COUNT).map(|_| timers.add(deadline, || {})));
        clock.advance(NOW);
        let size = get_growth_since(baseline);
        assert!(ids.chunks(survivor_period).flat_map(|ids| &ids[1..]).all(|&id| timers.cancel(id)));
        let extra = measure_extra_heap(|| drop(timers));
        let retained = get_growth_since(baseline);
        assert!(
            extra.max(retained) < size / 10,
            "{kind:?}, period {survivor_period}: {size} bytes, {extra} extra, {retained} retained"
        );
    }
}

fn bursts_on_successive_threads_do_not_add_up<T: Timers>() {
    const BURST_LEN: usize = 25_000;
    let _guard = MEASUREMENT_LOCK.lock();
    for kind in ClockKind::ALL {
        let ((timers, clock), mut ids) = (T::manual(), Vec::with_capacity(BURST_LEN));
        let (deadline, baseline) = (kind.create_deadline(&clock, HOUR), ALLOCATOR.current_usage());
        let mut run_burst = || {
            ids.extend((0..BURST_LEN).map(|_| timers.add(deadline, || {})));
            clock.advance(NOW);
            let size = get_growth_since(baseline);
            assert!(ids.drain(..).all(|id| timers.cancel(id)));
            size
        };
        let [peak, ..] =
            [(); 6].map(|()| thread::scope(|scope| scope.spawn(&mut run_burst).join().unwrap()));
        clock.advance(NOW);
        let retained = get_growth_since(baseline);
        assert!(retained < peak, "{kind:?}: {retained} bytes retained, one peak is {peak}");
    }
}

fn clearing_from_destructors_takes_linear_memory<T: Timers>() {
    const TIMER_COUNT: usize = 800;
    let _guard = MEASUREMENT_LOCK.lock();
    for kind in ClockKind::ALL {
        let (timers, clock) = T::manual();
        let timers = Arc::new(timers);
        for _ in 0..TIMER_COUNT {
            let shared = Arc::clone(&timers);
            timers.add(
                kind.create_deadline(&clock, HOUR),
                OnDrop::new(move || shared.clear()).task(),
            );
        }
        clock.advance(NOW);
        let extra = measure_extra_heap(|| timers.clear());
        assert_eq!((Arc::strong_count(&timers), timers.pending()), (1, 0));
        assert!(extra < 512 * TIMER_COUNT, "{kind:?}: {extra} extra bytes");
    }
}

/// The bytes that do not depend on the timers: a few retained pages and batches.
const FIXED_BYTES: usize = 1280 << 10;
/// Pages that are an eighth full are not packed, so this is several times a timer's size.
const BYTES_PER_LIVE_TIMER: usize = 1024;
const TEARDOWN_FIXED_BYTES: usize = 256 << 10;
/// `shutdown`, `close` and `cancel_all` collect one value for each timer.
const TEARDOWN_BYTES_PER_LIVE_TIMER: usize = 160;

#[derive(Debug)]
enum Order {
    Insertion,
    Reverse,
    Random,
}

#[derive(Debug)]
struct Burst {
    seed: u64,
    timer_count: usize,
    /// One timer in so many survives, on average.
    survivor_period: usize,
    order: Order,
    kind: ClockKind,
    ends_by_expiry: bool,
    is_cleared: bool,
}

impl Burst {
    /// Every eight seeds cover each combination of `kind`, `ends_by_expiry` and `is_cleared`.
    fn generate_all() -> impl Iterator<Item = Self> {
        let burst_count = env::var("BURSTS").map_or(8, |count| count.parse().unwrap());
        (0..burst_count).map(|seed| {
            let mut random = Rng::with_seed(seed);
            Self {
                seed,
                timer_count: random.usize(30_000..70_000),
                survivor_period: 1 << random.u32(2..16),
                order: random.choice([Order::Insertion, Order::Reverse, Order::Random]).unwrap(),
                kind: ClockKind::ALL[seed as usize & 1],
                ends_by_expiry: seed & 2 != 0,
                is_cleared: seed & 4 != 0,
            }
        })
    }

    /// Each timer's delay in milliseconds, and the indices of those that end, in order.
    fn plan_timers(&self) -> (Vec<u64>, Vec<usize>) {
        let mut random = Rng::with_seed(self.seed);
        let mut ending: Vec<_> =
            (0..self.timer_count).filter(|_| random.usize(..self.survivor_period) != 0).collect();
        match self.order {
            Order::Insertion => {}
            Order::Reverse => ending.reverse(),
            Order::Random => random.shuffle(&mut ending),
        }
        let mut delays = vec![HOUR.as_millis() as u64; self.timer_count];
        for (position, &index) in ending.iter().enumerate() {
            delays[index] = 1 + position as u64 / 1000 * 10;
        }
        (delays, ending)
    }

    fn assert_proportional(&self, live_count: usize, retained: usize, extra: usize) {
        let context = format!("with {live_count} live timers after {self:?}");
        assert!(
            retained <= FIXED_BYTES + BYTES_PER_LIVE_TIMER * live_count,
            "{retained} bytes retained {context}"
        );
        assert!(
            extra <= TEARDOWN_FIXED_BYTES + TEARDOWN_BYTES_PER_LIVE_TIMER * live_count,
            "{extra} extra bytes during teardown {context}"
        );
    }
}

fn the_heap_is_proportional_to_live_timers<T: Timers>() {
    let _guard = MEASUREMENT_LOCK.lock();
    for burst in Burst::generate_all() {
        let ((delays, ending), mut ids) =
            (burst.plan_timers(), Vec::with_capacity(burst.timer_count));
        let (timers, clock) = T::manual();
        let baseline = ALLOCATOR.current_usage();
        let add = |&delay| timers.add(burst.kind.create_deadline(&clock, ms(delay)), || {});
        ids.extend(delays.iter().map(add));
        if !burst.ends_by_expiry {
            assert!(ending.iter().all(|&index| timers.cancel(ids[index])));
        }
        timers.advance(&clock, if burst.ends_by_expiry { secs(1) } else { NOW });
        let (live_count, retained) = (burst.timer_count - ending.len(), get_growth_since(baseline));
        assert_eq!(timers.pending(), live_count);
        let extra = measure_extra_heap(|| {
            if burst.is_cleared {
                timers.clear();
            }
            drop(timers);
        });
        burst.assert_proportional(live_count, retained, extra);
    }
}

#[test]
fn the_heap_of_a_shrunk_wheel_is_proportional_to_live_timers() {
    let _guard = MEASUREMENT_LOCK.lock();
    for burst in Burst::generate_all() {
        let ((delays, ending), mut ids) =
            (burst.plan_timers(), Vec::with_capacity(burst.timer_count));
        let (baseline, mut wheel) = (ALLOCATOR.current_usage(), Wheel::new());
        ids.extend(delays.iter().map(|&tick| wheel.insert(tick, tick)));
        if burst.ends_by_expiry {
            wheel.advance(1000, drop);
        } else {
            assert!(ending.iter().all(|&index| wheel.cancel(ids[index]).is_some()));
        }
        wheel.shrink_to_fit();
        let (live_count, retained) = (burst.timer_count - ending.len(), get_growth_since(baseline));
        assert_eq!(wheel.len(), live_count);
        let extra = measure_extra_heap(|| {
            if burst.is_cleared {
                assert_eq!(wheel.drain().count(), live_count);
            }
            drop(wheel);
        });
        burst.assert_proportional(live_count, retained, extra);
    }
}

#[test]
fn a_table_with_a_few_keys_is_small() {
    let _guard = MEASUREMENT_LOCK.lock();
    let (scheduler, clock) = manual();
    let baseline = ALLOCATOR.current_usage();
    let create_tables = |_| {
        let queue = wheelwork::KeyedQueue::builder().clock(clock.clone()).build().unwrap();
        let keyed = scheduler.keyed(drop);
        for key in 0..3 {
            assert_eq!(
                (keyed.insert(key, HOUR, 0).unwrap(), queue.insert(key, HOUR, 0).unwrap()),
                (None, None)
            );
        }
        (keyed, queue)
    };
    let tables: Vec<_> = (0..500).map(create_tables).collect();
    let bytes_per_table = get_growth_since(baseline) / (2 * tables.len());
    assert!(bytes_per_table < 20_000, "{bytes_per_table}");
}

#[test]
fn close_and_drain_need_little_more_than_what_they_return() {
    const KEY_COUNT: usize = 100_000;
    let _guard = MEASUREMENT_LOCK.lock();
    let (scheduler, clock) = manual();
    let queue = wheelwork::KeyedQueue::builder().clock(clock).build().unwrap();
    let keyed = scheduler.keyed(drop);
    for key in 0..KEY_COUNT {
        let delay = ms(1 + key as u64 * 7919 % 60_000);
        assert_eq!(
            (keyed.insert(key, delay, key).unwrap(), queue.insert(key, delay, key).unwrap()),
            (None, None)
        );
    }
    let returned = KEY_COUNT * size_of::<(usize, usize)>();
    assert!(measure_extra_heap(|| drop(scheduler)) < returned / 10);
    for extra in
        [measure_extra_heap(|| drop(keyed.drain())), measure_extra_heap(|| drop(queue.close()))]
    {
        assert!(extra < returned + returned / 10, "{extra} for {returned}");
    }
}
