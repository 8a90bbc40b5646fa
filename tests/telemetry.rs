//! The `tracing` and `metrics` features.

#[expect(unused, reason = "other tests use the rest")]
mod support;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use support::*;
use tracing::{Dispatch, Id, span::Attributes};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use wheelwork::{Due, Handle, Repeat, Scheduler};

impl io::Write for Log<String> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(String::from_utf8_lossy(line).trim().to_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_task_runs_in_a_span_of_its_own_and_its_panic_is_an_event() {
    let lines = Log::<String>::new();
    let writer = lines.clone();
    tracing_subscriber::fmt()
        .with_writer(move || writer.clone())
        .without_time()
        .with_target(false)
        .init();
    let (scheduler, clock) = manual();
    tracing::info_span!("request", id = 7).in_scope(|| {
        scheduler.repeat(Repeat::every(ms(2)), |_| tracing::info!("repeat")).unwrap();
        scheduler.labelled("report\n").schedule(ms(3), panic_silently).unwrap();
        let twice = |mut due: Due<(), bool>| {
            tracing::info!("due");
            _ = std::mem::take(due.value_mut()) && due.again(NOW);
        };
        scheduler.labelled("key").keyed(twice).insert((), ms(1), true).unwrap();
    });
    scheduler.schedule(ms(5), || tracing::info!("alone")).unwrap();
    clock.advance(ms(5));
    let expected = [
        r#"INFO task{label="key"}: due"#,
        r#"INFO task{label="key"}: due"#,
        "INFO task: repeat",
        r#"ERROR task{label="report\n"}: caught a panic panic="boom""#,
        "INFO task: repeat",
        "INFO alone",
    ];
    // The other test's panic may be logged too.
    let events = lines.take().into_iter().filter(|line| !line.starts_with("ERROR caught"));
    assert_eq!(events.collect::<Vec<_>>(), expected);
}

/// Counts open spans, and the links between spans.
#[derive(Clone, Default)]
struct SpanCounts(Arc<[AtomicUsize; 2]>);

impl<S: tracing::Subscriber> Layer<S> for SpanCounts {
    fn on_new_span(&self, _: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        self.0[0].fetch_add(1, SeqCst);
    }

    fn on_close(&self, _: Id, _: Context<'_, S>) {
        self.0[0].fetch_sub(1, SeqCst);
    }

    fn on_follows_from(&self, _: &Id, _: &Id, _: Context<'_, S>) {
        self.0[1].fetch_add(1, SeqCst);
    }
}

/// Makes `subscriber` the default on the scheduler's only worker.
fn install_on_worker(scheduler: &Scheduler, subscriber: impl Into<Dispatch> + Send + 'static) {
    let install = || std::mem::forget(tracing::dispatcher::set_default(&subscriber.into()));
    scheduler.submit(NOW, install).unwrap().join().unwrap();
}

#[test]
fn a_pending_timer_links_to_its_origin_and_does_not_keep_it_open() {
    fn schedule_next(handle: Handle) {
        let _span = tracing::info_span!("poll").entered();
        handle.clone().schedule(secs(1), || schedule_next(handle)).unwrap();
    }
    fn insert_key(handle: Handle) {
        let put_back =
            |due: Due<(), ()>| _ = tracing::info_span!("poll").in_scope(|| due.again(secs(1)));
        let _span = tracing::info_span!("poll").entered();
        handle.keyed(put_back).insert((), secs(1), ()).unwrap();
    }
    for start in [schedule_next, insert_key] {
        let ((scheduler, clock), counts) = (manual(), SpanCounts::default());
        let dispatch = Dispatch::new(tracing_subscriber::registry().with(counts.clone()));
        install_on_worker(&scheduler, dispatch.clone());
        tracing::dispatcher::with_default(&dispatch, || start(scheduler.handle()));
        clock.advance(secs(300));
        let [open_spans, links] = counts.0.each_ref().map(|count| count.load(SeqCst));
        assert_eq!((open_spans, links), (1, 301));
    }
}

#[test]
fn stats_reach_the_recorder() {
    let recorder = DebuggingRecorder::new();
    let builder = Scheduler::builder().name("orders").workers(1).max_pending(5);
    let (scheduler, clock) = metrics::with_local_recorder(&recorder, || manual_with(builder));
    let own = clock.clone();
    scheduler.schedule(ms(1), move || own.advance(secs(2))).unwrap();
    scheduler.schedule(ms(1), panic_silently).unwrap();
    scheduler.keyed(drop).insert((), ms(2), ()).unwrap();
    scheduler.schedule(HOUR, || {}).unwrap();
    let cancelled = scheduler.schedule(HOUR, || {}).unwrap();
    assert!(scheduler.schedule(HOUR, || {}).is_err() && scheduler.cancel(cancelled));
    clock.advance(ms(1));

    let snapshot = recorder.snapshotter().snapshot().into_vec();
    let values = snapshot.iter().map(|(key, _, _, value)| {
        assert!(key.key().labels().eq([&metrics::Label::new("scheduler", "orders")]));
        let values = match value {
            DebugValue::Counter(count) => vec![*count as f64],
            DebugValue::Gauge(level) => vec![level.0],
            DebugValue::Histogram(samples) => samples.iter().map(|sample| sample.0).collect(),
        };
        (key.key().name(), values)
    });
    let expected = [
        ("wheelwork_scheduled_total", vec![5.0]),
        ("wheelwork_ran_total", vec![2.0]),
        ("wheelwork_cancelled_total", vec![1.0]),
        ("wheelwork_refused_total", vec![1.0]),
        ("wheelwork_panicked_total", vec![1.0]),
        ("wheelwork_pending", vec![1.0]),
        ("wheelwork_backlog", vec![0.0]),
        ("wheelwork_lateness_seconds", vec![0.0, 2.0, 1.999]),
    ];
    assert_eq!(values.collect::<BTreeMap<_, _>>(), expected.into());
}

#[test]
fn a_panicking_subscriber_costs_no_task() {
    struct Panics;
    impl<S: tracing::Subscriber> Layer<S> for Panics {
        fn on_exit(&self, _: &Id, _: Context<'_, S>) {
            panic_silently();
        }
    }
    let (scheduler, _) = manual();
    install_on_worker(&scheduler, tracing_subscriber::registry().with(Panics));
    assert_eq!(scheduler.labelled("task").submit(NOW, || 7).unwrap().join().unwrap(), 7);
}

#[test]
fn the_backlogs_of_schedulers_with_one_name_add_up() {
    let recorder = DebuggingRecorder::new();
    // A snapshot resets the gauge, so the value is the sum of all snapshots.
    let total = Cell::new(0.0);
    let read_gauge = || {
        for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
            if let ("wheelwork_backlog", DebugValue::Gauge(change)) = (key.key().name(), value) {
                total.set(total.get() + change.0);
            }
        }
        total.get()
    };
    let [first, second] = [3, 5].map(|backlog| {
        let build = || Scheduler::builder().name("orders").workers(1).build().unwrap();
        let scheduler = metrics::with_local_recorder(&recorder, build);
        let latch = Latch::blocking(&scheduler, 1);
        (0..backlog).for_each(|_| _ = scheduler.schedule(NOW, || {}).unwrap());
        (latch, scheduler)
    });
    wait_until(|| read_gauge() == 8.0);
    drop(first);
    assert_eq!(read_gauge(), 5.0);
    drop(second);
    assert_eq!(read_gauge(), 0.0);
}
