//! Repeats, and what each other way of scheduling costs beside plain `schedule`.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, SystemTime};

use cpu_time::ProcessTime;
use wheelwork::{Listener, Outcome, Repeat, TaskInfo};

use super::measure::{create_rng, time_on_threads, time_per_operation};
use super::scale::{Figure, Scale};
use super::scheduler::measure_fire_with;
use super::schedulers::{Ours, Scheduler};
use super::tally;

pub trait Repeater: Scheduler {
    fn schedule_repeating(&self, first_delay: Duration, period: Duration, task: fn());
}

impl Repeater for Ours {
    fn schedule_repeating(&self, first_delay: Duration, period: Duration, task: fn()) {
        let policy = Repeat::every(period).starting(first_delay).missed(wheelwork::Missed::Burst);
        self.0.repeat(policy, move |_| task()).unwrap();
    }
}

/// The CPU time of a run at a period of 100 ms, and then the time between
/// runs when the period is too short for any subject.
pub fn measure_repeat<S: Repeater>(scale: Scale) -> Vec<Figure> {
    let observe = |period: Duration| {
        let scheduler = S::start();
        let mut rng = create_rng();
        let mut forks: Vec<_> = (0..scale.threads).map(|_| rng.fork()).collect();
        time_on_threads(scale.timers, &mut forks, |rng| {
            for _ in 0..scale.timers / scale.threads {
                let first_delay = scale.scale_millis(200) + period.mul_f64(rng.f64());
                scheduler.schedule_repeating(first_delay, period, || tally::record(0));
            }
        });
        thread::sleep(scale.scale_millis(500));
        let (before, cpu_time) = (tally::get_count(), ProcessTime::now());
        let window = time_per_operation(1, || thread::sleep(scale.scale_millis(1000)));
        let runs = (tally::get_count() - before) as f64;
        (cpu_time.elapsed().as_nanos() as f64 / runs, window / runs)
    };
    let cpu_time = observe(Duration::from_millis(100)).0;
    vec![
        ("run when saturated, ns", observe(Duration::from_micros(10)).1),
        ("CPU time, ns", cpu_time),
    ]
}

fn measure_fire_on(scale: Scale, builder: wheelwork::Builder) -> Vec<Figure> {
    let scheduler = builder.build().unwrap();
    let handle = scheduler.labelled("task");
    measure_fire_with(scale, |delay, word| {
        _ = handle.schedule(delay, move || tally::record(word)).unwrap()
    })
}

pub fn measure_plain(scale: Scale) -> Vec<Figure> {
    measure_fire_on(scale, Ours::builder())
}

pub fn measure_limit(scale: Scale) -> Vec<Figure> {
    measure_fire_on(scale, Ours::builder().max_pending(scale.timers))
}

pub fn measure_listener(scale: Scale) -> Vec<Figure> {
    struct Reader;
    impl Listener for Reader {
        fn after(&self, task: &TaskInfo, outcome: Outcome) {
            black_box((task.label(), task.lateness(), outcome));
        }
    }
    measure_fire_on(scale, Ours::builder().listener(Reader))
}

pub fn measure_submit(scale: Scale) -> Vec<Figure> {
    let scheduler = Ours::start().0;
    measure_fire_with(scale, |delay, word| {
        _ = scheduler.submit(delay, move || tally::record(word)).unwrap()
    })
}

pub fn measure_retry(scale: Scale) -> Vec<Figure> {
    let scheduler = Ours::start().0;
    measure_fire_with(scale, |delay, word| {
        let attempt = move |_: &mut _| {
            tally::record(word);
            Ok::<_, ()>(())
        };
        scheduler.retry(delay, [Duration::from_secs(1)], attempt).unwrap();
    })
}

pub fn measure_group(scale: Scale) -> Vec<Figure> {
    let scheduler = Ours::start().0;
    let group = scheduler.group();
    measure_fire_with(scale, |delay, word| {
        _ = group.schedule(delay, move || tally::record(word)).unwrap()
    })
}

pub fn measure_wall_clock(scale: Scale) -> Vec<Figure> {
    let scheduler = Ours::start().0;
    measure_fire_with(scale, |delay, word| {
        scheduler.schedule(SystemTime::now() + delay, move || tally::record(word)).unwrap();
    })
}
