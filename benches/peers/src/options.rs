//! The command line.

use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};

use crate::catalog::Size;
use crate::suite::scale::Scale;

pub const USAGE: &str = "\
Usage: wheelwork-peers [OPTION...] [PREFIX...]

Runs the workloads whose names begin with a PREFIX, or all but `survey/`.

  --list       print the workloads' names
  --grid       run each interface at each size and thread count
  --docs       rewrite the tables and charts of docs/performance.md; a PREFIX selects tables
  --smoke      run once with few timers and short waits, to check the results
  --ours       omit the peers
  --runs N     take the median of N runs
  --timers N   override the timer count
  --threads N  override the thread count

The environment variable SEED changes the random inputs.
";

/// As connections, this many fit in the common limit of 1,024 file descriptors.
const SMOKE_TIMER_COUNT: usize = 400;

pub enum Mode {
    Help,
    List,
    Tables,
    Grid,
    Docs,
    /// One run, started by the runner.
    Child {
        workload: String,
        subject: String,
    },
}

pub struct Options {
    pub mode: Mode,
    pub smoke: bool,
    pub only_ours: bool,
    pub run_count: Option<usize>,
    pub timers: Option<usize>,
    pub threads: Option<usize>,
    pub prefixes: Vec<String>,
}

impl Options {
    pub fn parse() -> Result<Self> {
        let mut arguments = pico_args::Arguments::from_env();
        let mut parse_count = |option| -> Result<_> {
            let count: Option<NonZeroUsize> = arguments
                .opt_value_from_str(option)
                .with_context(|| format!("{option} must be a positive integer"))?;
            Ok(count.map(NonZeroUsize::get))
        };
        let (run_count, timers, threads) =
            (parse_count("--runs")?, parse_count("--timers")?, parse_count("--threads")?);
        let flags = [
            ("--help", Mode::Help),
            ("--list", Mode::List),
            ("--grid", Mode::Grid),
            ("--docs", Mode::Docs),
        ];
        let mode = match arguments.opt_value_from_str("--child")? {
            Some(workload) => {
                Mode::Child { workload, subject: arguments.value_from_str("--subject")? }
            }
            None => flags
                .into_iter()
                .find(|(flag, _)| arguments.contains(*flag))
                .map_or(Mode::Tables, |(_, mode)| mode),
        };
        let (smoke, only_ours) = (arguments.contains("--smoke"), arguments.contains("--ours"));
        ensure!(
            !(only_ours && matches!(mode, Mode::Docs)),
            "--docs needs the peers, but --ours omits them"
        );
        let prefixes: Vec<_> =
            arguments.finish().iter().map(|free| free.to_string_lossy().into_owned()).collect();
        if let Some(option) = prefixes.iter().find(|prefix| prefix.starts_with('-')) {
            bail!("unexpected option {option}\n\n{USAGE}");
        }
        Ok(Self { mode, smoke, only_ours, run_count, timers, threads, prefixes })
    }

    pub fn is_selected(&self, name: &str) -> bool {
        self.prefixes.is_empty() || self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// Applies the overrides to a workload's own size. Every thread gets at least one timer.
    pub fn resolve_scale(&self, (timers, threads): Size) -> Scale {
        let timers =
            self.timers.unwrap_or(if self.smoke { timers.min(SMOKE_TIMER_COUNT) } else { timers });
        let threads = self.threads.unwrap_or(threads);
        Scale { timers: timers.max(threads), threads, smoke: self.smoke }
    }
}
