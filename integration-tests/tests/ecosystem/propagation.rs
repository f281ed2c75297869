//! The propagator for OpenTelemetry that `docs/tokio.md` shows.

use fiber_bridge::{Propagate, Runtime, task};
use integration_tests::on_every_host;
use opentelemetry::Context;

struct OpenTelemetry;

impl Propagate for OpenTelemetry {
    type Saved = Context;

    fn capture(&self) -> Context {
        Context::current()
    }

    fn scope<R>(&self, saved: &Context, body: impl FnOnce() -> R) -> R {
        let _attached = saved.clone().attach();
        body()
    }
}

on_every_host! {
    fn children_start_in_their_parents_opentelemetry_context() {
        let runtime = Runtime::builder().workers(1).propagate(OpenTelemetry).build().unwrap();
        let current = || Context::current().get::<u32>().copied();
        let start = |id: u32| {
            let _attached = Context::current_with_value(id).attach();
            runtime.spawn(async move {
                task::yield_now().await;
                let child = fiber_bridge::fiber::spawn(current).join().unwrap();
                assert_eq!((current(), child), (Some(id), Some(id)));
            })
        };
        let jobs: Vec<_> = (0..20).map(start).collect();
        assert_eq!(runtime.spawn_fiber(current).join().unwrap(), None);
        jobs.into_iter().for_each(|job| job.join().unwrap());
    }
}
