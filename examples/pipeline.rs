//! Counts words in three stages, each of the kind that suits it, joined by the same channels.
//!
//! A plain thread lists ids, async tasks fetch the documents, and fibers count their words in
//! blocking style. The channels are bounded, so a slow stage holds back those before it.
//!
//! ```sh
//! cargo run --example pipeline
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fiber_bridge::channel::{self, Receiver, Sender, select};
use fiber_bridge::sync::Mutex;
use fiber_bridge::{BlockingGet, fiber, promise, task, time};

const DOCUMENTS: usize = 300;
const TEXTS: [&str; 3] =
    ["fibers wait and tasks wait", "threads wait too", "fibers and tasks and threads"];

type Tally = Mutex<BTreeMap<&'static str, usize>>;

/// Stands for a request with an async client.
async fn fetch(ids: Receiver<usize>, texts: Sender<&'static str>) {
    while let Ok(id) = ids.recv_async().await {
        time::sleep(Duration::from_millis(5)).await;
        if texts.send_async(TEXTS[id % TEXTS.len()]).await.is_err() {
            break;
        }
    }
}

/// Stands for synchronous code that waits now and then.
fn count(texts: Receiver<&'static str>, tally: &Tally, done: Sender<()>) {
    for text in texts {
        fiber::sleep(Duration::from_millis(1));
        let mut tally = tally.lock();
        for word in text.split(' ') {
            *tally.entry(word).or_default() += 1;
        }
        done.send(()).expect("main listens until the end");
    }
}

fn main() {
    let (ids, to_fetch) = channel::bounded(16);
    let (texts, to_count) = channel::bounded(16);
    let (done, progress) = channel::unbounded();
    let tally = Arc::new(Tally::default());

    let reader = thread::spawn(move || (0..DOCUMENTS).try_for_each(|id| ids.send(id)));
    let fetchers = [(); 8].map(|()| task::spawn(fetch(to_fetch.clone(), texts.clone())));
    let counters = [(); 4].map(|()| {
        let (texts, tally, done) = (to_count.clone(), tally.clone(), done.clone());
        fiber::spawn(move || count(texts, &tally, done))
    });
    // Each stage ends when the senders before it are gone, so none may stay here.
    drop((to_fetch, texts, to_count, done));

    let reports = channel::tick(Duration::from_millis(50));
    let mut counted = 0;
    loop {
        select! {
            recv(progress) -> event => match event {
                Ok(()) => counted += 1,
                Err(_) => break,
            },
            recv(reports) -> _ => println!("{counted} of {DOCUMENTS} documents"),
        }
    }

    reader.join().unwrap().expect("the fetchers took every id");
    for outcome in promise::when_all(fetchers.into_iter().chain(counters)).blocking_get() {
        outcome.expect("a stage failed");
    }
    assert_eq!(counted, DOCUMENTS);
    for (word, count) in tally.lock().iter() {
        println!("{count:>5} {word}");
    }
}
