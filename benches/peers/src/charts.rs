//! Line charts in SVG.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::table::Row;

/// Only 1, 2 and 5 in each decade, as the other labels would overlap.
fn format_axis_label(value: &f64) -> String {
    let leading = (value / 10_f64.powf(value.log10().floor())).round();
    if [1.0, 2.0, 5.0].contains(&leading) { (*value as f32).to_string() } else { String::new() }
}

/// One line for each subject, on a logarithmic scale.
pub fn draw_chart(
    path: &Path,
    [title, x_axis, y_axis]: [&str; 3],
    legend: SeriesLabelPosition,
    points: &[(String, Row)],
) -> Result<()> {
    const COLOURS: [RGBColor; 4] = [
        RGBColor(213, 94, 0),
        RGBColor(0, 114, 178),
        RGBColor(0, 158, 115),
        RGBColor(110, 110, 110),
    ];
    let values = || points.iter().flat_map(|(_, row)| row.cells.iter().map(|&(_, value)| value));
    let range = values().fold(f64::MAX, f64::min) / 1.6..values().fold(0.0, f64::max) * 4.0;

    let canvas = SVGBackend::new(path, (720, 400)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, ("sans-serif", 22))
        .margin(16)
        .x_label_area_size(46)
        .y_label_area_size(66)
        .build_cartesian_2d(0..points.len() - 1, range.log_scale())?;
    chart
        .configure_mesh()
        .light_line_style(BLACK.mix(0.04))
        .x_labels(points.len())
        .x_label_formatter(&|&index| points[index].0.clone())
        .y_label_formatter(&format_axis_label)
        .x_desc(x_axis)
        .y_desc(format!("{y_axis} (less is better)"))
        .label_style(("sans-serif", 16))
        .draw()?;
    for (column, ((subject, _), colour)) in points[0].1.cells.iter().zip(COLOURS).enumerate() {
        let style = colour.filled().stroke_width(if column == 0 { 4 } else { 2 });
        let line = points.iter().enumerate().map(|(index, (_, row))| (index, row.cells[column].1));
        chart
            .draw_series(LineSeries::new(line, style).point_size(4))?
            .label(*subject)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart.configure_series_labels().position(legend).label_font(("sans-serif", 16)).draw()?;
    Ok(canvas.present()?)
}
