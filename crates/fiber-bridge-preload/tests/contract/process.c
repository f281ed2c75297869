// When the process ends, and what its children get.
#include <dlfcn.h>

#include "harness.h"

static void *stay(void *_) { return ready(), await_release(), NULL; }
static void farewell(void) { puts("at exit"); }
static void *late(void *text) { return usleep(20000), puts(text), NULL; }
static void *exit_process(void *_) { exit(3); }

CASE(main_returns_beside_a_waiting_thread) {
    atexit(farewell);
    start(stay, NULL);
    await_ready();
}

CASE(a_thread_exits_the_process) {
    atexit(farewell);
    run(exit_process, NULL);
}

static void *outlive(void *first) {
    SHOW(join((pthread_t)first));
    start(late, "the last thread");
    return NULL;
}

CASE(the_last_thread_ends_the_process) {
    atexit(farewell);
    start(outlive, (void *)pthread_self());
    pthread_exit(NUMBER(5));
}

CASE(the_first_thread_is_the_last) {
    atexit(farewell);
    run(late, "the other thread");
    pthread_exit(NULL);
}

static int status_of(pid_t child) {
    int status;
    waitpid(child, &status, 0);
    return status;
}

static void *fork_and_go_on(void *exits) {
    mask(SIG_BLOCK, SIGUSR2);
    usleep(100);
    pid_t child = fork();
    if (child) return NUMBER(status_of(child));
    pthread_t thread;
    SHOW(gettid() == getpid());
    SHOW(is_blocked(SIGUSR2) + 2 * is_blocked(SIGTERM));
    SHOW(pthread_kill(pthread_self(), 0));
    atexit(farewell);
    pthread_create(&thread, NULL, late, "a thread of the child");
    if (exits) pthread_exit(NULL);
    return NULL;
}

CASE(a_child_lives_as_long_as_its_threads) {
    SHOW(run(fork_and_go_on, NULL));
    SHOW(run(fork_and_go_on, NUMBER(1)));
}

static void *spawn_programs(void *_) {
    mask(SIG_BLOCK, SIGUSR1);
    usleep(100);
    SHOW(system("exit 4"));
    pid_t child = vfork();
    if (!child) execlp("grep", "grep", "SigBlk", "/proc/self/status", NULL), _exit(1);
    SHOW(status_of(child));
    execlp("grep", "grep", "SigBlk", "/proc/self/status", NULL);
    return NULL;
}

CASE(programs_inherit_the_mask) { run(spawn_programs, NULL); }

static void *change_group(void *_) { return NUMBER(setgid(getgid())); }

CASE(setgid_reaches_every_thread) {
    start(stay, NULL);
    SHOW(run(change_group, NULL));
}

static void *load(void *_) { return dlopen("$ORIGIN/library.so", RTLD_NOW); }
static void *look_up(void *_) { return usleep(5000), dlsym(RTLD_DEFAULT, "puts"); }

CASE(a_constructor_starts_the_first_thread) { SHOW(load(NULL) != NULL); }

CASE(a_constructor_waits_while_others_need_the_loader) {
    pthread_t others[8];
    for (int index = 0; index < 8; index++) others[index] = start(look_up, NULL);
    SHOW(run(load, NULL) != 0);
    for (int index = 0; index < 8; index++) SHOW(join(others[index]) != 0);
}

static void *busy_child(void *_) {
    int ends[2];
    pipe(ends);
    pid_t child = vfork();
    if (!child) {
        // Were it suspended here, the child would go on as a worker.
        for (char byte, round = 0; round < 100; round++)
            usleep(10), write(ends[1], "x", 1), read(ends[0], &byte, 1);
        _exit(7);
    }
    return NUMBER(status_of(child));
}

CASE(the_child_of_a_vfork_waits_in_the_kernel) {
    pthread_t other = start(busy_child, NULL);
    SHOW(run(busy_child, NULL));
    SHOW(join(other));
}

static sigjmp_buf escape;
static void jump(int _) { siglongjmp(escape, 1); }
static void *late_with_mask(void *_) { return usleep(20000), SHOW(is_blocked(SIGTERM)), NULL; }

CASE(a_thread_is_started_after_a_jump_from_a_handler) {
    pthread_t thread;
    run(late, "the first");
    handle(SIGUSR1, jump, 0);
    if (!sigsetjmp(escape, 1)) raise(SIGUSR1);
    pthread_create(&thread, NULL, late_with_mask, NULL);
    pthread_exit(NULL);
}

static void *describe_child(void *_) {
    pthread_setname_np(pthread_self(), "parent");
    pid_t child = fork();
    if (child) return NUMBER(status_of(child));
    pthread_attr_t attributes;
    char name[16], *stack;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, (void **)&stack, &size);
    SHOW((size_t)(name - stack) < size);
    pthread_getname_np(pthread_self(), name, sizeof name);
    puts(name), _exit(0);
}

CASE(a_child_has_its_threads_stack_and_name) { SHOW(run(describe_child, NULL)); }
