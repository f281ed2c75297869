//! A report as Markdown.

use super::{Report, Row, Series, count, figure};
use crate::row::Target;

impl Report {
    /// A table of targets, a table of all systems, and what did not run.
    pub fn tables(&self) -> String {
        let mut text = format!("{}. Medians of {} rounds.\n", self.machine, self.rounds);
        text += "A ratio says how many times as good ours is: below 1, the other system wins.\n\n";
        if !self.optimized {
            text += "**This is a debug build: its figures mean nothing.**\n\n";
        }
        let headings = ["Row", "Ours", "Peer", "Ratio", "Target", "Met"];
        text += &table(headings, self.rows.iter().filter_map(summary));
        text += "\n";
        let headings = ["Row", "System", "Workers", "Size", "Median", "Range", "Ratio"];
        text += &table(headings, self.rows.iter().flat_map(details));
        for (what, notes) in [("Missing", &self.missing), ("Failed", &self.failures)] {
            text.extend(notes.iter().map(|note| format!("\n{what}: {note}\n")));
        }
        text
    }
}

fn summary(row: &Row) -> Option<[String; 6]> {
    let rival = row.rival();
    let target = row.target.map(|target| match target {
        Target::BestPeer(factor) => format!("{factor}x the best peer"),
        Target::Peer(system, factor) => format!("{factor}x {system}"),
        Target::AtMost(limit) => format!("at most {}", figure(limit)),
        Target::AtLeast(limit) => format!("at least {}", figure(limit)),
    });
    Some([
        row.title(),
        figure(row.of(row.subject)?.median()),
        rival.map(|peer| format!("{} {}", peer.system, figure(peer.median()))).unwrap_or_default(),
        rival.and_then(|peer| ratio(row, peer)).unwrap_or_default(),
        target.unwrap_or_default(),
        row.meets_target().map_or("", |met| if met { "yes" } else { "no" }).into(),
    ])
}

fn details(row: &Row) -> impl Iterator<Item = [String; 7]> {
    row.series.iter().enumerate().map(|(index, series)| {
        let (least, most) = series.range();
        [
            if index == 0 { row.title() } else { String::new() },
            series.system.to_string(),
            series.workers.to_string(),
            count(series.size),
            figure(series.median()),
            format!("{} to {}", figure(least), figure(most)),
            ratio(row, series).unwrap_or_default(),
        ]
    })
}

fn ratio(row: &Row, other: &Series) -> Option<String> {
    let ratio = row.advantage(row.of(row.subject)?.median(), other.median());
    (other.system != row.subject && ratio.is_finite()).then(|| format!("{}x", figure(ratio)))
}

fn table<const N: usize>(headings: [&str; N], body: impl Iterator<Item = [String; N]>) -> String {
    let mut lines: Vec<_> = [headings.map(String::from)].into_iter().chain(body).collect();
    let widest = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| widest(column).unwrap_or(0));
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    let line = |cells: &[String; N]| {
        let cells = cells.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    lines.iter().map(line).collect()
}
