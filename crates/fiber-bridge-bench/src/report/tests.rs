use super::*;
use crate::setup::System::{Fibers, Go, Tasks, Tokio};

fn row(target: Target, samples: &[(System, &[f64])]) -> Row {
    let series = |&(system, samples): &(System, &[f64])| Series {
        system,
        workers: 2,
        size: 1_000,
        samples: samples.to_vec(),
    };
    Row {
        workload: "spawn".into(),
        metric: "time".into(),
        unit: "ns".into(),
        is_rate: false,
        target: Some(target),
        subject: Fibers,
        series: samples.iter().map(series).collect(),
    }
}

const SAMPLES: &[(System, &[f64])] =
    &[(Fibers, &[20.0, 9.0, 10.0]), (Tasks, &[1.0]), (Tokio, &[50.0]), (Go, &[40.0, 20.0])];

#[test]
fn targets_are_judged_by_the_right_peer_and_sample() {
    let meets = |target| row(target, SAMPLES).meets_target();
    assert_eq!(meets(Target::BestPeer(3.0)), Some(true));
    assert_eq!(meets(Target::BestPeer(3.1)), Some(false));
    assert_eq!(meets(Target::AtLeast(9.5)), Some(true));
    assert_eq!(meets(Target::AtLeast(99.0)), Some(false));
    assert_eq!(meets(Target::Peer(Tokio, 5.0)), Some(true));
    assert_eq!(meets(Target::Peer(System::May, 1.0)), None);
    assert_eq!(meets(Target::AtMost(9.5)), Some(false));
}

#[test]
fn the_best_rate_is_the_highest() {
    let row = Row { is_rate: true, ..row(Target::BestPeer(0.3), SAMPLES) };
    assert_eq!(row.rival().unwrap().system, Tokio);
    assert_eq!(row.meets_target(), Some(false));
}

#[test]
fn a_saved_run_gives_its_tables_and_chart() {
    let rows = vec![row(Target::BestPeer(3.0), SAMPLES)];
    let saved = Report { rows, missing: vec!["`wrk`".into()], ..Report::new(3) };
    let report: Report = serde_json::from_str(&serde_json::to_string(&saved).unwrap()).unwrap();

    let tables = report.tables().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(tables.contains("| 10.0 | go 30.0 | 3.00x | 3x the best peer | yes |"), "{tables}");
    assert!(tables.contains("| go | 2 | 1,000 | 30.0 | 20.0 to 40.0 | 3.00x |"), "{tables}");
    assert!(tables.contains("Missing: `wrk`"), "{tables}");
    let chart = report.chart();
    assert!(chart.contains("width='34.0'") && chart.contains("width='170.0'"), "{chart}");
    assert!(!chart.contains("tasks"), "{chart}");
}

#[test]
fn figures_keep_three_digits() {
    let figures = [0.126, 9.999, 38.24, 99.99, 1_130.4, -2_500.0, 1e6].map(figure);
    assert_eq!(figures, ["0.13", "10.0", "38.2", "100", "1,130", "-2,500", "1,000,000"]);
}
