// Starting, joining and ending threads, and what each has of its own.
#include <fenv.h>

#include "harness.h"

#include <malloc.h>
#include <threads.h>

static void *echo(void *value) { return value; }
static void *stay(void *value) { return ready(), await_release(), value; }
static void *own_handle(void *_) { return (void *)pthread_self(); }

CASE(results_and_handles) {
    SHOW(run(echo, NUMBER(7)));
    pthread_t thread = start(own_handle, NULL);
    SHOW(join(thread) == (long)thread);
    // A thread that has ended keeps its handle until it is joined.
    pthread_t ended = start(echo, NUMBER(8));
    int repeats = 0;
    for (int round = 0; round < 1500; round++) repeats += run(own_handle, NULL) == (long)ended;
    SHOW(repeats);
    SHOW(pthread_kill(ended, 0));
    SHOW(join(ended));
}

static __thread int counter = 5;
static pthread_key_t plain;

static void *leave_marks(void *_) {
    long found = counter * 100 + errno * 10 + (pthread_getspecific(plain) != NULL);
    counter = errno = 9;
    pthread_setspecific(plain, &plain);
    return NUMBER(found);
}

CASE(thread_locals_are_fresh) {
    pthread_key_create(&plain, NULL);
    int stale = 0;
    for (int round = 0; round < 2000; round++) stale += run(leave_marks, NULL) != 500;
    SHOW(stale);
}

static pthread_key_t keys[200];
static int destroyed, revivals;

static void destroy_slowly(void *_) { usleep(100), destroyed++; }
static void revive(void *value) { revivals++, pthread_setspecific(keys[0], value); }

static void *set_keys(void *exits) {
    for (int index = 0; index < 200; index++) pthread_setspecific(keys[index], keys);
    if (exits) pthread_exit(exits);
    return NULL;
}

CASE(destructors_have_run_at_the_join) {
    for (int index = 0; index < 200; index++)
        pthread_key_create(&keys[index], index ? destroy_slowly : revive);
    for (int exits = 0; exits < 2; exits++) {
        SHOW(run(set_keys, NUMBER(exits)));
        SHOW(destroyed);
        SHOW(revivals);
    }
}

static void say(void *text) { usleep(100), puts(text); }

static void exit_from_below(int depth) {
    pthread_cleanup_push(say, depth ? "outer" : "inner");
    if (depth) exit_from_below(depth - 1); else pthread_exit(NUMBER(42));
    pthread_cleanup_pop(0);
}

static void *exit_early(void *_) { return usleep(100), exit_from_below(2), NULL; }

CASE(exit_runs_cleanup_handlers) { SHOW(run(exit_early, NULL)); }

static void *join_self(void *_) { return NUMBER(pthread_join(pthread_self(), NULL)); }

CASE(joins_that_fail) {
    SHOW(run(join_self, NULL));
    pthread_t thread = start(stay, NUMBER(3));
    struct timespec real = soon(CLOCK_REALTIME), steady = soon(CLOCK_MONOTONIC);
    void *result;
    SHOW(pthread_tryjoin_np(thread, &result));
    SHOW(pthread_timedjoin_np(thread, &result, &real));
    SHOW(pthread_clockjoin_np(thread, &result, CLOCK_MONOTONIC, &steady));
    SHOW(pthread_clockjoin_np(thread, &result, CLOCK_BOOTTIME, &steady));
    release();
    while (pthread_tryjoin_np(thread, &result) == EBUSY) usleep(100);
    SHOW(result);
}

static void *show_attributes(void *thread) {
    pthread_attr_t attributes;
    size_t size, guard;
    char *bottom;
    int state;
    SHOW(pthread_getattr_np(thread ? (pthread_t)thread : pthread_self(), &attributes));
    pthread_attr_getstack(&attributes, (void **)&bottom, &size);
    pthread_attr_getguardsize(&attributes, &guard);
    pthread_attr_getdetachstate(&attributes, &state);
    printf("size %zu, guard %zu, detached %d\n", size, guard, state);
    SHOW((char *)&size > bottom && (char *)&size < bottom + size);
    return ready(), NULL;
}

CASE(detaching) {
    pthread_t thread = start(stay, NULL);
    await_ready();
    show_attributes((void *)thread), await_ready();
    SHOW(pthread_detach(thread));
    SHOW(pthread_detach(thread));
    SHOW(pthread_join(thread, NULL));
    show_attributes((void *)thread), await_ready();
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    start_with(&attributes, show_attributes, NULL);
    await_ready();
}

static void *fill_stack(void *size) {
    volatile char bytes[(long)size];
    for (long index = sizeof bytes - 1; index >= 0; index -= 512) bytes[index] = 1;
    usleep(100);
    return show_attributes(NULL);
}

CASE(stack_sizes) {
    for (long size = PTHREAD_STACK_MIN * 2; size <= 64 << 20; size *= 8) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, size);
        join(start_with(&attributes, fill_stack, NUMBER(size - (24 << 10))));
    }
}

static char given_stack[1 << 20] __attribute__((aligned(65536)));
static void *is_on_given_stack(void *_) { return NUMBER((size_t)((char *)&_ - given_stack) < sizeof given_stack); }

static void *start_on_given_stack(void *_) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, given_stack, sizeof given_stack);
    pthread_create(&thread, &attributes, is_on_given_stack, NULL);
    return NUMBER(join(thread));
}

CASE(a_given_stack_is_used) { SHOW(run(start_on_given_stack, NULL)); }

static void *show_name(void *renames) {
    char name[16], other[16];
    pthread_getname_np(pthread_self(), name, sizeof name);
    prctl(PR_GET_NAME, other);
    printf("%s %s\n", name, other);
    if (renames) prctl(PR_SET_NAME, "a name that is too long"), usleep(100), run(show_name, NULL);
    return NULL;
}

CASE(names) {
    run(show_name, NUMBER(1));
    char name[16];
    pthread_t thread = start(stay, NULL);
    SHOW(pthread_setname_np(thread, "sixteen letters!"));
    SHOW(pthread_setname_np(thread, "fifteen letters"));
    SHOW(pthread_getname_np(thread, name, 15));
    SHOW(pthread_getname_np(thread, name, 16));
    puts(name);
    show_name(NULL);
}

static void *own_id(void *_) {
    pid_t id = gettid();
    stay(NULL);
    return NUMBER(id == gettid() && id == syscall(SYS_gettid) && id != getpid() ? id : 0);
}

CASE(ids_differ_and_last) {
    pthread_t threads[40];
    long ids[40], faults = 0;
    for (int index = 0; index < 40; index++) threads[index] = start(own_id, NULL), await_ready();
    for (int index = 0; index < 40; index++) release();
    for (int index = 0; index < 40; index++) {
        faults += !(ids[index] = join(threads[index]));
        for (int other = 0; other < index; other++) faults += ids[other] == ids[index];
    }
    SHOW(faults);
}

static void *rounding(void *_) { return usleep(100), NUMBER(fegetround()); }

CASE(rounding_is_inherited) {
    fesetround(FE_UPWARD);
    SHOW(run(rounding, NULL) == FE_UPWARD);
}

static pthread_mutex_t robust;
static void *lock_robust(void *_) { return NUMBER(pthread_mutex_lock(&robust)); }

CASE(a_robust_mutex_outlives_its_owner) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&robust, &attributes);
    SHOW(run(lock_robust, NULL));
    SHOW(run(lock_robust, NULL));
    for (int round = 0; round < 30; round++) {
        pthread_mutex_init(&robust, &attributes);
        run(lock_robust, NULL);
        SHOW(pthread_mutex_trylock(&robust));
        pthread_mutex_consistent(&robust), pthread_mutex_unlock(&robust);
    }
}

// Without PIE, taking a function's address gives the program a stub that `dlsym` finds first.
void *addresses(int which) { return which ? (void *)malloc : (void *)clock_gettime; }

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static void *pass_gate(void *value) {
    return ready(), pthread_mutex_lock(&gate), pthread_mutex_unlock(&gate), value;
}

CASE(a_crowd_needs_few_kernel_threads) {
    static pthread_t threads[2000];
    long sum = 0;
    pthread_mutex_lock(&gate);
    for (int index = 0; index < 2000; index++)
        threads[index] = start(index % 2 ? stay : pass_gate, NUMBER(index));
    for (int index = 0; index < 2000; index++) await_ready_at_once();
    SHOW(!expects_virtual() || kernel_threads() < 20 + sysconf(_SC_NPROCESSORS_ONLN));
    pthread_mutex_unlock(&gate);
    for (int index = 0; index < 1000; index++) release();
    for (int index = 0; index < 2000; index++) sum += join(threads[index]);
    SHOW(sum);
}

static void *exit_as_c11(void *_) { thrd_exit(5); }

CASE(c11_ends_and_joins_a_pthread) {
    int result = 0;
    SHOW(thrd_join(start(exit_as_c11, NULL), &result));
    SHOW(result);
}

static void *use_stack(void *_) {
    volatile char frame[2 << 20];
    for (size_t index = 0; index < sizeof frame; index += 4096) frame[index] = 1;
    return NULL;
}

CASE(joined_threads_give_their_stacks_back) {
    struct rusage usage;
    for (int round = 0; round < 300; round++) run(use_stack, NULL);
    getrusage(RUSAGE_SELF, &usage);
    SHOW(usage.ru_maxrss < 200 << 10);
}

static void *do_nothing(void *_) { return NULL; }

// Those that have not been released yet account for much less than half a kilobyte for each of these.
CASE(ended_threads_leave_nothing_on_the_heap) {
    size_t used[2];
    for (int half = 0; half < 2; half++) {
        for (int round = 0; round < 3000; round++) run(do_nothing, NULL);
        used[half] = mallinfo2().uordblks;
    }
    SHOW(used[1] < used[0] + 3000 * 512);
}
