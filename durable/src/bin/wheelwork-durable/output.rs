//! Writes records to stdout, as a table or as JSON. Every value passes through `escape_controls`.

use std::io::{self, BufWriter, Write};

use serde_json::Value;
use tabwriter::TabWriter;

use crate::escape::escape_controls;

/// Columns are aligned within this many rows, which bounds the memory of a table.
const ROWS_PER_FLUSH: usize = 1000;

/// Field names and values, in the order of printing.
pub type Record = Vec<(&'static str, Value)>;

#[derive(Clone, Copy)]
pub enum Format {
    Table,
    Json,
}

/// Prints a line for each field, or a JSON object.
pub fn print_record(format: Format, record: &Record) -> io::Result<()> {
    match format {
        Format::Table => {
            let mut table = TabWriter::new(io::stdout());
            for (name, value) in record {
                writeln!(table, "{name}\t{}", format_cell(value))?;
            }
            table.flush()
        }
        Format::Json => writeln!(io::stdout(), "{}", format_object(record)),
    }
}

/// Prints a row for each record, or a JSON array.
///
/// After an error the array stays unclosed, so that no parser takes it for the whole list.
pub fn print_records<E: From<io::Error>>(
    format: Format,
    records: impl Iterator<Item = Result<Record, E>>,
) -> Result<(), E> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    match format {
        Format::Table => {
            let mut table = TabWriter::new(&mut stdout);
            for (index, record) in records.enumerate() {
                let record = record?;
                if index == 0 {
                    write_row(&mut table, record.iter().map(|(name, _)| name.to_uppercase()))?;
                }
                write_row(&mut table, record.iter().map(|(_, value)| format_cell(value)))?;
                if (index + 1) % ROWS_PER_FLUSH == 0 {
                    table.flush()?;
                }
            }
            table.flush()?;
        }
        Format::Json => {
            let mut is_empty = true;
            for record in records {
                let separator = if is_empty { '[' } else { ',' };
                write!(stdout, "{separator}\n{}", format_object(&record?))?;
                is_empty = false;
            }
            writeln!(stdout, "{}", if is_empty { "[]" } else { "\n]" })?;
        }
    }
    Ok(stdout.flush()?)
}

fn write_row(table: &mut impl Write, cells: impl Iterator<Item = String>) -> io::Result<()> {
    writeln!(table, "{}", cells.collect::<Vec<_>>().join("\t"))
}

fn format_cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => escape_controls(text),
        number => number.to_string(),
    }
}

fn format_object(record: &Record) -> String {
    let fields: Vec<_> = record.iter().map(|(name, value)| format!("\"{name}\":{value}")).collect();
    escape_controls(&format!("{{{}}}", fields.join(",")))
}
