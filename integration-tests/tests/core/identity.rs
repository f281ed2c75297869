//! To the code on it, a job is a thread. Each case runs on real threads too.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, panic, thread};

use fiber_bridge::fiber::Coroutine;
use fiber_bridge::runtime::Carriers;
use fiber_bridge::sync::{Barrier, Latch};
use fiber_bridge::{BlockingGet, Runtime, fiber, fiber_local, task};
use integration_tests::probe::{Count, Token, asks_for_kernel_threads, on_drop, runtime};
use integration_tests::{DEADLINE, eventually, passes_in_child, target, with_deadline};

use crate::panics::fail;

const CROWD: usize = 8;

/// A case gets a number of its own, and a way to let all the others run.
type Case = fn(usize, &dyn Fn());

fn in_every_kind_of_job(case: Case) {
    with_deadline(move || {
        let members = || {
            let all = Arc::new(Barrier::new(CROWD));
            (0..CROWD).map(move |own| {
                let all = all.clone();
                move || case(own, &|| _ = all.wait())
            })
        };
        let threads: Vec<_> = members().map(thread::spawn).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());

        for runtime in [
            runtime(1),
            runtime(3),
            Runtime::builder().workers(1).use_caller(true).build().unwrap(),
        ] {
            runtime.block_on(async {
                let fibers = members().map(fiber::spawn);
                let tasks = members().map(|member| task::spawn(async move { member() }));
                futures::future::try_join_all(fibers.chain(tasks)).await.unwrap();
            });
        }
        let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
        tokio.block_on(futures::future::join_all(members().map(fiber::run)));
        smol::block_on(futures::future::join_all(
            members().map(|member| fiber::host(async move { member() })),
        ));

        let coroutine = |own| Coroutine::new(move |yielder, ()| case(own, &|| yielder.suspend(())));
        let mut coroutines: Vec<_> = (0..CROWD).map(coroutine).collect();
        while !coroutines.is_empty() {
            // Each round is on another thread.
            let round = || coroutines.retain_mut(|coroutine| coroutine.next().is_some());
            thread::scope(|threads| threads.spawn(round).join().unwrap());
        }
    });
}

#[test]
fn a_borrowed_thread_local_stays_its_own() {
    thread_local!(static OWNER: RefCell<usize> = const { RefCell::new(0) });
    in_every_kind_of_job(|own, wait| {
        OWNER.with_borrow_mut(|owner| {
            *owner = own;
            (0..3).for_each(|_| wait());
            assert_eq!(*owner, own);
        });
    });
}

#[test]
fn the_current_thread_and_its_park_token_stay_its_own() {
    static INSIDE: Mutex<Vec<thread::ThreadId>> = Mutex::new(Vec::new());
    in_every_kind_of_job(|_, wait| {
        let own = thread::current();
        assert!(!INSIDE.lock().unwrap().contains(&own.id()));
        INSIDE.lock().unwrap().push(own.id());
        own.unpark();
        wait();
        thread::park();
        assert_eq!(thread::current().id(), own.id());
        INSIDE.lock().unwrap().retain(|&id| id != own.id());
    });
}

#[test]
fn errno_stays_its_own() {
    in_every_kind_of_job(|own, wait| {
        // SAFETY: it is this thread's variable.
        unsafe { *libc::__errno_location() = own as c_int + 1 };
        wait();
        assert_eq!(io::Error::last_os_error().raw_os_error(), Some(own as c_int + 1));
    });
}

#[test]
fn a_recursive_lock_lets_only_its_owner_in() {
    struct Recursive(std::cell::UnsafeCell<libc::pthread_mutex_t>);
    // SAFETY: a pthread mutex is made to be shared.
    unsafe impl Sync for Recursive {}
    // Two crowds may be running at once, so each member has only to find it free or taken for good.
    static LOCK: Recursive = Recursive(std::cell::UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER));
    static OWNERS: Mutex<usize> = Mutex::new(0);
    // SAFETY: the attributes are set up before their use, and nothing uses the lock yet.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_mutexattr_init(&mut attributes);
        libc::pthread_mutexattr_settype(&mut attributes, libc::PTHREAD_MUTEX_RECURSIVE);
        assert_eq!(libc::pthread_mutex_init(LOCK.0.get(), &attributes), 0);
    }
    in_every_kind_of_job(|_, wait| {
        // SAFETY: the lock is a static, and is unlocked only by a caller that took it.
        let (lock, unlock) = (
            || unsafe { libc::pthread_mutex_trylock(LOCK.0.get()) },
            || unsafe { libc::pthread_mutex_unlock(LOCK.0.get()) },
        );
        let is_owner = lock() == 0;
        *OWNERS.lock().unwrap() += usize::from(is_owner);
        wait();
        assert!(*OWNERS.lock().unwrap() <= 1);
        wait();
        if is_owner {
            *OWNERS.lock().unwrap() -= 1;
            assert_eq!([lock(), unlock(), unlock()], [0; 3]);
        }
    });
}

#[test]
fn a_panic_is_seen_by_its_own_job_alone() {
    in_every_kind_of_job(|own, wait| {
        let check = |expected| {
            wait();
            assert_eq!(thread::panicking(), expected);
            wait();
        };
        if own % 2 == 0 {
            return check(false);
        }
        let unwind = panic::AssertUnwindSafe(|| {
            let _waits = on_drop(|| check(true));
            fail("on purpose");
        });
        assert!(panic::catch_unwind(unwind).is_err());
    });
}

unsafe extern "C" {
    safe fn fegetround() -> c_int;
    fn fesetround(mode: c_int) -> c_int;
}

const DOWNWARD: c_int = if cfg!(target_arch = "x86_64") { 0x400 } else { 0x80_0000 };

#[test]
fn a_callers_rounding_mode_reaches_no_job_and_outlasts_an_await() {
    with_deadline(|| {
        let runtime = Runtime::builder().workers(1).use_caller(true).build().unwrap();
        // SAFETY: nothing on this thread computes with floating point.
        unsafe { fesetround(DOWNWARD) };
        assert_eq!(runtime.block_on(async { fiber::spawn(|| fegetround()).await.unwrap() }), 0);
        assert_eq!(fegetround(), DOWNWARD);
    });
}

#[test]
fn a_dump_changes_neither_the_rounding_mode_of_its_caller_nor_that_of_a_job() {
    for (callers, jobs) in [(0, DOWNWARD), (DOWNWARD, 0)] {
        with_deadline(move || {
            let (runtime, dumped) = (runtime(1), Arc::new(Latch::new(1)));
            let is_dumped = dumped.clone();
            let job = runtime.spawn_fiber(move || {
                // SAFETY: nothing here computes with floating point.
                unsafe { fesetround(jobs) };
                is_dumped.wait();
                fegetround()
            });
            // SAFETY: as above.
            unsafe { fesetround(callers) };
            eventually("the job is traced", || {
                runtime.handle().dump().groups.iter().any(|group| !group.backtrace.is_empty())
            });
            assert_eq!(fegetround(), callers);
            dumped.count_down();
            assert_eq!(job.join().unwrap(), jobs);
        });
    }
}

#[test]
fn the_rounding_mode_stays_its_own_and_starts_at_the_default() {
    in_every_kind_of_job(|own, wait| {
        assert_eq!(fegetround(), 0);
        let mode = DOWNWARD * (own as c_int % 2);
        // SAFETY: nothing here computes with floating point.
        unsafe { fesetround(mode) };
        wait();
        assert_eq!(fegetround(), mode);
    });
}

#[test]
fn the_stack_is_where_libc_says_and_holds_what_a_threads_does() {
    in_every_kind_of_job(|_, wait| {
        let frame = [0_u8; 1_800_000];
        wait();
        let (mut attributes, mut start, mut size) =
            (std::mem::MaybeUninit::uninit(), std::ptr::null_mut(), 0);
        // SAFETY: the attributes are filled in before they are used.
        unsafe {
            assert_eq!(libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()), 0);
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
        assert!((start.addr()..start.addr() + size).contains(&black_box(&frame).as_ptr().addr()));
    });
}

#[test]
fn a_task_with_a_local_that_is_not_send_keeps_its_carrier_across_awaits() {
    fiber_local!(static HOME: std::rc::Rc<thread::ThreadId> = thread::current().id().into());
    with_deadline(|| {
        let runtime = runtime(3);
        let check = || async {
            for _ in 0..50 {
                HOME.with(|home| assert_eq!(**home, thread::current().id()));
                task::spawn(async {}).await.unwrap();
            }
        };
        futures::future::try_join_all((0..20).map(|_| runtime.spawn(check())))
            .blocking_get()
            .unwrap();
    });
}

thread_local!(static HELD: Cell<Option<Token>> = const { Cell::new(None) });

/// Has `count` jobs wait at once, each with a thread-local that counts its destructor.
fn burst(runtime: &Runtime, count: usize, destroyed: &Count) {
    let all = Arc::new(Latch::new(count));
    let member = |_| {
        let (all, token) = (all.clone(), destroyed.token());
        runtime.spawn_fiber(move || {
            HELD.set(Some(token));
            all.count_down();
            all.wait();
        })
    };
    futures::future::try_join_all((0..count).map(member)).blocking_get().unwrap();
}

#[test]
fn after_a_burst_carriers_are_released_and_their_destructors_run() {
    passes_in_child(|| {
        let (runtime, destroyed) = (runtime(2), Count::new());
        burst(&runtime, 5000, &destroyed);
        destroyed.reaches(5000 - 40);
        eventually("the stacks were unmapped", || runtime.handle().metrics().stacks <= 40);
        assert!(runtime.shutdown(DEADLINE).is_clean());
        destroyed.reaches(5000);
    });
}

#[test]
fn a_destructor_that_blocks_holds_up_no_other() {
    struct Blocks(Count);
    impl Drop for Blocks {
        fn drop(&mut self) {
            self.0.reaches(200 - 40);
            fiber::sleep(Duration::from_millis(1));
            self.0.bump();
        }
    }
    thread_local!(static BLOCKS: Cell<Option<Blocks>> = const { Cell::new(None) });
    passes_in_child(|| {
        let (runtime, destroyed) = (runtime(1), Count::new());
        let blocks = Blocks(destroyed.clone());
        let unusual = fiber::Builder::new().stack_size(1 << 20);
        unusual.spawn_on(runtime.handle(), || BLOCKS.set(Some(blocks))).unwrap().join().unwrap();
        burst(&runtime, 200, &destroyed);
        drop(runtime);
        destroyed.reaches(201);
    });
}

#[test]
fn the_runtime_says_which_carriers_it_has() {
    let threads = Carriers::KernelThreads { self_test_failure: None };
    let or_threads = |carriers| if asks_for_kernel_threads() { threads } else { carriers };
    let failure = Some("identities need Linux with a dynamically linked glibc");
    let default = match target::HAS_IDENTITIES {
        true => Carriers::Identities,
        false => Carriers::KernelThreads { self_test_failure: failure },
    };
    let carriers =
        |builder: fiber_bridge::runtime::Builder| builder.build().unwrap().handle().carriers();
    assert_eq!(carriers(Runtime::builder()), or_threads(default));
    assert_eq!(carriers(Runtime::builder().kernel_threads()), threads);
    // SAFETY: it runs no job.
    let shared = unsafe { Runtime::builder().share_thread_locals() };
    assert_eq!(carriers(shared), or_threads(Carriers::SharedThreadLocals));
}

#[test]
fn a_bad_setting_in_the_environment_is_named() {
    passes_in_child(|| {
        // SAFETY: no other thread of this child reads the environment.
        unsafe { std::env::set_var("FIBER_BRIDGE_KERNEL_THREADS", "maybe") };
        let error = Runtime::new().unwrap_err().to_string();
        assert!(
            error.contains("FIBER_BRIDGE_KERNEL_THREADS") && error.contains("maybe"),
            "{error}"
        );
    });
}

#[test]
fn jobs_that_share_thread_locals_move_and_wait_in_mid_unwind() {
    with_deadline(|| {
        // SAFETY: the jobs hold only `Send` values, and read no thread-local but through calls.
        let runtime =
            unsafe { Runtime::builder().workers(3).share_thread_locals() }.build().unwrap();
        let job = |own: usize| {
            runtime.spawn_fiber(move || {
                for _ in 0..200 {
                    fiber::yield_now();
                    assert!(!fiber::spawn(thread::panicking).join().unwrap());
                }
                let _waits = on_drop(|| fiber::sleep(Duration::from_millis(2)));
                assert!(own.is_multiple_of(2), "on purpose");
            })
        };
        let ended = futures::future::join_all((0..20).map(job)).blocking_get();
        assert!(ended.iter().map(Result::is_ok).eq((0..20).map(|own| own % 2 == 0)));
    });
}
