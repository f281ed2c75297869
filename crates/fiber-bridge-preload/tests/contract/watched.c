// A program that asks for a dump of itself, and ends with its standard input.
#include "harness.h"

static void *sleeper(void *_) {
    pthread_setname_np(pthread_self(), "sleeper");
    return ready(), await_release(), NULL;
}

static void *pauser(void *_) {
    pthread_setname_np(pthread_self(), "pauser");
    for (ready();;) pause();
}

CASE(two_named_threads) {
    start(sleeper, NULL), await_ready();
    start(pauser, NULL), await_ready();
    while (poll(&(struct pollfd){0, POLLIN}, 1, 0) == 0) raise(SIGUSR2), usleep(200000);
}
