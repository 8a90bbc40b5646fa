//! The command line. The doc comments here are the text of `--help`.

use std::env;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use wheelwork_durable::State;

use crate::escape::escape_controls;

/// Inspects and changes durable timers. It never creates or migrates a store.
#[derive(Parser)]
#[command(version)]
pub struct Arguments {
    /// A postgres:// URL, or the path of a SQLite file
    // A URL may hold a password.
    #[arg(long, global = true, env = "WHEELWORK_STORE", hide_env_values = true)]
    pub store: Option<String>,
    /// Print one JSON document instead of a table
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Count the timers of each kind by state
    ///
    /// A kind whose oldest due time stays in the past has no worker, or too few.
    Stats,
    /// List timers, sorted by kind and key
    List {
        /// Only timers of this kind
        #[arg(long, allow_hyphen_values = true)]
        kind: Option<String>,
        /// Only timers in this state
        #[arg(long, value_parser = create_state_parser())]
        state: Option<State>,
    },
    /// Print one timer, with its payload and last error
    Show(TimerName),
    /// Remove a timer
    Cancel(TimerName),
    /// Make a parked timer due now, with all its attempts
    Revive(TimerName),
    /// Make any timer due now, with all its attempts
    RunNow(TimerName),
}

#[derive(Args, Debug)]
pub struct TimerName {
    /// The timer's kind
    #[arg(allow_hyphen_values = true)]
    pub kind: String,
    /// The timer's key. If it is spelled like one of the options, put `--` before the kind
    #[arg(allow_hyphen_values = true)]
    pub key: String,
}

impl Arguments {
    pub fn parse_or_exit() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            // clap quotes a rejected argument as it is, so report the error of the escaped arguments.
            let escaped = env::args_os().map(|text| escape_controls(&text.to_string_lossy()));
            Self::try_parse_from(escaped).err().unwrap_or(error).exit()
        })
    }
}

fn create_state_parser() -> impl TypedValueParser<Value = State> {
    PossibleValuesParser::new(["waiting", "due", "running", "parked"]).try_map(|name| {
        let states = [State::Waiting, State::Due, State::Running, State::Parked];
        states.into_iter().find(|state| state.to_string() == name).ok_or("unknown state")
    })
}
