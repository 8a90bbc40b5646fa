//! [`Timer`] as hyper's timer.

use std::pin::Pin;
use std::time::{Duration, Instant};

use hyper::rt;

use super::sleep::Sleep;
use super::timer::Timer;

impl rt::Sleep for Sleep {}

/// Needs the `hyper` feature. Pass a clone to the `timer` method of any hyper builder.
impl rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Timer::sleep(self, duration))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Timer::sleep(self, deadline))
    }

    fn now(&self) -> Instant {
        Timer::now(self)
    }

    /// Reuses the allocation of a sleep that this timer created, and replaces any other.
    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, new_deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<Sleep>() {
            Some(mut own) if own.is_on_timer(self) => own.reset(new_deadline),
            _ => *sleep = rt::Timer::sleep_until(self, new_deadline),
        }
    }
}
