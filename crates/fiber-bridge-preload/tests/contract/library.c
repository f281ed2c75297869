// A library whose constructor waits, and for a thread too.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *report(void *_) { return usleep(1000), puts("its threads have run"), NULL; }

static void *help(void *_) {
    pthread_t thread;
    pthread_create(&thread, NULL, report, NULL);
    return pthread_join(thread, NULL), NULL;
}

__attribute__((constructor)) static void construct(void) {
    pthread_t thread;
    usleep(20000);
    pthread_create(&thread, NULL, help, NULL);
    pthread_join(thread, NULL);
}
