//! Selects the rows of `docs/performance.md`, and rewrites its tables and charts.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use plotters::chart::SeriesLabelPosition;

use crate::catalog::{Size, find_workload};
use crate::charts::draw_chart;
use crate::options::Options;
use crate::runner::Runner;
use crate::suite::scale::{K, M};
use crate::table::{Row, Table, format_count};

/// A workload, its size, and the names of the figures to show.
type Selection = (&'static str, Size, &'static [&'static str]);

/// Each table's marker and rows. Together they must run in about 20 minutes.
#[rustfmt::skip]
const TABLES: [(&str, &[Selection]); 8] = [
    ("async", &[
        ("async/create", (2 * K, 1), &["sleep, ns"]),
        ("async/create", (2 * K, 2), &["sleep, ns"]),
        ("async/create", (800 * K, 1), &["sleep, ns"]),
        ("async/create", (800 * K, 2), &["sleep, ns"]),
        ("async/handover", (2 * K, 1), &["sleep, ns"]),
        ("async/handover", (800 * K, 1), &["sleep, ns"]),
        ("async/reset", (2 * K, 1), &["sleep, ns"]),
        ("async/reset", (500 * K, 1), &["sleep, ns"]),
        ("async/timeout", (K, 2), &["overhead, ns"]),
        ("async/timeout", (100 * K, 2), &["overhead, ns"]),
        ("async/wake", (200 * K, 2), &["CPU time, ns"]),
        ("async/hyper", (K, 2), &["request, ns"]),
    ]),
    ("keyed", &[
        ("keyed/life", (20 * K, 1), &["life, ns"]),
        ("keyed/life", (2 * M, 1), &["life, ns", "insert, ns", "memory, bytes"]),
        ("keyed/life", (2 * M, 2), &["life, ns"]),
        ("keyed/expire", (2 * M, 1), &["expire, ns"]),
        ("keyed/strings/life", (2 * M, 1), &["life, ns"]),
        ("keyed-queue/life", (2 * M, 1), &["life, ns"]),
        ("keyed-queue/expire", (2 * M, 1), &["expire, ns"]),
    ]),
    ("queue", &[
        ("queue/fill-and-drain", (10 * K, 1), &["both, ns"]),
        ("queue/fill-and-drain", (M, 4), &["both, ns", "insert, ns"]),
    ]),
    ("scheduler", &[
        ("scheduler/timeouts", (M, 1), &["cancel and arm, ns", "memory, bytes"]),
        ("scheduler/replies", (200 * K, 1), &["cancel and arm, ns"]),
        ("scheduler/fire", (4 * M, 1), &["task, ns"]),
        ("scheduler/burst", (M, 1), &["drain, ms"]),
    ]),
    ("lateness", &[
        ("lateness/spread", LATENESS_SIZE, &["p50, ms", "p99.9, ms", "early, tasks"]),
        ("lateness/busy", (M, 8), &["p50, ms", "p99, ms"]),
    ]),
    ("netty", &[
        ("netty/timeouts", (M, 1), &["cancel and arm, ns"]),
        ("netty/timeouts", (M, 2), &["cancel and arm, ns"]),
        ("netty/replies", (200 * K, 1), &["cancel and arm, ns"]),
        ("netty/fire", (4 * M, 1), &["task, ns"]),
        ("netty/burst", (M, 1), &["drain, ms"]),
    ]),
    ("feature", &[
        ("feature/submit", (4 * M, 1), &["task, ns"]),
        ("feature/retry", (4 * M, 1), &["task, ns"]),
        ("feature/group", (4 * M, 1), &["task, ns"]),
        ("feature/listener", (4 * M, 1), &["task, ns"]),
        ("feature/limit", (4 * M, 1), &["task, ns"]),
        ("feature/wall-clock", (4 * M, 1), &["task, ns"]),
    ]),
    ("wheel", &[
        ("wheel/life", (20 * K, 1), &["life, ns"]),
        ("wheel/life", (6 * M, 1), &["life, ns", "insert, ns", "memory, bytes"]),
        ("wheel/sparse", (K, 1), &["insert, ns", "memory, bytes"]),
        ("wheel/instant", (K, 1), &["life, ns"]),
        ("wheel/instant", (M, 1), &["life, ns"]),
        ("wheel/longest-tick", (8 * M, 1), &["longest tick, ms"]),
    ]),
];

const LATENESS_SIZE: Size = (4 * M, 1);

pub fn rewrite_page(options: &Options, runner: &mut Runner) -> Result<()> {
    let names = TABLES.map(|(name, _)| name);
    ensure!(
        names.iter().any(|name| options.is_selected(name)),
        "the tables are {names:?}, got {:?}",
        options.prefixes
    );
    let mut measure_row = |name: &str, size: Size, figure: &str| {
        let mut workload = find_workload(name)?;
        // Repeating the runs of the scheduler's peers would exceed the 20 minutes.
        if name.starts_with("scheduler") || name == "wheel/longest-tick" {
            workload.run_count = 1;
        }
        let rows = runner.measure(&workload, options.resolve_scale(size))?;
        rows.into_iter()
            .find(|row| row.label == figure)
            .with_context(|| format!("{name} has no figure {figure:?}"))
    };
    for (name, selections) in TABLES.into_iter().filter(|(name, _)| options.is_selected(name)) {
        let mut rows = Vec::new();
        for &(workload, size, figures) in selections {
            for figure in figures {
                let label = format!("`{workload}`: {figure}");
                rows.push(Row { label, ..measure_row(workload, size, figure)? });
            }
        }
        let markdown = Table { title: "workload", rows }.to_string();
        println!("{markdown}");
        replace_table(name, &markdown)?;
        match name {
            "wheel" => draw_life_chart(&mut measure_row)?,
            "lateness" => draw_lateness_chart(&mut measure_row)?,
            _ => {}
        }
    }
    Ok(())
}

fn get_docs_path(file_name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(file_name)
}

/// Replaces the text between `<!-- NAME -->` and the next `<!-- end -->`.
fn replace_table(name: &str, markdown: &str) -> Result<()> {
    let path = get_docs_path("performance.md");
    let page = fs::read_to_string(&path)?;
    let marker = format!("<!-- {name} -->\n");
    let (before, rest) =
        page.split_once(&marker).with_context(|| format!("the page has no {marker}"))?;
    let end =
        rest.find("<!-- end -->").with_context(|| format!("table {name} has no end marker"))?;
    Ok(fs::write(path, format!("{before}{marker}{markdown}{}", &rest[end..]))?)
}

fn draw_life_chart(mut measure_row: impl FnMut(&str, Size, &str) -> Result<Row>) -> Result<()> {
    let mut points = Vec::new();
    for size in find_workload("wheel/life")?.sizes {
        let row = measure_row("wheel/life", size, "life, ns")?;
        points.push((format_count(row.scale.timers), row));
    }
    let title = "A timer's life: insert, cancel, refill, postpone, expire";
    let labels = [title, "timers in the wheel", "ns per timer"];
    draw_chart(&get_docs_path("life.svg"), labels, SeriesLabelPosition::UpperMiddle, &points)
}

fn draw_lateness_chart(mut measure_row: impl FnMut(&str, Size, &str) -> Result<Row>) -> Result<()> {
    let mut points = Vec::new();
    for percentile in ["p50", "p90", "p99", "p99.9", "max"] {
        let row = measure_row("lateness/spread", LATENESS_SIZE, &format!("{percentile}, ms"))?;
        points.push((percentile.to_owned(), row));
    }
    let title = format!("Lateness of {} tasks in 10 s", format_count(points[0].1.scale.timers));
    let labels = [&title, "percentile", "ms late"];
    draw_chart(&get_docs_path("lateness.svg"), labels, SeriesLabelPosition::LowerRight, &points)
}
