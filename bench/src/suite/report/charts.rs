//! Draws the report's charts as SVG.

use anyhow::Result;
use plotters::prelude::{
    ChartBuilder, Circle, Color, IntoDrawingArea, IntoFont, IntoLogRange, LineSeries, PathElement,
    RGBColor, Rectangle, SVGBackend, SeriesLabelPosition, Text, WHITE,
};

use crate::table::integer;

const SIZE: (u32, u32) = (760, 420);
const FONT: &str = "sans-serif";
/// Colours from the Okabe-Ito palette, which people with any kind of colour vision can tell apart.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];
const GRID: RGBColor = RGBColor(225, 225, 225);

/// Draws a line chart of tokens by catalogue size, with a logarithmic y axis.
pub(super) fn lines(title: &str, series: &[(String, Vec<(f64, f64)>)]) -> Result<String> {
    let points = || series.iter().flat_map(|(_, points)| points);
    let (widest, highest) =
        points().fold((1.0_f64, 1e3_f64), |(x, y), point| (x.max(point.0), y.max(point.1)));
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(title, (FONT, 20))
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(80)
            .build_cartesian_2d(0.0..widest * 1.05, (100.0..highest * 12.0).log_scale())?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style((FONT, 15))
            .x_desc("Capabilities")
            .y_desc("Tokens")
            .x_label_formatter(&|value| integer(*value))
            .y_label_formatter(&|value| integer(*value))
            .draw()?;
        for ((name, points), colour) in series.iter().zip(COLOURS.into_iter().cycle()) {
            let style = colour.stroke_width(2);
            let drawn = chart.draw_series(LineSeries::new(points.clone(), style))?;
            drawn.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
            chart
                .draw_series(points.iter().map(|point| Circle::new(*point, 3, colour.filled())))?;
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .background_style(WHITE)
            .label_font((FONT, 15))
            .draw()?;
        area.present()?;
    }
    Ok(svg)
}

/// Draws a grouped bar chart, with a bar for each series in each group.
pub(super) fn bars(
    title: &str,
    series: &[String],
    groups: &[(&str, Vec<usize>)],
) -> Result<String> {
    let highest =
        groups.iter().flat_map(|(_, counts)| counts).max().map_or(1, |count| (*count).max(1))
            as f64;
    let mut svg = String::new();
    let width = 0.8 / series.len() as f64;
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption(title, (FONT, 20))
            .margin(16)
            .x_label_area_size(32)
            .y_label_area_size(40)
            .build_cartesian_2d(-0.5..groups.len() as f64 - 0.5, 0.0..highest * 1.15)?;
        let group_at = |x: &f64| {
            groups
                .get(x.round() as usize)
                .filter(|_| (x - x.round()).abs() < 1e-6)
                .map_or("", |group| group.0)
                .to_owned()
        };
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style((FONT, 15))
            .x_labels(groups.len() + 1)
            .x_label_formatter(&group_at)
            .y_label_formatter(&|y| if y.fract() == 0.0 { integer(*y) } else { String::new() })
            .draw()?;
        for (index, (name, colour)) in series.iter().zip(COLOURS.into_iter().cycle()).enumerate() {
            let bars = Vec::from_iter(groups.iter().enumerate().map(|(at, group)| {
                (at as f64 - 0.4 + width * index as f64, group.1[index] as f64)
            }));
            let drawn = chart.draw_series(bars.iter().map(|(x, y)| {
                Rectangle::new([(*x, 0.0), (x + width * 0.9, *y)], colour.filled())
            }))?;
            drawn.label(name).legend(move |(x, y)| {
                Rectangle::new([(x, y - 5), (x + 14, y + 5)], colour.filled())
            });
            chart.draw_series(bars.iter().map(|(x, y)| {
                Text::new(
                    integer(*y),
                    (x + width * 0.3, y + highest * 0.06),
                    (FONT, 15).into_font(),
                )
            }))?;
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperRight)
            .background_style(WHITE)
            .label_font((FONT, 15))
            .draw()?;
        area.present()?;
    }
    Ok(svg)
}
