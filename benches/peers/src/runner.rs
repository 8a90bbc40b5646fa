//! Runs each subject in a child process, so that none inherits another's heap or threads.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::catalog::{ALTERNATIVE_TIMER, Workload, find_workload};
use crate::options::Options;
use crate::suite::measure::compute_medians;
use crate::suite::scale::Scale;
use crate::table::Row;

pub struct Runner<'a> {
    options: &'a Options,
    unstable_executable: Option<PathBuf>,
    /// The tables and charts of the docs share runs.
    results: HashMap<(&'static str, Scale), Vec<Row>>,
}

impl<'a> Runner<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, unstable_executable: None, results: HashMap::new() }
    }

    /// Returns a row of medians per figure.
    pub fn measure(&mut self, workload: &Workload, scale: Scale) -> Result<Vec<Row>> {
        if let Some(rows) = self.results.get(&(workload.name, scale)) {
            return Ok(rows.clone());
        }
        let subject_count = if self.options.only_ours { 1 } else { workload.subjects.len() };
        let mut runs = vec![Vec::new(); subject_count];
        for _ in
            0..self.options.run_count.unwrap_or(if scale.smoke { 1 } else { workload.run_count })
        {
            // Subjects alternate, so that a period of noise affects them all.
            for (subject, runs) in workload.subjects.iter().zip(&mut runs) {
                runs.push(self.run_child(workload.name, subject.name, scale)?);
            }
        }
        let medians: Vec<_> = runs.iter().map(|runs| compute_medians(runs)).collect();
        let create_row = |(index, (label, _)): (usize, &(String, f64))| {
            let cells = workload.subjects.iter().zip(&medians).filter_map(|(subject, figures)| {
                figures
                    .get(index)
                    .filter(|(_, value)| !value.is_nan())
                    .map(|&(_, value)| (subject.name, value))
            });
            Row { label: label.clone(), scale, cells: cells.collect() }
        };
        let rows: Vec<_> = medians[0].iter().enumerate().map(create_row).collect();
        self.results.insert((workload.name, scale), rows.clone());
        Ok(rows)
    }

    fn run_child(
        &mut self,
        workload: &str,
        subject: &str,
        scale: Scale,
    ) -> Result<Vec<(String, f64)>> {
        let executable = match (subject, &self.unstable_executable) {
            (ALTERNATIVE_TIMER, Some(path)) => path.clone(),
            (ALTERNATIVE_TIMER, None) => {
                self.unstable_executable.insert(build_with_tokio_unstable()?).clone()
            }
            _ => env::current_exe()?,
        };
        let output = Command::new(executable)
            .args(["--child", workload, "--subject", subject])
            .args(["--timers", &scale.timers.to_string(), "--threads", &scale.threads.to_string()])
            .args(scale.smoke.then_some("--smoke"))
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(
            output.status.success(),
            "{subject} failed at {workload}, {scale:?}: {}",
            output.status
        );
        let parse_figure = |line: &str| {
            let (name, value) = line
                .split_once('=')
                .with_context(|| format!("expected NAME=VALUE, got {line:?}"))?;
            Ok((name.to_owned(), value.parse()?))
        };
        String::from_utf8(output.stdout)?.lines().map(parse_figure).collect()
    }
}

/// The cfg adds a branch to each of tokio's timer operations and counters to each task poll, so
/// only the alternative timer runs from this second build.
fn build_with_tokio_unstable() -> Result<PathBuf> {
    let package_directory = Path::new(env!("CARGO_MANIFEST_DIR"));
    let target_directory = package_directory.join("target/tokio-unstable");
    let rustflags = format!("{} --cfg tokio_unstable", env::var("RUSTFLAGS").unwrap_or_default());
    let status = Command::new(env!("CARGO"))
        .args(["build", "--release", "--target-dir"])
        .arg(&target_directory)
        .env("RUSTFLAGS", rustflags)
        .current_dir(package_directory)
        .status()?;
    ensure!(status.success(), "the build with --cfg tokio_unstable failed: {status}");
    Ok(target_directory.join("release").join(env!("CARGO_BIN_NAME")))
}

/// The child's side of [`Runner::run_child`].
pub fn run_as_child(options: &Options, workload: &str, subject_name: &str) -> Result<()> {
    ensure!(
        cfg!(tokio_unstable) == (subject_name == ALTERNATIVE_TIMER),
        "--cfg tokio_unstable must be set for {ALTERNATIVE_TIMER} and no other subject, got {subject_name}"
    );
    let workload = find_workload(workload)?;
    let subject = workload.subjects.iter().find(|subject| subject.name == subject_name);
    let subject =
        subject.with_context(|| format!("{} has no subject {subject_name:?}", workload.name))?;
    for (name, value) in (subject.run)(options.resolve_scale(workload.sizes[0])) {
        println!("{name}={value}");
    }
    Ok(())
}
