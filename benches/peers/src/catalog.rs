//! Each workload's name, sizes and subjects.

use crate::adapters::keyed::{DelayMap, TokioUtil};
use crate::adapters::timers::{Pingora, Tokio};
use crate::adapters::wheels::{Bitwheel, Grommet, Heap, Nexus, TimerQueue};
use crate::adapters::{
    self,
    schedulers::{ThreadPool, Timerwheel},
};
use crate::suite::keyed::KeyedTimers;
use crate::suite::queue::Queue;
use crate::suite::scale::{Figure, K, M, OURS, Scale};
use crate::suite::schedulers::{FineTick, Scheduler};
use crate::suite::survey::Input;
use crate::suite::timers::AsyncTimer;
use crate::suite::wheels::Wheel;
use crate::suite::{
    features, future, http, keyed, lateness, purgatory, queue, scheduler, schedulers, sparse,
    survey, timers, wheel, wheels,
};

/// The subject that the runner takes from a build with `--cfg tokio_unstable`.
pub const ALTERNATIVE_TIMER: &str = "tokio-alt";

/// A timer count and a thread count.
pub type Size = (usize, usize);

pub struct Subject {
    pub name: &'static str,
    /// Returns no figures for a scale that the subject does not support.
    pub run: Box<dyn Fn(Scale) -> Vec<Figure>>,
}

pub struct Workload {
    pub name: &'static str,
    pub sizes: Vec<Size>,
    /// The first is ours.
    pub subjects: Vec<Subject>,
    pub run_count: usize,
}

impl Subject {
    fn new(name: &'static str, run: impl Fn(Scale) -> Vec<Figure> + 'static) -> Self {
        Self { name, run: Box::new(run) }
    }
}

impl Workload {
    fn new(name: &'static str, sizes: &[Size], subjects: Vec<Subject>) -> Self {
        Self { name, sizes: sizes.to_vec(), subjects, run_count: 3 }
    }

    /// For a workload whose runs last about 10 s or more.
    fn with_single_run(self) -> Self {
        Self { run_count: 1, ..self }
    }
}

/// Instantiates a generic workload for each subject, with any arguments after the scale.
macro_rules! over {
    ($module:ident::$run:ident $arguments:tt: $($subject:ty),+) => {
        vec![$(over!(@one $module::$run $arguments $subject)),+]
    };
    (@one $module:ident::$run:ident($($argument:expr),*) $subject:ty) => {
        Subject::new(<$subject>::NAME, move |scale| $module::$run::<$subject>(scale, $($argument),*))
    };
}

macro_rules! over_wheels {
    ($($call:tt)+) => { over!($($call)+: wheels::Ours, Grommet, TimerQueue, Nexus) };
}

macro_rules! over_schedulers {
    ($($call:tt)+) => {
        over!($($call)+: schedulers::Ours, ThreadPool, Timerwheel, adapters::schedulers::Tokio)
    };
}

macro_rules! over_async_timers {
    ($module:ident::$run:ident $(, $peer:ty)?) => {{
        let mut subjects = over!($module::$run(): timers::Ours, Tokio $(, $peer)?);
        subjects.insert(2, Subject::new(ALTERNATIVE_TIMER, $module::$run::<Tokio>));
        subjects
    }};
}

macro_rules! over_keyed {
    ($run:ident, $ours:ident<$key:ty>) => { over!(keyed::$run(): keyed::$ours<$key>, TokioUtil<$key>, DelayMap<$key>) };
}

pub fn list_workloads() -> Vec<Workload> {
    let groups = [
        list_async,
        list_keyed_and_queues,
        list_scheduler,
        list_netty,
        list_features,
        list_wheel,
        list_survey,
    ];
    groups.iter().flat_map(|list_group| list_group()).collect()
}

pub fn find_workload(name: &str) -> anyhow::Result<Workload> {
    let workload = list_workloads().into_iter().find(|workload| workload.name == name);
    workload.ok_or_else(|| anyhow::anyhow!("no workload is named {name:?}"))
}

fn list_async() -> Vec<Workload> {
    let create_sizes = [(2 * K, 1), (2 * K, 2), (800 * K, 1), (800 * K, 2)];
    vec![
        Workload::new(
            "async/create",
            &create_sizes,
            over_async_timers!(future::measure_create, Pingora),
        ),
        Workload::new(
            "async/handover",
            &create_sizes,
            over_async_timers!(future::measure_handover, Pingora),
        ),
        Workload::new(
            "async/reset",
            &[(2 * K, 1), (500 * K, 1)],
            over_async_timers!(future::measure_reset),
        ),
        Workload::new(
            "async/timeout",
            &[(K, 2), (100 * K, 2)],
            over_async_timers!(future::measure_timeout, Pingora),
        ),
        Workload::new(
            "async/wake",
            &[(200 * K, 2)],
            over_async_timers!(future::measure_wake, Pingora),
        ),
        Workload::new(
            "async/hyper",
            &[(K, 2)],
            over_async_timers!(http::measure_requests, Pingora),
        ),
    ]
}

fn list_keyed_and_queues() -> Vec<Workload> {
    let sizes = [(20 * K, 1), (2 * M, 1), (2 * M, 2), (2 * M, 8)];
    vec![
        Workload::new("keyed/life", &sizes, over_keyed!(measure_life, Ours<u64>)),
        Workload::new("keyed/expire", &sizes[..2], over_keyed!(measure_expiry, Ours<u64>)),
        Workload::new("keyed/strings/life", &sizes, over_keyed!(measure_life, Ours<String>)),
        Workload::new(
            "keyed/strings/expire",
            &sizes[..2],
            over_keyed!(measure_expiry, Ours<String>),
        ),
        Workload::new("keyed-queue/life", &sizes, over_keyed!(measure_life, OurQueue<u64>)),
        Workload::new(
            "keyed-queue/expire",
            &sizes[..2],
            over_keyed!(measure_expiry, OurQueue<u64>),
        ),
        Workload::new(
            "keyed-queue/strings/life",
            &sizes,
            over_keyed!(measure_life, OurQueue<String>),
        ),
        Workload::new(
            "keyed-queue/strings/expire",
            &sizes[..2],
            over_keyed!(measure_expiry, OurQueue<String>),
        ),
        Workload::new(
            "queue/fill-and-drain",
            &[(10 * K, 1), (10 * K, 4), (M, 1), (M, 4)],
            over!(queue::measure_fill_and_drain(): queue::Ours, adapters::queue::Heap),
        ),
    ]
}

fn list_scheduler() -> Vec<Workload> {
    let new_long =
        |name, sizes: &[Size], subjects| Workload::new(name, sizes, subjects).with_single_run();
    let busy_sizes = [(M, 8), (M, 32)];
    vec![
        new_long(
            "scheduler/timeouts",
            &[(M, 1), (M, 2)],
            over_schedulers!(scheduler::measure_timeouts()),
        ),
        new_long(
            "scheduler/timeouts-busy",
            &busy_sizes,
            over!(scheduler::measure_timeouts(): schedulers::Ours),
        ),
        new_long(
            "scheduler/replies",
            &[(200 * K, 1)],
            over_schedulers!(scheduler::measure_replies()),
        ),
        Workload::new("scheduler/fire", &[(4 * M, 1)], over_schedulers!(scheduler::measure_fire())),
        Workload::new("scheduler/burst", &[(M, 1)], over_schedulers!(scheduler::measure_burst())),
        new_long(
            "scheduler/purgatory-fast",
            &[(M, 1)],
            over_schedulers!(purgatory::measure_purgatory(20.0, 60.0)),
        ),
        new_long(
            "scheduler/purgatory-slow",
            &[(M, 1)],
            over_schedulers!(purgatory::measure_purgatory(200.0, 400.0)),
        ),
        Workload::new(
            "scheduler/repeat",
            &[(K, 1), (100 * K, 1)],
            over!(features::measure_repeat(): schedulers::Ours, ThreadPool),
        ),
        new_long("lateness/spread", &[(4 * M, 1)], over_schedulers!(lateness::measure_lateness())),
        new_long(
            "lateness/large",
            &[(10 * M, 1)],
            over!(lateness::measure_lateness(): schedulers::Ours),
        ),
        new_long("lateness/fine-tick", &[(M, 1)], over!(lateness::measure_lateness(): FineTick)),
        new_long(
            "lateness/busy",
            &busy_sizes,
            over_schedulers!(lateness::measure_lateness_when_busy()),
        ),
    ]
}

/// Apart from the scheduler's other peers, which need no Java.
fn list_netty() -> Vec<Workload> {
    type Measure = fn(Scale) -> Vec<Figure>;
    let create = |name: &'static str, sizes: &[Size], figure_name, measure_ours: Measure| {
        let workload = name.trim_start_matches("netty/");
        let run_netty = move |scale| adapters::netty::run_workload(workload, figure_name, scale);
        Workload::new(
            name,
            sizes,
            vec![Subject::new(OURS, measure_ours), Subject::new("Netty", run_netty)],
        )
    };
    let pair = "cancel and arm, ns";
    vec![
        create(
            "netty/timeouts",
            &[(M, 1), (M, 2)],
            pair,
            scheduler::measure_timeouts::<schedulers::Ours>,
        ),
        create(
            "netty/replies",
            &[(200 * K, 1)],
            pair,
            scheduler::measure_replies::<schedulers::Ours>,
        ),
        create(
            "netty/fire",
            &[(4 * M, 1)],
            "task, ns",
            scheduler::measure_fire::<schedulers::Ours>,
        ),
        create("netty/burst", &[(M, 1)], "drain, ms", scheduler::measure_burst::<schedulers::Ours>),
    ]
}

fn list_features() -> Vec<Workload> {
    let compare_with_plain = |name, run: fn(Scale) -> Vec<Figure>| {
        let subjects =
            vec![Subject::new(OURS, run), Subject::new("plain schedule", features::measure_plain)];
        Workload::new(name, &[(10 * K, 1), (4 * M, 1)], subjects)
    };
    vec![
        compare_with_plain("feature/submit", features::measure_submit),
        compare_with_plain("feature/retry", features::measure_retry),
        compare_with_plain("feature/group", features::measure_group),
        compare_with_plain("feature/listener", features::measure_listener),
        compare_with_plain("feature/limit", features::measure_limit),
        compare_with_plain("feature/wall-clock", features::measure_wall_clock),
    ]
}

fn list_wheel() -> Vec<Workload> {
    let mut sparse_subjects = over_wheels!(sparse::measure_sparse());
    // The smallest slot capacity that holds the timers without moving one to a later slot.
    sparse_subjects.push(Subject::new(Bitwheel::<8>::NAME, |scale| match scale.timers {
        ..128 => sparse::measure_sparse::<Bitwheel<8>>(scale),
        128..=sparse::SLOT_COUNT => sparse::measure_sparse::<Bitwheel<64>>(scale),
        _ => Vec::new(),
    }));
    vec![
        Workload::new(
            "wheel/life",
            &[(K, 1), (20 * K, 1), (300 * K, 1), (6 * M, 1)],
            over_wheels!(wheel::measure_life()),
        ),
        Workload::new(
            "wheel/instant",
            &[(300, 1), (M, 1)],
            over!(wheel::measure_life(): wheels::OursInInstants, Nexus),
        ),
        Workload::new("wheel/heap", &[(M, 1)], over!(wheel::measure_life(): wheels::Ours, Heap)),
        Workload::new("wheel/sparse", &[(100, 1), (K, 1)], sparse_subjects),
        Workload::new("wheel/churn", &[(M, 1), (10 * M, 1)], over_wheels!(wheel::measure_churn())),
        Workload::new(
            "wheel/longest-tick",
            &[(8 * M, 1)],
            over_wheels!(wheel::measure_longest_tick()),
        ),
        Workload::new("wheel/huge", &[(100 * M, 1)], over!(wheel::measure_life(): wheels::Ours))
            .with_single_run(),
    ]
}

fn list_survey() -> Vec<Workload> {
    let sizes = [(K, 1), (M, 1)];
    let on_wheels =
        |name, input| Workload::new(name, &sizes, over_wheels!(survey::measure_wheel(input)));
    let on_schedulers = |name, sizes: &[Size], input| {
        Workload::new(name, sizes, over_schedulers!(survey::measure_arm_and_cancel(input)))
    };
    vec![
        on_wheels("survey/wheel/log-uniform", Input::LogUniform),
        on_wheels("survey/wheel/fixed-delay", Input::FixedDelay),
        on_wheels("survey/wheel/cancel-in-order", Input::CancelInOrder),
        on_wheels("survey/wheel/cancel-in-reverse", Input::CancelInReverse),
        on_wheels("survey/wheel/reschedule-earlier", Input::RescheduleEarlier),
        Workload::new(
            "survey/wheel/sparse-jumps",
            &[(K, 1)],
            over_wheels!(survey::measure_sparse_jumps()),
        ),
        on_schedulers("survey/scheduler/fixed-delay", &sizes, Input::FixedDelay),
        on_schedulers("survey/scheduler/log-uniform", &sizes, Input::LogUniform),
        on_schedulers("survey/scheduler/cancel-in-order", &sizes, Input::CancelInOrder),
        on_schedulers("survey/scheduler/cancel-in-reverse", &sizes, Input::CancelInReverse),
        on_schedulers("survey/scheduler/reschedule-earlier", &sizes, Input::RescheduleEarlier),
        on_schedulers(
            "survey/scheduler/cancel-elsewhere",
            &[(K, 2), (M, 2)],
            Input::CancelElsewhere,
        ),
        on_schedulers("survey/scheduler/big-captures", &sizes, Input::BigCaptures),
        on_schedulers("survey/scheduler/survivors", &sizes, Input::Survivors),
        Workload::new(
            "survey/queue/lone-value",
            &[(1, 1)],
            over!(queue::measure_lone_value(): queue::Ours, adapters::queue::Heap),
        ),
        Workload::new(
            "survey/scheduler/slow-tasks",
            &[(50 * K, 1)],
            over_schedulers!(survey::measure_slow_tasks()),
        ),
        Workload::new(
            "survey/scheduler/round-trip",
            &[(1, 1)],
            over_schedulers!(survey::measure_round_trip()),
        ),
        Workload::new(
            "survey/scheduler/create-and-drop",
            &[(1, 1)],
            over_schedulers!(survey::measure_create_and_drop()),
        ),
    ]
}
