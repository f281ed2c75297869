//! Each `fsync` runs on the blocking pool.
//!
//! The kernel reports a failed write-back once for each open file. If the `fsync` that gets the
//! report has lost its caller, a retry would succeed although the data is gone. So such a call is
//! kept, and the next one takes over its result.

use std::sync::Arc;
use std::{fs, io};

use futures::FutureExt;
use futures::future::BoxFuture;
use scopeguard::ScopeGuard;

use crate::io::start_on_pool;
use crate::sys::lock::Mutex;

type Call = BoxFuture<'static, io::Result<io::Result<()>>>;

/// The calls on one open file that nobody waits for any more.
#[derive(Default)]
pub(super) struct Syncs(Mutex<Vec<Call>>);

impl Syncs {
    pub(super) async fn run(
        &self,
        file: &Arc<fs::File>,
        sync: fn(&fs::File) -> io::Result<()>,
    ) -> io::Result<()> {
        while let Some(abandoned) = self.take_one() {
            // One that never ran has nothing to report.
            self.finish(abandoned).await.unwrap_or(Ok(()))?;
        }
        let file = Arc::downgrade(file);
        let call = start_on_pool(move || file.upgrade().map_or(Ok(()), |file| sync(&file)))?;
        self.finish(call.boxed()).await?
    }

    fn take_one(&self) -> Option<Call> {
        self.0.lock().pop()
    }

    async fn finish(&self, call: Call) -> io::Result<io::Result<()>> {
        let mut call = scopeguard::guard(call, |call| self.0.lock().push(call));
        let result = call.as_mut().await;
        drop(ScopeGuard::into_inner(call));
        result
    }
}
