//! The command `wheelwork-durable`, which inspects and changes the timers of an existing store.

mod arguments;
mod escape;
mod output;
mod records;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use wheelwork_durable::{Filter, Timers};

use crate::arguments::{Arguments, Command, TimerName};
use crate::escape::escape_controls;
use crate::output::{Format, print_record, print_records};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("no store was given: pass --store, or set WHEELWORK_STORE")]
    NoStore,
    #[error("there is no {noun} of kind \"{}\" with key \"{}\"", name.kind, name.key)]
    NotFound { noun: &'static str, name: TimerName },
    #[error(transparent)]
    Store(#[from] wheelwork_durable::Error),
    #[error("cannot write to stdout: {0}")]
    Output(#[from] io::Error),
}

fn main() -> ExitCode {
    match run_command(Arguments::parse_or_exit()) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it needs.
        Err(Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            // `eprintln!` would panic on a closed pipe.
            _ = writeln!(io::stderr(), "error: {}", escape_controls(&error.to_string()));
            ExitCode::FAILURE
        }
    }
}

fn run_command(Arguments { store, json, command }: Arguments) -> Result<(), Error> {
    let location = store.filter(|location| !location.is_empty()).ok_or(Error::NoStore)?;
    let timers = Timers::connect_existing(&location)?;
    let format = if json { Format::Json } else { Format::Table };
    let report_change = |is_changed: bool, name: TimerName, noun, result| {
        if !is_changed {
            return Err(Error::NotFound { noun, name });
        }
        Ok(print_record(format, &records::describe_change(&name.kind, &name.key, result))?)
    };
    match command {
        Command::Stats => {
            let stats = timers.stats()?;
            print_records(format, stats.iter().map(|kind| Ok(records::describe_kind(kind))))
        }
        Command::List { kind, state } => {
            let filter = kind.as_deref().map_or_else(Filter::all, Filter::kind);
            let filter = state.into_iter().fold(filter, Filter::state);
            let describe = if json { records::describe_timer } else { records::summarize_timer };
            print_records(format, timers.list(filter).map(|timer| Ok(describe(&timer?))))
        }
        Command::Show(name) => {
            let timer = timers.get(&name.kind, &name.key)?;
            let timer = timer.ok_or(Error::NotFound { noun: "timer", name })?;
            Ok(print_record(format, &records::describe_timer(&timer))?)
        }
        Command::Cancel(name) => {
            report_change(timers.cancel(&name.kind, &name.key)?, name, "timer", "cancelled")
        }
        Command::Revive(name) => {
            report_change(timers.revive(&name.kind, &name.key)?, name, "parked timer", "revived")
        }
        Command::RunNow(name) => {
            let is_changed = timers.reschedule(&name.kind, &name.key, Duration::ZERO)?;
            report_change(is_changed, name, "timer", "rescheduled")
        }
    }
}
