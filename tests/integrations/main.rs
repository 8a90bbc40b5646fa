//! The features that integrate with other crates, one to a file.

mod hyper_timer;
mod loopback;
mod paused_clock;
mod tokio_api;
mod tokio_runtime;
mod tower_timeout;
