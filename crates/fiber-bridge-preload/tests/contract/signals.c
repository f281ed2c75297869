// Signal masks, and signals to a thread or to the process.
#include "harness.h"
#include "waits.h"

static __thread volatile int handled;
static void count(int _) { handled++; }
static void count_and_tell(int _) { handled++, ready(); }

static void *keep_mask(void *signal) {
    int faults = !is_blocked(SIGHUP);
    mask(SIG_BLOCK, (long)signal);
    for (int round = 0; round < 20; round++) {
        usleep(100);
        for (int other = SIGRTMIN; other < SIGRTMIN + 8; other++)
            faults += is_blocked(other) != (other == (long)signal);
    }
    return NUMBER(faults);
}

static void *mask_bits(void *_) { return NUMBER(is_blocked(SIGHUP) + 2 * is_blocked(SIGUSR1)); }

CASE(each_thread_has_its_mask) {
    pthread_t threads[8];
    SHOW(run(mask_bits, NULL));
    mask(SIG_BLOCK, SIGHUP);
    for (int index = 0; index < 8; index++) threads[index] = start(keep_mask, NUMBER(SIGRTMIN + index));
    for (int index = 0; index < 8; index++) SHOW(join(threads[index]));
    pthread_attr_t attributes;
    sigset_t set;
    pthread_attr_init(&attributes);
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    pthread_attr_setsigmask_np(&attributes, &set);
    SHOW(join(start_with(&attributes, mask_bits, NULL)));
}

static void *be_interrupted(void *kind) {
    ready();
    long result = wait_in((long)kind);
    printf("wait %ld: %ld, errno %d, handled %d\n", (long)kind, result, result < 0 ? errno : 0, handled > 0);
    return NULL;
}

static void signal_until_it_ends(pthread_t thread) {
    while (pthread_tryjoin_np(thread, NULL)) pthread_kill(thread, SIGUSR1), usleep(5000);
}

CASE(a_signal_interrupts_a_wait) {
    prepare_waits();
    handle(SIGUSR1, count, 0);
    for (long kind = READ; kind <= STDIO; kind++) {
        pthread_t thread = start(be_interrupted, NUMBER(kind));
        await_ready();
        signal_until_it_ends(thread);
    }
    SHOW(handled);
}

CASE(some_waits_restart) {
    prepare_waits();
    handle(SIGUSR1, count_and_tell, SA_RESTART);
    for (long kind = READ; kind <= SLEEP; kind++) {
        pthread_t thread = start(be_interrupted, NUMBER(kind));
        await_ready();
        for (int round = 0; round < 3 && kind <= CHILD; round++) pthread_kill(thread, SIGUSR1), await_ready();
        if (kind == READ) write(pipe_ends[1], "x", 1);
        if (kind == SEMAPHORE) sem_post(&never);
        if (kind == CHILD) kill(child, SIGKILL);
        if (kind <= CHILD) join(thread); else signal_until_it_ends(thread);
    }
}

static void *lock(void *_) { return ready(), pthread_mutex_lock(&mutex), NUMBER(handled); }

CASE(a_handler_runs_while_a_lock_is_awaited) {
    handle(SIGUSR1, count_and_tell, 0);
    pthread_mutex_lock(&mutex);
    pthread_t thread = start(lock, NULL);
    await_ready();
    for (int round = 0; round < 3; round++) pthread_kill(thread, SIGUSR1), await_ready();
    SHOW(pthread_kill(thread, 65));
    SHOW(pthread_kill(thread, 32));
    pthread_mutex_unlock(&mutex);
    SHOW(join(thread));
}

static volatile pid_t spinner;
static void *spin(void *_) { for (spinner = gettid(), ready(); !handled;) {} return NUMBER(handled); }

CASE(a_signal_reaches_a_thread_that_computes) {
    handle(SIGUSR1, count, 0);
    pthread_t thread = start(spin, NULL);
    await_ready();
    SHOW(syscall(SYS_tgkill, getpid(), spinner, SIGUSR1));
    SHOW(join(thread));
}

static void *unblock_later(void *raises) {
    mask(SIG_BLOCK, SIGUSR1), mask(SIG_BLOCK, SIGPIPE);
    if (raises == NUMBER(1)) raise(SIGUSR1);
    if (raises == NUMBER(2)) write(pipe_ends[1], "x", 1);
    ready(), await_release();
    SHOW(handled);
    mask(SIG_UNBLOCK, SIGUSR1), mask(SIG_UNBLOCK, SIGPIPE);
    return NUMBER(handled);
}

static void *bystander(void *_) { return usleep(1000), NUMBER(handled); }

CASE(a_blocked_signal_stays_with_its_thread) {
    handle(SIGUSR1, count, 0), handle(SIGPIPE, count, 0);
    pipe(pipe_ends), close(pipe_ends[0]);
    for (int raises = 0; raises < 3; raises++) {
        pthread_t thread = start(unblock_later, NUMBER(raises));
        await_ready();
        if (!raises) pthread_kill(thread, SIGUSR1);
        SHOW(run(bystander, NULL));
        release();
        SHOW(join(thread));
    }
}

static void *take_signals(void *_) {
    sigset_t set;
    siginfo_t info;
    sigemptyset(&set), sigaddset(&set, SIGUSR1), sigaddset(&set, SIGRTMIN);
    ready(), await_release();
    for (int round = 0; round < 4; round++) {
        SHOW(sigwaitinfo(&set, &info));
        SHOW(info.si_code == SI_QUEUE ? info.si_value.sival_int : 0);
    }
    return NULL;
}

CASE(sigwait_gets_what_all_threads_block) {
    run(bystander, NULL);
    mask(SIG_BLOCK, SIGUSR1), mask(SIG_BLOCK, SIGRTMIN);
    pthread_t thread = start(take_signals, NULL);
    await_ready();
    kill(getpid(), SIGUSR1);
    for (int value = 1; value <= 3; value++) pthread_sigqueue(thread, SIGRTMIN, (union sigval){value});
    release();
    join(thread);
}

CASE(the_only_thread_that_takes_a_signal_gets_it) {
    mask(SIG_BLOCK, SIGUSR1);
    prepare_waits();
    handle(SIGUSR1, count, 0);
    mask(SIG_UNBLOCK, SIGUSR1);
    pthread_t thread = start(be_interrupted, NUMBER(READ));
    mask(SIG_BLOCK, SIGUSR1);
    await_ready();
    while (pthread_tryjoin_np(thread, NULL)) kill(getpid(), SIGUSR1), usleep(5000);
}

static pthread_t target;
static void forward(int _) { pthread_kill(target, SIGUSR1); }

CASE(a_handler_forwards_a_signal) {
    prepare_waits();
    handle(SIGUSR1, count, 0), handle(SIGUSR2, forward, 0);
    target = start(be_interrupted, NUMBER(POLL));
    await_ready();
    while (pthread_tryjoin_np(target, NULL)) raise(SIGUSR2), usleep(5000);
}

static sigjmp_buf escape;
static void jump(int _) { siglongjmp(escape, 1); }
static void end_thread(int _) { pthread_exit(NUMBER(9)); }

static void *jump_out(void *_) {
    if (!sigsetjmp(escape, 1)) ready(), wait_in(READ);
    return usleep(100), NUMBER(8);
}

CASE(a_handler_jumps_or_exits) {
    prepare_waits();
    for (int exits = 0; exits < 2; exits++) {
        handle(SIGUSR1, exits ? end_thread : jump, SA_RESTART);
        pthread_t thread = start(jump_out, NULL);
        await_ready();
        pthread_kill(thread, SIGUSR1);
        SHOW(join(thread));
    }
}

static char other_stack[1 << 18];
static void where(int signal) { SHOW((size_t)((char *)&signal - other_stack) < sizeof other_stack); }
static void *raise_it(void *_) { return usleep(100), raise(SIGUSR1), NULL; }

static void *use_other_stack(void *_) {
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    run(raise_it, NULL);
    return raise_it(NULL);
}

CASE(an_alternate_stack_is_one_threads) {
    handle(SIGUSR1, where, SA_ONSTACK);
    run(use_other_stack, NULL);
    run(raise_it, NULL);
}

static void *jump_and_wait_again(void *kind) {
    mask(SIG_UNBLOCK, SIGUSR1), mask(SIG_UNBLOCK, SIGRTMIN);
    if (!sigsetjmp(escape, 1)) ready(), wait_in((long)kind);
    return ready(), NUMBER(wait_in(READ));
}

// These signals are delivered in the middle of a hook.
CASE(a_thread_that_has_jumped_out_of_a_wait_can_be_cancelled) {
    mask(SIG_BLOCK, SIGUSR1), mask(SIG_BLOCK, SIGRTMIN);
    handle(SIGUSR1, jump, 0), handle(SIGRTMIN, jump, 0);
    prepare_waits();
    for (long kind = READ; kind <= SLEEP; kind++) {
        for (int to_process = 0; to_process < 2; to_process++) {
            pthread_t thread = start(jump_and_wait_again, NUMBER(kind));
            await_ready(), usleep(30000);
            to_process ? kill(getpid(), SIGUSR1) : pthread_kill(thread, SIGRTMIN);
            await_ready();
            pthread_cancel(thread);
            SHOW(join(thread));
        }
    }
}

static void *echo(void *fd) {
    for (char byte; read((long)fd, &byte, 1) == 1;) write((long)fd, &byte, 1);
    return NULL;
}

static void *talk_until_signalled(void *fd) {
    char byte;
    if (sigsetjmp(escape, 1)) return NUMBER(1);
    for (ready();;) write((long)fd, "x", 1), read((long)fd, &byte, 1);
}

CASE(a_busy_thread_jumps_out_at_any_moment) {
    int ends[2], jumps = 0;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    start(echo, NUMBER(ends[0]));
    handle(SIGUSR1, jump, 0);
    for (int round = 0; round < 300; round++) {
        pthread_t thread = start(talk_until_signalled, NUMBER(ends[1]));
        await_ready_at_once(), usleep(100 + round);
        pthread_kill(thread, SIGUSR1);
        jumps += join(thread);
        for (char byte; recv(ends[1], &byte, 1, MSG_DONTWAIT) > 0;) {}
    }
    SHOW(jumps);
}

static int descend(int depth) {
    volatile char frame[512] = {depth};
    return descend(depth + 1) + frame[0];
}

static void *overflow(void *_) {
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    return NUMBER(sigsetjmp(escape, 1) ? 4 : descend(0));
}

CASE(a_program_recovers_from_an_overflow) {
    handle(SIGSEGV, jump, SA_ONSTACK);
    SHOW(run(overflow, NULL));
}

static void mask_and_restore(int _) {
    sigset_t none, old;
    sigemptyset(&none);
    sigprocmask(SIG_BLOCK, &none, &old), sigprocmask(SIG_SETMASK, &old, NULL);
}

static void *earn_sigpipe(void *_) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends), close(ends[1]);
    raise(SIGUSR1);
    SHOW(write(ends[0], "x", 1));
    return NUMBER(is_blocked(SIGUSR1) + is_blocked(SIGPIPE));
}

CASE(a_handler_leaves_the_mask_as_it_was) {
    handle(SIGUSR1, mask_and_restore, 0), handle(SIGPIPE, mask_and_restore, 0);
    SHOW(run(earn_sigpipe, NULL));
}

static volatile int is_over;

static void *count_wrong_masks(void *_) {
    long wrong = 0;
    mask(SIG_UNBLOCK, SIGUSR1), mask(SIG_UNBLOCK, SIGUSR2);
    for (int round = 0; !is_over; round++) {
        poll(NULL, 0, round % 2);
        wrong += is_blocked(SIGUSR1) + is_blocked(SIGUSR2) + is_blocked(SIGTERM);
    }
    return NUMBER(wrong);
}

CASE(signals_that_come_together_leave_the_mask_as_it_was) {
    handle(SIGUSR1, mask_and_restore, 0), handle(SIGUSR2, mask_and_restore, 0);
    mask(SIG_BLOCK, SIGUSR1), mask(SIG_BLOCK, SIGUSR2);
    pthread_t threads[] = {start(count_wrong_masks, NULL), start(count_wrong_masks, NULL)};
    for (int round = 0; round < 1000; round++) kill(getpid(), SIGUSR1), kill(getpid(), SIGUSR2), usleep(300);
    is_over = 1;
    SHOW(join(threads[0]) + join(threads[1]));
}
