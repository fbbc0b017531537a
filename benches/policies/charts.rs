//! Draws the comparison.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::workload::{Outcome, Size};

/// Told apart with any common kind of colour blindness.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    BLACK,
];
const GRID: RGBColor = RGBColor(225, 225, 225);
const FONT: (&str, u32) = ("sans-serif", 16);
const TITLE: (&str, u32) = ("sans-serif", 20);

pub fn sizes(path: &Path, outcomes: &[Outcome]) -> Result<()> {
    let root = SVGBackend::new(path, (960, 380)).into_drawing_area();
    root.fill(&WHITE)?;
    let all = || outcomes.iter().flat_map(|outcome| &outcome.sizes);
    let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let days = all().map(|size| size.day).fold(0.0, f64::max);
    let live: fn(&Size) -> u64 = |size| size.live_bytes;
    let panels = [("Live pages", live), ("Blocks of the file", |size| size.file_bytes)];

    for (area, (title, bytes)) in root.split_evenly((1, 2)).iter().zip(panels) {
        let top = mib(all().map(bytes).max().unwrap_or(1)) * 1.08;
        let mut chart = ChartBuilder::on(area)
            .caption(title, TITLE)
            .margin(14)
            .x_label_area_size(42)
            .y_label_area_size(58)
            .build_cartesian_2d(0.0..days, 0.0..top)?;
        let number = |value: &f64| format!("{}", (value * 100.0).round() / 100.0);
        (chart.configure_mesh().max_light_lines(0).bold_line_style(GRID).label_style(FONT))
            .x_desc("Day")
            .y_desc("MiB")
            .x_label_formatter(&number)
            .y_label_formatter(&number)
            .draw()?;
        for (outcome, colour) in outcomes.iter().zip(COLOURS.iter().cycle()) {
            let points = outcome.sizes.iter().map(|size| (size.day, mib(bytes(size))));
            let series = chart.draw_series(LineSeries::new(
                [(0.0, 0.0)].into_iter().chain(points),
                colour.stroke_width(2),
            ))?;
            series
                .label(&outcome.name)
                .legend(|(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(3)));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(FONT)
            .background_style(WHITE)
            .draw()?;
    }
    Ok(root.present()?)
}

pub fn retries(path: &Path, outcomes: &[Outcome]) -> Result<()> {
    const LEFT: i32 = 150;
    const WIDTH: u64 = 480;
    let root = SVGBackend::new(path, (960, 84 + 38 * outcomes.len() as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    root.draw(&Text::new("What the retries got", (LEFT, 12), TITLE))?;
    let answers = [
        ("replayed", COLOURS[0]),
        ("expired", COLOURS[1]),
        ("applied twice", RGBColor(170, 20, 20)),
    ];
    for ((name, colour), x) in answers.into_iter().zip((LEFT..).step_by(110)) {
        root.draw(&Rectangle::new([(x, 44), (x + 12, 56)], colour.filled()))?;
        root.draw(&Text::new(name, (x + 18, 44), FONT))?;
    }
    for (outcome, y) in outcomes.iter().zip((74..).step_by(38)) {
        let counts = [outcome.replayed, outcome.expired, outcome.applied_twice];
        root.draw(&Text::new(outcome.name.as_str(), (14, y + 7), FONT))?;
        let (total, mut so_far) = (counts.iter().sum::<u64>().max(1), 0);
        for (count, (_, colour)) in counts.into_iter().zip(answers).filter(|(count, _)| *count > 0)
        {
            let x = |count: u64| LEFT + (count * WIDTH / total) as i32;
            root.draw(&Rectangle::new(
                [(x(so_far), y), (x(so_far + count), y + 26)],
                colour.filled(),
            ))?;
            so_far += count;
        }
        let label = format!("{} replayed, {} expired, {} twice", counts[0], counts[1], counts[2]);
        root.draw(&Text::new(label, (LEFT + WIDTH as i32 + 12, y + 7), FONT))?;
    }
    Ok(root.present()?)
}
