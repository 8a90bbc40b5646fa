//! Running a test under many schedules.

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, FailurePersistence, Runner};

/// Tries uniformly random schedules, and ones with a few random preemptions.
pub fn explore_schedules(test: fn()) {
    explore_fewer_schedules(1, test);
}

/// For a test with a long set-up: divides the number of schedules by `divisor`.
pub fn explore_fewer_schedules(divisor: usize, test: fn()) {
    let schedules = std::env::var("SCHEDULES").map_or(1500, |count| count.parse().unwrap());
    let schedules = usize::div_ceil(schedules, divisor);
    let mut config = Config::new();
    config.stack_size = 1 << 18;
    config.failure_persistence = FailurePersistence::Print;
    config.silence_warnings = true;
    Runner::new(RandomScheduler::new_from_seed(1, schedules), config.clone()).run(test);
    Runner::new(PctScheduler::new_from_seed(1, 4, schedules), config).run(test);
}
