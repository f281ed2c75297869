// What the cases share. Each case is a function that prints what it sees, and one process runs one.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void *routine(void *);

void enrol(const char *name, void (*run)(void));

#define CASE(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void enrol_##name(void) { enrol(#name, name); }            \
    static void name(void)

#define SHOW(value) printf("%s = %ld\n", #value, (long)(value))
#define NUMBER(value) ((void *)(intptr_t)(value))

// Starts a thread, which must be virtual if the test says that threads are.
pthread_t start_with(const pthread_attr_t *attributes, routine *body, void *argument);
pthread_t start(routine *body, void *argument);
long join(pthread_t thread);
long run(routine *body, void *argument);
int expects_virtual(void);
int kernel_threads(void);

// A thread calls `ready` before it waits, and another `await_ready`. That also leaves the first a
// moment to begin its wait, which no result depends on unless the case repeats its signal.
void ready(void);
void await_ready(void);
void await_ready_at_once(void);
// A thread stays in `await_release` until another calls `release`.
void release(void);
void await_release(void);

void handle(int signal, void (*handler)(int), int flags);
void mask(int how, int signal);
int is_blocked(int signal);
struct timespec soon(clockid_t clock);

#ifdef __cplusplus
}
#endif
