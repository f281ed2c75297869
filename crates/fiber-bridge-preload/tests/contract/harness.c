#include "harness.h"

static struct { const char *name; void (*run)(void); } cases[128];
static int case_count;
static sem_t readied, released;

void enrol(const char *name, void (*run)(void)) {
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

int expects_virtual(void) { return getenv("EXPECT_VIRTUAL") != NULL; }

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    _exit(99);
}

pthread_t start_with(const pthread_attr_t *attributes, routine *body, void *argument) {
    pthread_t thread;
    clockid_t clock;
    int state = PTHREAD_CREATE_JOINABLE;
    if (attributes) pthread_attr_getdetachstate(attributes, &state);
    if (pthread_create(&thread, attributes, body, argument)) fail("no thread");
    // A clock's name holds the thread's id, and a virtual thread's lies above the kernel's.
    if (state == PTHREAD_CREATE_JOINABLE && expects_virtual() &&
        (pthread_getcpuclockid(thread, &clock) || ~(clock >> 3) <= 1 << 22))
        fail("the thread is not virtual");
    return thread;
}

pthread_t start(routine *body, void *argument) { return start_with(NULL, body, argument); }

long join(pthread_t thread) {
    void *result;
    if (pthread_join(thread, &result)) fail("the join failed");
    return (long)result;
}

long run(routine *body, void *argument) { return join(start(body, argument)); }

int kernel_threads(void) {
    char line[256];
    int count = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "Threads: %d", &count);
    fclose(status);
    return count;
}

void ready(void) { sem_post(&readied); }
void release(void) { sem_post(&released); }
void await_release(void) { while (sem_wait(&released)) {} }
void await_ready_at_once(void) { while (sem_wait(&readied)) {} }
void await_ready(void) { await_ready_at_once(), usleep(3000); }

void handle(int signal, void (*handler)(int), int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    sigaction(signal, &action, NULL);
}

void mask(int how, int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    pthread_sigmask(how, &set, NULL);
}

int is_blocked(int signal) {
    sigset_t set;
    pthread_sigmask(SIG_BLOCK, NULL, &set);
    return sigismember(&set, signal);
}

struct timespec soon(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    time.tv_nsec += 5000000;
    time.tv_sec += time.tv_nsec / 1000000000;
    time.tv_nsec %= 1000000000;
    return time;
}

// With no argument it lists the cases.
int main(int count, char **arguments) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    sem_init(&readied, 0, 0);
    sem_init(&released, 0, 0);
    alarm(120);
    for (int index = 0; index < case_count; index++) {
        if (count == 1) puts(cases[index].name);
        if (count > 1 && !strcmp(arguments[1], cases[index].name)) return cases[index].run(), 0;
    }
    return count > 1;
}
