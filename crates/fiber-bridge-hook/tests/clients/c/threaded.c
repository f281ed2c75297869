/* A library that completes requests from a thread of its own, and one that calls back in place. */

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

struct request {
    int fd;
    char *buffer;
    size_t room;
    void (*done)(void *context, long length);
    void *context;
};

static void *serve(void *argument) {
    struct request request = *(struct request *)argument;
    free(argument);
    request.done(request.context, read(request.fd, request.buffer, request.room));
    return NULL;
}

/* Reads into the buffer, which must stay valid until `done` is called. */
void start_read(int fd, char *buffer, size_t room, void (*done)(void *, long), void *context) {
    struct request *request = malloc(sizeof *request);
    if (!request) abort();
    *request = (struct request){fd, buffer, room, done, context};
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, request) != 0) abort();
    pthread_detach(thread);
}

int one_more_than(int (*callback)(void *), void *context) {
    return callback(context) + 1;
}
