// The waits that a signal or a cancellation may end. Each has a number.
static int pipe_ends[2];
static pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static sem_t never;

enum { READ, SEMAPHORE, CHILD, POLL, SLEEP, PAUSE, STDIO, CONDITION, JOIN, WAITS };

static void *forever(void *_) { return await_release(), NULL; }
static void unlock(void *_) { SHOW(pthread_mutex_unlock(&mutex)); }
static pthread_t joined;
static pid_t child;

static void prepare_waits(void) {
    pipe(pipe_ends);
    sem_init(&never, 0, 0);
    joined = start(forever, NULL);
    // It ends with this process.
    if (!(child = fork())) close(pipe_ends[1]), poll(&(struct pollfd){pipe_ends[0], 0}, 1, -1), _exit(0);
}

static long wait_in(long kind) {
    char byte;
    struct timespec left = {0};
    switch (kind) {
    case READ: return read(pipe_ends[0], &byte, 1);
    case SEMAPHORE: return sem_wait(&never);
    case CHILD: return waitpid(child, NULL, 0) == child ? 1 : -1;
    case POLL: return poll(&(struct pollfd){pipe_ends[0], POLLIN}, 1, -1);
    case SLEEP: return nanosleep(&(struct timespec){1000}, &left) * (left.tv_sec > 800);
    case PAUSE: return pause();
    case STDIO: return fgetc(fdopen(dup(pipe_ends[0]), "r"));
    case JOIN: return pthread_join(joined, NULL);
    }
    pthread_mutex_lock(&mutex);
    pthread_cleanup_push(unlock, NULL);
    while (1) pthread_cond_wait(&condition, &mutex);
    pthread_cleanup_pop(0);
}
