// `pthread_cancel`.
#include "harness.h"
#include "waits.h"

static pthread_key_t key;
static void say(void *text) { usleep(100), puts(text); }

static void *be_cancelled(void *kind) {
    pthread_setspecific(key, "destructor");
    pthread_cleanup_push(say, "cleanup");
    ready();
    wait_in((long)kind);
    pthread_cleanup_pop(0);
    return NULL;
}

CASE(every_wait_is_cancelled) {
    prepare_waits();
    pthread_key_create(&key, say);
    for (long round = 0; round < 2 * WAITS; round++) {
        pthread_t thread = start(be_cancelled, NUMBER(round / 2));
        if (round % 2) await_ready();
        int error = pthread_cancel(thread);
        SHOW(join(thread));
        SHOW(error);
        if (round % 2 == 0) await_ready();
    }
    // Its joiner was cancelled, and it can still be joined.
    release();
    SHOW(join(joined));
}

static void *put_off(void *_) {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    ready(), await_release();
    puts("it has gone on");
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
    pthread_testcancel();
    return NULL;
}

static void *lock(void *_) {
    ready();
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    return NUMBER(1);
}

CASE(a_cancellation_waits_for_its_point) {
    pthread_t thread = start(put_off, NULL);
    await_ready();
    pthread_cancel(thread), usleep(3000), release();
    SHOW(join(thread));

    // The first one's unlock wakes the second, and must not act on the cancellation.
    pthread_mutex_lock(&mutex);
    pthread_t first = start(lock, NULL);
    await_ready();
    pthread_t second = start(lock, NULL);
    await_ready();
    pthread_cancel(first), usleep(3000);
    pthread_mutex_unlock(&mutex);
    SHOW(join(first) + join(second));
}

static void *at_any_time(void *sleeps) {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    for (ready();;)
        if (sleeps) sleep(1000);
}

static void *cancel_self(void *_) { return pthread_cancel(pthread_self()), usleep(1), NULL; }

CASE(asynchronous_and_own_cancellation) {
    for (int sleeps = 0; sleeps < 2; sleeps++) {
        pthread_t thread = start(at_any_time, NUMBER(sleeps));
        await_ready();
        pthread_cancel(thread);
        SHOW(join(thread));
    }
    SHOW(run(cancel_self, NULL));
}

static void *chatter(void *_) {
    for (char byte;;) write(pipe_ends[1], "x", 1), sched_yield(), read(pipe_ends[0], &byte, 1);
}

static void *cancel_others(void *_) {
    long cancelled = 0;
    for (int round = 0; round < 100; round++) {
        pthread_t thread = start(chatter, NULL);
        for (int turn = 0; turn < round % 10; turn++) sched_yield();
        pthread_cancel(thread);
        cancelled -= join(thread);
    }
    return NUMBER(cancelled);
}

CASE(a_busy_thread_is_cancelled_at_any_moment) {
    pipe(pipe_ends);
    SHOW(run(cancel_others, NULL));
    SHOW(cancel_others(NULL));
}

CASE(a_wait_with_a_robust_mutex_is_cancelled) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex, &attributes);
    pthread_t thread = start((routine *)wait_in, NUMBER(CONDITION));
    usleep(20000);
    pthread_cancel(thread);
    SHOW(join(thread));
}

static void *flood_errors(void *_) {
    static char bytes[1 << 20];
    for (ready();;) write(STDERR_FILENO, bytes, sizeof bytes);
}

CASE(a_write_to_standard_error_is_cancelled) {
    int ends[2];
    pipe(ends), dup2(ends[1], STDERR_FILENO);
    pthread_t thread = start(flood_errors, NULL);
    await_ready();
    pthread_cancel(thread);
    SHOW(join(thread));
}
