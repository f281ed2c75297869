//! `ureq`, without TLS.

use std::time::Duration;

use ureq::Agent;

use crate::http_server::Server;
use crate::overlap::{CALLS, alone, cancelled, overlap};

pub fn get(agent: &Agent, url: String) -> Result<usize, ureq::Error> {
    Ok(agent.get(url).call()?.body_mut().read_to_string()?.parse().unwrap())
}

#[test]
fn calls_overlap_with_and_without_a_timeout() {
    for timeout in [None, Some(Duration::from_secs(1000))] {
        alone(move || {
            let agent = Agent::config_builder().proxy(None).timeout_global(timeout).build().into();
            let server = Server::plain();
            let port = server.port();
            let call =
                move |index| get(&agent, format!("http://127.0.0.1:{port}/{index}")).unwrap();
            overlap(call, || server.answer_together(CALLS));
        });
    }
}

#[test]
fn a_cancelled_call_fails() {
    alone(|| {
        let (agent, server) = (Agent::config_builder().proxy(None).build().into(), Server::plain());
        let (url, mut held) = (format!("http://127.0.0.1:{}/1", server.port()), None);
        let result = cancelled(move || get(&agent, url), || held = Some(server.take_request()));
        assert_eq!(result.unwrap_err().into_io().raw_os_error(), Some(libc::ECANCELED));
    });
}
