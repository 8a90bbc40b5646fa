//! Results, and their Markdown.

use std::fmt;

use crate::suite::scale::{K, M, OURS, Scale};

pub struct Table {
    pub title: &'static str,
    pub rows: Vec<Row>,
}

#[derive(Clone)]
pub struct Row {
    pub label: String,
    pub scale: Scale,
    /// The median of each subject that has this figure. The first is ours.
    pub cells: Vec<(&'static str, f64)>,
}

impl Row {
    pub fn is_measured(&self) -> bool {
        !self.cells.is_empty()
    }

    pub fn get_value(&self, subject: &str) -> Option<f64> {
        self.cells.iter().find(|(name, _)| *name == subject).map(|&(_, value)| value)
    }

    /// The best peer's figure over ours.
    pub fn format_ratio(&self) -> Option<String> {
        let ours = self.get_value(OURS)?;
        let best_peer = self.cells[1..].iter().map(|&(_, value)| value).reduce(f64::min)?;
        (ours > 0.0 && best_peer >= 0.0).then(|| format!("{}x", format_value(best_peer / ours)))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut subjects = Vec::new();
        for &(subject, _) in self.rows.iter().flat_map(|row| &row.cells) {
            if !subjects.contains(&subject) {
                subjects.push(subject);
            }
        }
        let has_peers = subjects.len() > 1;
        let headings: Vec<_> =
            subjects.iter().copied().chain(has_peers.then_some("ratio")).collect();
        writeln!(f, "| {} | timers | threads | {} |", self.title, headings.join(" | "))?;
        writeln!(f, "|---|{}", "--:|".repeat(headings.len() + 2))?;
        for row in &self.rows {
            write!(
                f,
                "| {} | {} | {} |",
                row.label,
                format_count(row.scale.timers),
                row.scale.threads
            )?;
            let values = subjects.iter().map(|subject| row.get_value(subject).map(format_value));
            for cell in values.chain(has_peers.then(|| row.format_ratio())) {
                write!(f, " {} |", cell.unwrap_or_default())?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

pub fn format_count(count: usize) -> String {
    match count {
        M.. if count.is_multiple_of(M) => format!("{}M", count / M),
        K.. if count.is_multiple_of(K) => format!("{}k", count / K),
        _ => count.to_string(),
    }
}

/// About three significant digits, which is more than the noise allows.
pub fn format_value(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}
