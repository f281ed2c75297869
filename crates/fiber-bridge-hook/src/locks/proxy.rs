//! Real threads that hold, on a fiber's behalf, the locks that need a real thread id.
//!
//! A fiber's id is invented. The kernel does not know it, so it could neither pass a
//! priority-inheritance mutex on nor recover a robust one. And another process invents the same
//! ids, so a shared lock that checks for its owner would take one fiber for another.
//!
//! Every call on such a lock is therefore made by the fiber's *proxy*, while the fiber waits for the
//! answer. A fiber keeps its proxy for as long as it holds any of these locks, whether or not its
//! hooks are on. If its thread-locals are destroyed meanwhile, the proxy exits with the locks held.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{mem, ptr, thread};

use fiber_bridge::interpose;

use crate::hook::{aside, errno, or_abort, set_errno};

const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// How long to wait before asking the system for a thread again.
const PAUSE: Duration = Duration::from_millis(10);

static IDLE: Mutex<Vec<Arc<Proxy>>> = Mutex::new(Vec::new());

/// The key of each fiber's [`Assignment`]. Its destructor runs after those of Rust's and C++'s
/// thread-locals, which may still unlock.
static KEY: LazyLock<libc::pthread_key_t> = LazyLock::new(|| {
    unsafe extern "C" fn dismiss(assignment: *mut c_void) {
        // SAFETY: the key holds nothing but such boxes.
        unsafe { Box::from_raw(assignment.cast::<Assignment>()) }.proxy.dismiss();
    }
    let mut key = 0;
    // SAFETY: the call writes only `key`.
    let error = unsafe { libc::pthread_key_create(&mut key, Some(dismiss)) };
    assert_eq!(error, 0, "fiber-bridge-hook needs a pthread key, and the process has none left");
    key
});

/// What a call does to the number of locks that its caller holds, if it succeeds.
#[derive(Clone, Copy)]
pub(super) enum Effect {
    Takes,
    Releases,
    None,
}

struct Assignment {
    proxy: Arc<Proxy>,
    locks_held: usize,
}

struct Proxy {
    state: Mutex<State>,
    changed: Condvar,
    process: u32,
    thread: Mutex<Option<JoinHandle<()>>>,
}

enum State {
    Waiting,
    Asked(Call),
    Answered(c_int),
    Dismissed,
}

type Closure<'a> = Box<dyn FnOnce() -> c_int + 'a>;

struct Call(Closure<'static>);

// SAFETY: by the terms of `call`.
unsafe impl Send for Call {}

/// Makes the call on the caller's proxy, or right here if the caller's own id is real.
///
/// # Safety
///
/// `real` must be sound to call on another thread while this one waits.
#[inline(never)]
pub(super) unsafe fn call(effect: Effect, real: impl FnOnce() -> c_int) -> c_int {
    if !interpose::has_invented_thread_id() {
        return real();
    }
    let (before, real): (_, Closure<'_>) = (errno(), Box::new(real));
    // SAFETY: what it borrows outlasts it, since nothing ends the wait for its answer.
    let call = Call(unsafe { mem::transmute::<Closure<'_>, Closure<'static>>(real) });
    let answer = or_abort(|| delegate(effect, call));
    set_errno(before);
    answer
}

fn delegate(effect: Effect, call: Call) -> c_int {
    let key = aside(|| *KEY);
    // SAFETY: the key holds null or a box, and is overwritten below.
    let mut assignment = match unsafe { libc::pthread_getspecific(key) }.cast::<Assignment>() {
        none if none.is_null() => Box::new(Assignment { proxy: aside(acquire), locks_held: 0 }),
        // SAFETY: as above.
        assignment => unsafe { Box::from_raw(assignment) },
    };
    let answer = assignment.proxy.ask(call);
    match (effect, answer) {
        (Effect::Takes, 0 | libc::EOWNERDEAD) => assignment.locks_held += 1,
        (Effect::Releases, 0) => assignment.locks_held = assignment.locks_held.saturating_sub(1),
        _ => {}
    }
    let kept = if assignment.locks_held > 0 {
        Box::into_raw(assignment)
    } else {
        aside(|| lock(&IDLE).push(assignment.proxy));
        ptr::null_mut()
    };
    // SAFETY: the key is valid.
    unsafe { libc::pthread_setspecific(key, kept.cast()) };
    answer
}

/// Takes an idle proxy or starts one. It does not give up, since few callers of a lock check for
/// errors.
fn acquire() -> Arc<Proxy> {
    let (process, mut has_warned) = (interpose::process_number(), false);
    loop {
        if let Some(proxy) = lock(&IDLE).pop_if(|proxy| proxy.process == process) {
            return proxy;
        }
        let (state, changed) = (Mutex::new(State::Waiting), Condvar::new());
        let proxy = Arc::new(Proxy { state, changed, process, thread: Mutex::new(None) });
        let own = proxy.clone();
        match interpose::start_kernel_thread(
            thread::Builder::new().name("fiber-proxy".into()),
            move || own.serve(),
        ) {
            Ok(thread) => {
                *lock(&proxy.thread) = Some(thread);
                return proxy;
            }
            Err(error) if !mem::replace(&mut has_warned, true) => interpose::warn(format_args!(
                "a robust, priority or process-shared lock needs a thread, and waits until the \
                 system allows one ({error})"
            )),
            Err(_) => thread::sleep(PAUSE),
        }
    }
}

impl Proxy {
    fn set(&self, state: State) {
        *lock(&self.state) = state;
        self.changed.notify_all();
    }

    /// Has it exit. The kernel has marked its locks as abandoned once this returns.
    fn dismiss(&self) {
        if self.process == interpose::process_number() {
            self.set(State::Dismissed);
            let _never_panics = aside(|| lock(&self.thread).take().map(JoinHandle::join));
        }
    }

    fn ask(&self, call: Call) -> c_int {
        self.set(State::Asked(call));
        let mut state = lock(&self.state);
        loop {
            if let State::Answered(answer) = *state {
                return answer;
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn serve(self: Arc<Self>) {
        let is_quiet = |state: &mut State| matches!(state, State::Waiting | State::Answered(_));
        loop {
            let waited = self.changed.wait_timeout_while(lock(&self.state), KEEP_ALIVE, is_quiet);
            let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            let order = (!wait.timed_out()).then(|| mem::replace(&mut *state, State::Waiting));
            drop(state);
            match order {
                Some(State::Asked(call)) => self.set(State::Answered(call.0())),
                Some(_) => return,
                None if self.retire() => return,
                None => {}
            }
        }
    }

    /// Leaves the idle proxies, and says whether it was among them.
    fn retire(self: &Arc<Self>) -> bool {
        lock(&IDLE).extract_if(.., |idle| Arc::ptr_eq(idle, self)).next().is_some()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
