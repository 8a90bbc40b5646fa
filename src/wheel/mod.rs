//! The timing wheel: stores values by tick and returns them when due. It knows nothing of
//! clocks, threads or locks.

mod advance;
mod arena;
mod blocks;
mod free_pages;
mod id;
mod iter;
mod levels;
mod lists;
mod location;
mod occupancy;
mod page;
mod slot;
mod timing_wheel;

pub use advance::Progress;
pub(crate) use advance::Seek;
pub(crate) use id::SERIAL_LEASE;
pub use id::TimerId;
pub use iter::{WheelIntoIter, WheelIter, WheelIterMut};
pub(crate) use page::Index;
pub use timing_wheel::Wheel;
