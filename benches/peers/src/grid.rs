//! Every interface at every size, from every number of threads.

use anyhow::{Result, ensure};

use crate::catalog::list_workloads;
use crate::options::Options;
use crate::runner::Runner;
use crate::suite::scale::{K, M};
use crate::table::{format_count, format_value};

const TIMER_COUNTS: [usize; 4] = [1, K, M, 10 * M];
const THREAD_COUNTS: [usize; 4] = [1, 2, 8, 32];

/// Prefixes of the workloads that represent the interfaces.
const INTERFACES: [&str; 10] = [
    "async/create",
    "async/reset",
    "async/timeout",
    "keyed/life",
    "keyed-queue/life",
    "queue",
    "scheduler/fire",
    "scheduler/repeat",
    "feature",
    "survey/scheduler/fixed-delay",
];

/// Prints a Markdown table with each workload's first figure and its ratio.
pub fn print_grid(options: &Options, runner: &mut Runner) -> Result<()> {
    let mut workloads = list_workloads();
    workloads.retain(|workload| {
        options.is_selected(workload.name)
            && INTERFACES.iter().any(|prefix| workload.name.starts_with(prefix))
    });
    ensure!(!workloads.is_empty(), "the grid has {INTERFACES:?}, got {:?}", options.prefixes);
    let timer_counts = options.timers.map_or(TIMER_COUNTS.to_vec(), |count| vec![count]);
    let thread_counts = options.threads.map_or(THREAD_COUNTS.to_vec(), |count| vec![count]);

    let headings: String =
        thread_counts.iter().map(|count| format!(" threads: {count} |")).collect();
    println!("| ns (ratio) | timers |{headings}\n|---|--:|{}", "--:|".repeat(thread_counts.len()));
    for mut workload in workloads {
        workload.run_count = 1;
        for &timers in &timer_counts {
            let mut line = format!(
                "| {} | {} |",
                workload.name,
                format_count(options.resolve_scale((timers, 1)).timers)
            );
            for &threads in &thread_counts {
                let row =
                    runner.measure(&workload, options.resolve_scale((timers, threads)))?.remove(0);
                let ratio = row.format_ratio().map(|ratio| format!(" ({ratio})"));
                line +=
                    &format!(" {}{} |", format_value(row.cells[0].1), ratio.unwrap_or_default());
            }
            println!("{line}");
        }
    }
    Ok(())
}
