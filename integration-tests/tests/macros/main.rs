//! `#[fiber_bridge::main]` and `#[fiber_bridge::test]`:
//! `cargo test -p integration-tests --features macros --test macros`.

mod virtual_threads;

use std::error::Error;
use std::hint::black_box;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use fiber_bridge::{Handle, fiber, task, time};
use integration_tests::probe::{Count, until_waiting, wait_forever};
use integration_tests::{on_every_host, passes_in_child};

const HOUR: Duration = Duration::from_secs(3600);

#[fiber_bridge::test(workers = 1 + 2, name = "three")]
fn a_plain_test_is_a_fiber_with_these_settings() {
    assert!(fiber::is_fiber());
    assert_eq!((Handle::current().workers(), Handle::current().name()), (3, "three"));
}

#[fiber_bridge::test(start_paused = true, kernel_threads)]
pub async fn an_async_test_may_block_and_need_not_be_send() -> Result<(), Box<dyn Error>> {
    let start = Rc::new(time::now());
    task::spawn(time::sleep(HOUR)).await?;
    fiber::sleep(HOUR);
    assert_eq!((time::now() - *start).as_secs(), 7200);
    Ok(())
}

#[fiber_bridge::test]
#[should_panic(expected = "nobody joined")]
fn a_lost_panic_fails_the_test() {
    fiber::spawn(|| panic!("lost"));
}

#[should_panic(expected = "its own message")]
#[fiber_bridge::test]
async fn a_panic_keeps_its_message() {
    panic!("its own message");
}

on_every_host! {
    fn any_function_can_be_an_entry() {
        #[fiber_bridge::main(workers = 1, use_caller = true, name = "own")]
        async fn answer() -> Option<u32> {
            assert_eq!(std::thread::spawn(Handle::current).join().unwrap().name(), "fiber");
            Some(task::spawn(async { 6 }).await.ok()? * 7)
        }
        assert_eq!(answer(), Some(42));
    }
}

#[test]
fn main_reports_an_error_that_is_not_send() {
    #[fiber_bridge::main]
    async fn main() -> Result<(), Box<dyn Error>> {
        Err("no luck".into())
    }
    let errors = passes_in_child(|| assert_eq!(main(), ExitCode::FAILURE));
    assert!(errors.contains("Error: \"no luck\""), "{errors}");
}

#[test]
fn main_has_a_large_stack_serves_other_threads_and_unwinds_what_is_left() {
    static DROPS: LazyLock<Count> = LazyLock::new(Count::new);

    #[fiber_bridge::main(name = "entry")]
    fn main() {
        black_box(&mut [0_u8; 3 << 20]);
        assert_eq!(std::thread::spawn(Handle::current).join().unwrap().name(), "entry");
        let token = DROPS.token();
        let left = fiber::spawn(move || {
            let _held = token;
            wait_forever();
        });
        until_waiting(&Handle::current(), &left);
    }
    passes_in_child(|| {
        main();
        assert_eq!(DROPS.get(), 1);
    });
}

mod with_the_module_imported {
    use fiber_bridge::{fiber, test};

    #[test]
    fn a_bare_test_is_still_that_of_std() {
        assert!(!fiber::is_fiber() && test::run(fiber::is_fiber));
    }

    #[test]
    async fn unless_it_is_async() {
        assert!(fiber::is_fiber());
    }
}
