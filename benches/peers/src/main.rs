//! Runs workloads over wheelwork and its peers, and prints tables of medians with the best
//! peer's figure over ours. `--help` lists the options.

mod adapters;
mod catalog;
mod charts;
mod docs;
mod grid;
mod options;
mod runner;
#[path = "../../suite/mod.rs"]
mod suite;
mod table;

use anyhow::{Result, ensure};
use options::{Mode, Options};
use runner::Runner;
use table::Table;

fn main() -> Result<()> {
    let options = Options::parse()?;
    let mut runner = Runner::new(&options);
    match &options.mode {
        Mode::Help => print!("{}", options::USAGE),
        Mode::List => {
            catalog::list_workloads().iter().for_each(|workload| println!("{}", workload.name))
        }
        Mode::Tables => print_tables(&options, &mut runner)?,
        Mode::Grid => grid::print_grid(&options, &mut runner)?,
        Mode::Docs => docs::rewrite_page(&options, &mut runner)?,
        Mode::Child { workload, subject } => runner::run_as_child(&options, workload, subject)?,
    }
    Ok(())
}

fn print_tables(options: &Options, runner: &mut Runner) -> Result<()> {
    let mut workloads = catalog::list_workloads();
    workloads.retain(|workload| options.is_selected(workload.name));
    if options.prefixes.is_empty() && !options.smoke {
        workloads
            .retain(|workload| !["survey", "netty"].iter().any(|it| workload.name.starts_with(it)));
    }
    ensure!(!workloads.is_empty(), "no workload begins with any of {:?}", options.prefixes);
    for workload in &workloads {
        let mut scales: Vec<_> =
            workload.sizes.iter().map(|&size| options.resolve_scale(size)).collect();
        scales.sort_by_key(|scale| (scale.timers, scale.threads));
        scales.dedup();
        let mut rows = Vec::new();
        for scale in scales {
            rows.extend(
                runner.measure(workload, scale)?.into_iter().filter(table::Row::is_measured),
            );
        }
        println!("{}", Table { title: workload.name, rows });
    }
    Ok(())
}
