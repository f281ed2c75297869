//! The load, and what `wrk` says of it.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};

use crate::child;
use crate::tool::Tool;

#[derive(Debug, PartialEq)]
pub struct Load {
    pub requests: f64,
    pub rate: f64,
    pub p99_micros: f64,
}

pub fn run(address: SocketAddr, connections: usize, threads: usize) -> Result<Load> {
    let mut wrk = child::command(Tool::Wrk.program());
    wrk.args(["--duration=2s", "--timeout=10s", "--latency"]);
    wrk.args([format!("-c{connections}"), format!("-t{}", threads.min(connections))]);
    let output = child::output(wrk.arg(format!("http://{address}/")))?;
    parse(&output).with_context(|| format!("wrk printed:\n{output}"))
}

fn parse(output: &str) -> Result<Load> {
    ensure!(!output.contains("Socket errors") && !output.contains("Non-2xx"), "requests failed");
    let (mut requests, mut rate, mut p99) = (None, None, None);
    for line in output.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [count, "requests", "in", ..] => requests = count.parse().ok(),
            ["Requests/sec:", value] => rate = value.parse().ok(),
            ["99%", time] => p99 = micros(time),
            _ => {}
        }
    }
    Ok(Load {
        requests: requests.filter(|&count| count > 0.0).context("no request was answered")?,
        rate: rate.context("no rate")?,
        p99_micros: p99.context("no latency")?,
    })
}

fn micros(time: &str) -> Option<f64> {
    let in_unit = |(unit, factor)| Some(time.strip_suffix(unit)?.parse::<f64>().ok()? * factor);
    [("us", 1.0), ("ms", 1e3), ("s", 1e6)].into_iter().find_map(in_unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "  Latency Distribution\n     90%  950.00us\n     99%    7.25ms\n  \
                          151234 requests in 2.01s, 11.25MB read\nRequests/sec:  75240.80\n";

    #[test]
    fn the_figures_are_read_in_their_units() {
        let expected = Load { requests: 151_234.0, rate: 75_240.8, p99_micros: 7_250.0 };
        assert_eq!(parse(OUTPUT).unwrap(), expected);
        assert_eq!(["950.00us", "1.50s"].map(micros), [Some(950.0), Some(1.5e6)]);
    }

    #[test]
    fn a_failed_request_spoils_the_sample() {
        assert!(parse(&format!("{OUTPUT}  Socket errors: connect 0, read 1\n")).is_err());
    }
}
