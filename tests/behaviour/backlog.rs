//! `Stats::backlog_age`.

use crate::support::*;

#[test]
fn backlog_age_is_that_of_the_oldest_due_task_while_the_worker_is_blocked() {
    // 20,000 tasks exceed the open batches, so the oldest is in a batch first and the wheel later.
    for (kind, task_count) in
        ClockKind::ALL.into_iter().flat_map(|kind| [(kind, 5), (kind, 20_000)])
    {
        let ((scheduler, clock), latch) = (manual(), Latch::new());
        let schedule =
            |delay| scheduler.schedule(kind.create_deadline(&clock, delay), || {}).unwrap();
        let get_backlog = || {
            let stats = scheduler.stats();
            (stats.backlog, stats.backlog_age)
        };
        let oldest_ids: Vec<_> = (0..task_count).map(|_| schedule(ms(100))).collect();
        let newer_id = schedule(ms(400));
        schedule(HOUR);
        assert_eq!(get_backlog(), (0, NOW));

        let (task_clock, block) = (clock.clone(), latch.task());
        scheduler.schedule(NOW, move || (task_clock.advance(secs(1)), block()).1).unwrap();
        latch.wait_for(1);
        // A batch is in neither the wheel nor the pool while the ticker sends it.
        wait_until(|| get_backlog() == (task_count + 1, ms(900)));
        assert!(oldest_ids.into_iter().all(|id| scheduler.cancel(id)));
        wait_until(|| get_backlog() == (1, ms(600)));
        assert!(scheduler.reschedule(newer_id, HOUR));
        assert_eq!(get_backlog(), (0, NOW));
    }
}

#[test]
fn backlog_age_grows_in_real_time_and_is_zero_once_the_backlog_has_run() {
    let scheduler = wheelwork::Scheduler::builder().workers(1).build().unwrap();
    let (latch, group) = (Latch::blocking(&scheduler, 1), scheduler.group());
    (0..5).for_each(|_| _ = group.schedule(NOW, || {}).unwrap());
    wait_until(|| scheduler.stats().backlog_age >= ms(20));
    drop(latch);
    assert_eq!(group.wait_timeout(TIMEOUT).unwrap().ran, 5);
    assert_eq!(scheduler.stats().backlog_age, NOW);
}
