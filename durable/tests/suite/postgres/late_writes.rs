//! Requests and replies that the network holds up.

use std::pin::pin;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use wheelwork_durable::{Error, NoTls, Timers};

use super::proxy::{Fault, Proxy};
use crate::database::{Database, HOUR, KIND, NOW, wait_until};
use crate::manual_worker::{ManualWorker, build_worker};
use crate::overlap::assert_nothing_starts;

const DELAY: Duration = Duration::from_secs(1);

pub fn open_through_proxy(database: &Database) -> (Proxy, Timers) {
    let proxy = Proxy::to(&database.location);
    let timers = Timers::open_postgres(&proxy.url, NoTls).unwrap();
    (proxy, timers)
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn late_write_does_not_undo_a_later_call() {
    let database = Database::new();
    let (proxy, timers) = open_through_proxy(&database);
    for fault in [Fault::DeliverLate(DELAY), Fault::CommitLate(DELAY)] {
        proxy.inject("BEGIN", fault);
        assert!(matches!(timers.cancel(KIND, "a"), Err(Error::Unreachable(_))));
        timers.schedule(KIND, "a", HOUR, "").unwrap();
        proxy.wait_for_late_requests();
        assert!(timers.cancel(KIND, "a").unwrap(), "{fault:?} deleted the new timer");

        proxy.inject("BEGIN", fault);
        assert!(matches!(timers.schedule(KIND, "a", HOUR, ""), Err(Error::Unreachable(_))));
        timers.cancel(KIND, "a").unwrap();
        proxy.wait_for_late_requests();
        assert_eq!(database.count("true"), 0, "{fault:?} brought the timer back");
    }
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn calls_that_wait_for_a_locked_timer_keep_their_order() {
    let database = Database::new();
    let timers = database.open();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    timers.schedule(KIND, "a", HOUR, "").unwrap();
    let mut holder = database.sql();
    for _ in 0..5 {
        holder.execute("BEGIN; SELECT FROM timers FOR UPDATE");
        let mut first = pin!(timers.schedule_async(KIND, "a", HOUR, "first"));
        assert!(first.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        // Until the call is between two attempts.
        thread::sleep(Duration::from_millis(70));
        holder.execute("COMMIT");
        timers.schedule(KIND, "a", HOUR, "second").unwrap();
        runtime.block_on(first).unwrap();
        assert_eq!(holder.texts("SELECT payload FROM timers"), ["\"second\""]);
    }
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn timer_does_not_start_if_it_was_cancelled_while_its_claim_was_on_the_way() {
    let database = Database::new();
    let ((proxy, timers), elsewhere) = (open_through_proxy(&database), database.open());
    timers.schedule(KIND, "a", NOW, "").unwrap();
    proxy.inject("nextval", Fault::DelayReply(DELAY * 3));
    let manual = ManualWorker::start(build_worker(&timers));
    let mut sql = database.sql();
    wait_until("the claim commits", || sql.count("token IS NOT NULL") == 1);
    assert!(elsewhere.cancel(KIND, "a").unwrap());
    assert_nothing_starts(&timers, &manual);
}
