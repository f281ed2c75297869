//! What each thread that plays a worker is doing and has done.
//!
//! A thread writes its own [`Activity`] with plain stores. The [`Activities`] lists them all, also
//! those of threads that have lost their role and are still in a job.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU8, AtomicU64, fence};

use slab::Slab;

use crate::job::{Job, JobId, JobInfo, JobKind, JobState};
use crate::sys::lock::Mutex;
use crate::sys::thread::KernelThread;

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Spawned,
    Finished,
    /// Polls and resumptions.
    Turns,
    Steals,
    Suspensions,
    /// Of jobs that were suspended on this same worker.
    Resumptions,
}

const COUNTS: usize = Count::Resumptions as usize + 1;

#[repr(align(128))]
pub(crate) struct Activity {
    pub(crate) worker: usize,
    /// Tells it from every other, each of which counts its turns from zero.
    pub(crate) serial: u64,
    thread: KernelThread,
    /// The carrier that the thread is waiting for, if that is a kernel thread too.
    pub(super) carrier_thread: Arc<AtomicI32>,
    counts: [AtomicU64; COUNTS],
    running_id: AtomicU64,
    running_kind: AtomicU8,
    running_site: AtomicPtr<Location<'static>>,
}

impl Activity {
    pub(crate) fn get(&self, count: Count) -> u64 {
        self.counts[count as usize].load(Acquire)
    }

    /// Only one thread at a time writes, so it needs no locked instruction.
    #[inline]
    pub(super) fn bump(&self, count: Count) {
        let counter = &self.counts[count as usize];
        counter.store(counter.load(Relaxed) + 1, Release);
    }

    /// Says which job is about to run. The job itself may be freed before anyone looks.
    #[inline]
    pub(super) fn begin(&self, job: &Job) {
        self.bump(Count::Turns);
        self.running_site.store(std::ptr::from_ref(job.site()).cast_mut(), Relaxed);
        self.running_kind.store(job.kind() as u8, Relaxed);
        self.running_id.store(job.id().0, Release);
    }

    #[inline]
    pub(super) fn end(&self) {
        self.running_id.store(0, Release);
    }

    /// The job that is running, without its name, unless the thread is between jobs.
    pub(crate) fn running(&self) -> Option<JobInfo> {
        let id = self.running_id.load(Acquire);
        let kind = JobKind::from_byte(self.running_kind.load(Acquire));
        // SAFETY: the pointer is null, or was made from a `&'static Location`.
        let spawned_at = unsafe { self.running_site.load(Acquire).as_ref() }?;
        let (state, worker) = (JobState::Running, Some(self.worker));
        let info = JobInfo {
            id: JobId(id),
            kind,
            name: None,
            spawned_at,
            state,
            waiting_for: None,
            worker,
        };
        (id != 0 && id == self.running_id.load(Relaxed)).then_some(info)
    }

    pub(crate) fn is_in_job(&self) -> bool {
        self.running_id.load(Acquire) != 0
    }

    /// The kernel threads of which one would be running if the job were.
    pub(crate) fn threads(&self) -> impl Iterator<Item = KernelThread> + use<> {
        let carrier = self.carrier_thread.load(Relaxed);
        [self.thread].into_iter().chain((carrier != 0).then_some(KernelThread(carrier)))
    }
}

pub(crate) struct Activities(Mutex<Entries>);

struct Entries {
    present: Slab<Arc<Activity>>,
    /// For each worker, the counts of the threads that have left.
    past: Vec<[u64; COUNTS]>,
}

impl Activities {
    pub(super) fn new(workers: usize) -> Activities {
        Activities(Mutex::new(Entries { present: Slab::new(), past: vec![[0; COUNTS]; workers] }))
    }

    /// Lists this thread as playing that worker, under the key that comes back.
    pub(super) fn enter(&self, worker: usize) -> (usize, Arc<Activity>) {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let (carrier_thread, counts, running_id, running_kind, running_site) = Default::default();
        let thread = KernelThread::current();
        let activity = Arc::new(Activity {
            serial: SERIALS.fetch_add(1, Relaxed),
            worker,
            thread,
            carrier_thread,
            counts,
            running_id,
            running_kind,
            running_site,
        });
        (self.0.lock().present.insert(activity.clone()), activity)
    }

    pub(super) fn leave(&self, key: usize) {
        let mut entries = self.0.lock();
        let activity = entries.present.remove(key);
        for (past, count) in entries.past[activity.worker].iter_mut().zip(&activity.counts) {
            *past += count.load(Relaxed);
        }
    }

    pub(crate) fn present(&self) -> Vec<Arc<Activity>> {
        self.0.lock().present.iter().map(|(_, activity)| activity.clone()).collect()
    }

    /// A count over all threads, for each worker.
    pub(crate) fn by_worker(&self, count: Count) -> Vec<u64> {
        // Of two workers that each finish a job and then look, one must see both.
        fence(SeqCst);
        let entries = self.0.lock();
        let mut sums: Vec<_> = entries.past.iter().map(|past| past[count as usize]).collect();
        entries
            .present
            .iter()
            .for_each(|(_, activity)| sums[activity.worker] += activity.get(count));
        sums
    }

    pub(crate) fn total(&self, count: Count) -> u64 {
        self.by_worker(count).into_iter().sum()
    }
}
