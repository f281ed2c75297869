// Affinity, scheduling and CPU clocks: each belongs to one thread, and to those that it starts.
#include "harness.h"

#include <sys/personality.h>

static void *show_settings(void *_) {
    cpu_set_t cpus;
    struct sched_param parameters;
    int policy;
    usleep(100);
    pthread_getaffinity_np(pthread_self(), sizeof cpus, &cpus);
    pthread_getschedparam(pthread_self(), &policy, &parameters);
    printf("cpus %d, policy %d, nice %d, slack %d\n", CPU_COUNT(&cpus), policy,
           getpriority(PRIO_PROCESS, gettid()), prctl(PR_GET_TIMERSLACK));
    return NULL;
}

static void show_a_childs(void) {
    pthread_t child;
    pthread_create(&child, NULL, show_settings, NULL);
    join(child);
}

static void change(pthread_t thread) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    SHOW(pthread_setaffinity_np(thread, sizeof cpus, &cpus));
    SHOW(pthread_setschedparam(thread, SCHED_BATCH, &(struct sched_param){0}));
    SHOW(pthread_setschedprio(thread, 50));
}

static volatile int is_changed;

static void *be_changed(void *how) {
    if (how == NUMBER(0)) change(pthread_self()), nice(1), prctl(PR_SET_TIMERSLACK, 1234);
    ready();
    while (how == NUMBER(1) && !is_changed) {}
    await_release();
    show_settings(NULL);
    show_a_childs();
    return NULL;
}

// It is changed by itself, while it computes, and while it waits.
CASE(settings_stay_with_their_thread) {
    for (int how = 0; how < 3; how++) {
        pthread_t thread = start(be_changed, NUMBER(how));
        await_ready();
        if (how) change(thread);
        is_changed = how;
        for (int round = 0; round < 3; round++) run(show_settings, NULL);
        release();
        join(thread);
        for (int round = 0; round < 3; round++) run(show_settings, NULL);
    }
}

CASE(settings_are_inherited_from_a_real_thread) {
    run(show_settings, NULL);
    change(pthread_self());
    show_a_childs();
}

static void *show_own_and_a_childs(void *_) { return show_settings(NULL), show_a_childs(), NULL; }

CASE(settings_in_attributes) {
    pthread_attr_t attributes;
    pthread_t thread;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof cpus, &cpus);
    pthread_create(&thread, &attributes, show_own_and_a_childs, NULL);
    join(thread);
    run(show_settings, NULL);
}

static void *lower_first_thread(void *_) { return NUMBER(setpriority(PRIO_PROCESS, getpid(), 19)); }

CASE(a_real_thread_is_changed_by_its_id) {
    SHOW(run(lower_first_thread, NULL));
    show_a_childs();
}

static void *set_persona(void *persona) { return NUMBER(personality((long)persona)); }

CASE(a_personality_is_one_threads) {
    run(set_persona, NUMBER(ADDR_NO_RANDOMIZE));
    for (int round = 0; round < 4; round++) SHOW(run(set_persona, NUMBER(0xffffffff)));
}

static long millis(clockid_t clock) {
    struct timespec time;
    return clock_gettime(clock, &time) ? -1 : time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

// It does not ask for its own clock, which would give it a kernel thread.
static void *burn(void *_) {
    for (long end = millis(CLOCK_PROCESS_CPUTIME_ID) + 300; millis(CLOCK_PROCESS_CPUTIME_ID) < end;) {}
    return ready(), await_release(), NULL;
}

static void *idle(void *_) {
    struct rusage usage;
    sigset_t none;
    sigemptyset(&none);
    // The second holds its kernel thread.
    usleep(20000), sigtimedwait(&none, NULL, &(struct timespec){0, 200000000}), usleep(100);
    getrusage(RUSAGE_THREAD, &usage);
    SHOW(millis(CLOCK_THREAD_CPUTIME_ID) < 150);
    SHOW(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec < 150000);
    return NULL;
}

CASE(a_clock_counts_one_threads_time) {
    pthread_t first = start(burn, NULL);
    await_ready();
    for (int round = 0; round < 4; round++) run(idle, NULL);
    clockid_t clock;
    SHOW(pthread_getcpuclockid(first, &clock));
    long before = millis(clock);
    SHOW(before >= 150);
    start(burn, NULL);
    await_ready();
    SHOW(millis(clock) - before < 150);
}

static void *write_much(void *fd) {
    static char bytes[4 << 20];
    return ready(), NUMBER(write((long)fd, bytes, sizeof bytes));
}

CASE(being_looked_at_cuts_no_call_short) {
    static char bytes[1 << 16];
    int ends[2];
    clockid_t clock;
    pipe(ends);
    pthread_t thread = start(write_much, NUMBER(ends[1]));
    await_ready();
    pthread_getcpuclockid(thread, &clock), millis(clock);
    for (long total = 0; total < 4 << 20;) total += read(ends[0], bytes, sizeof bytes);
    SHOW(join(thread));
}
