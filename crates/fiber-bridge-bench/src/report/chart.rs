//! A report as an SVG chart: a panel of bars for each row that has a target and a peer.

use super::{Report, Row, Series, figure};

const COLUMNS: usize = 3;
const PANEL_WIDTH: usize = 310;
const LINE: usize = 18;
const MARGIN: usize = 16;
/// Where bars begin in a panel, and how long the longest is.
const BAR_START: f64 = 64.0;
const BAR_LENGTH: f64 = 170.0;

impl Report {
    pub fn chart(&self) -> String {
        let compared = |row: &&Row| row.target.is_some() && row.rival().is_some();
        let rows: Vec<_> = self.rows.iter().filter(compared).collect();
        let (mut panels, mut top) = (String::new(), MARGIN);
        for band in rows.chunks(COLUMNS) {
            for (column, row) in band.iter().enumerate() {
                let (left, panel) = (MARGIN + column * PANEL_WIDTH, panel(row));
                panels += &format!("<g transform='translate({left} {top})'>\n{panel}</g>\n");
            }
            top += LINE * (2 + band.iter().map(|row| shown(row).count()).max().unwrap_or(0));
        }
        let (width, height) = (2 * MARGIN + COLUMNS * PANEL_WIDTH, top + 2 * LINE);
        let (rounds, machine) = (self.rounds, escape(&self.machine));
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' \
             font-family='sans-serif' font-size='12'>\n\
             <rect width='100%' height='100%' fill='white'/>\n{panels}\
             <text x='{MARGIN}' y='{top}' fill='#555'>Medians of {rounds} rounds, with their range. \
             Shorter is better, except for rates. A pale bar is cut short.</text>\n\
             <text x='{MARGIN}' y='{top}' dy='{LINE}' fill='#555'>{machine}</text>\n</svg>\n"
        )
    }
}

fn shown(row: &Row) -> impl Iterator<Item = &Series> {
    row.series.iter().filter(|series| series.system == row.subject || series.system.is_peer())
}

fn panel(row: &Row) -> String {
    // One system that is far behind must not squeeze the others into a sliver.
    let main = [row.of(row.subject), row.rival()].into_iter().flatten();
    let reach = 4.0 * main.map(Series::median).fold(0.0, f64::max);
    let longest = shown(row).map(|series| series.range().1).fold(f64::MIN_POSITIVE, f64::max);
    let scale = longest.min(reach);
    let length = |value: f64| BAR_LENGTH * (value / scale).clamp(0.0, 1.0);

    let mut svg = format!("<text y='12' font-weight='bold'>{}</text>\n", escape(&row.title()));
    for (line, series) in (1..).zip(shown(row)) {
        let (system, median, (least, most)) = (series.system, series.median(), series.range());
        let colour = if system == row.subject { "#d9480f" } else { "#868e96" };
        let opacity = if median > scale { 0.4 } else { 1.0 };
        let (y, bar, value) = (line * LINE + 2, length(median), figure(median));
        let (from, to) = (BAR_START + length(least), BAR_START + length(most));
        svg += &format!(
            "<g transform='translate(0 {y})'><text y='11'>{system}</text>\
             <rect x='{BAR_START}' width='{bar:.1}' height='13' fill='{colour}' opacity='{opacity}'/>\
             <path d='M{from:.1} 6.5H{to:.1}' stroke='black'/>\
             <text x='{to:.1}' dx='5' y='11'>{value}</text></g>\n"
        );
    }
    svg
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
