// Corners of the hooked calls that a program meets through its threads.
#include "harness.h"

#include <linux/errqueue.h>
#include <netinet/in.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

static char bytes[1 << 20];

static void connect_pair(int ends[2]) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    bind(listener, (void *)&address, length), listen(listener, 1);
    getsockname(listener, (void *)&address, &length);
    connect(ends[0] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, length);
    ends[1] = accept(listener, NULL, NULL);
}

static void *drain(void *fd) {
    static char sink[1 << 16];
    long total = 0;
    for (long count; (count = read((long)fd, sink, sizeof sink)) > 0;) total += count;
    return NUMBER(total);
}

// A socket stops saying that it has room long before it is full. Nobody reads this one.
static void *move_into_socket(void *_) {
    int file = memfd_create("source", 0), ends[2], pipe_ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends), pipe(pipe_ends);
    write(file, bytes, 100000), write(pipe_ends[1], "x", 1);
    SHOW(sendfile(ends[0], file, &(off_t){0}, 100000));
    SHOW(splice(pipe_ends[0], NULL, ends[0], NULL, 1, 0));
    return NULL;
}

CASE(a_socket_with_room_takes_what_is_moved) { run(move_into_socket, NULL); }

static void *send_without_copy(void *_) {
    int ends[2];
    char control[128];
    connect_pair(ends);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){1 << 15}, sizeof(int));
    setsockopt(ends[0], SOL_SOCKET, SO_ZEROCOPY, &(int){1}, sizeof(int));
    pthread_t reader = start(drain, NUMBER(ends[1]));
    SHOW(send(ends[0], bytes, sizeof bytes, MSG_ZEROCOPY));
    shutdown(ends[0], SHUT_WR);
    SHOW(join(reader));
    struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
    while (recvmsg(ends[0], &message, MSG_ERRQUEUE) < 0) usleep(1000);
    SHOW(((struct sock_extended_err *)CMSG_DATA(CMSG_FIRSTHDR(&message)))->ee_data);
    return NULL;
}

CASE(a_send_without_a_copy_is_one_call) { run(send_without_copy, NULL); }

static void *overfill(void *fd) { return ready(), NUMBER(write((long)fd, &(uint64_t){-2}, 8)); }
static void *add_one(void *fd) { return NUMBER(write((long)fd, &(uint64_t){1}, 8)); }

CASE(a_full_eventfd_holds_up_no_other) {
    start(overfill, NUMBER(eventfd(5, 0)));
    await_ready();
    SHOW(run(add_one, NUMBER(eventfd(0, 0))));
}

static void *select_high_number(void *is_full) {
    int ends[2];
    unsigned long set[32] = {[1100 / 64] = 1ul << 1100 % 64};
    pipe(ends), write(ends[1], "x", 1), dup2(ends[0], 1100);
    while (is_full && dup(ends[0]) >= 0) {}
    return NUMBER(select(1101, (fd_set *)set, NULL, NULL, NULL));
}

CASE(select_sees_high_numbers_when_none_is_left) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 1200;
    setrlimit(RLIMIT_NOFILE, &limit);
    SHOW(run(select_high_number, NULL));
    SHOW(run(select_high_number, NUMBER(1)));
}

static void *fill_and_close(void *fd) {
    ready();
    long count = write((long)fd, bytes, sizeof bytes);
    return close((long)fd), NUMBER(count);
}

CASE(a_child_keeps_no_hidden_end_of_a_fifo) {
    char path[] = "/tmp/fifo-XXXXXX";
    int alive[2];
    close(mkstemp(path)), unlink(path), mkfifo(path, 0600), pipe(alive);
    int reader = open(path, O_RDONLY | O_NONBLOCK), writer = open(path, O_WRONLY);
    unlink(path), fcntl(reader, F_SETFL, 0);
    pthread_t filler = start(fill_and_close, NUMBER(writer));
    await_ready();
    // The writer has filled the pipe, and is left the time to begin its wait.
    poll(&(struct pollfd){reader, POLLIN}, 1, -1), usleep(50000);
    if (!fork()) close(writer), close(alive[1]), read(alive[0], bytes, 1), _exit(0);
    SHOW(run(drain, NUMBER(reader)));
    SHOW(join(filler));
}

static void *peek_twice_as_much(void *fd) {
    char seen[8] = {0};
    setsockopt((long)fd, SOL_SOCKET, SO_PEEK_OFF, &(int){0}, sizeof(int));
    ready();
    SHOW(recv((long)fd, seen, 6, MSG_PEEK | MSG_WAITALL));
    return puts(seen), NULL;
}

CASE(a_peek_with_an_offset_waits_for_all) {
    int ends[2];
    connect_pair(ends);
    write(ends[0], "abc", 3);
    pthread_t peeker = start(peek_twice_as_much, NUMBER(ends[1]));
    await_ready();
    write(ends[0], "def", 3);
    join(peeker);
}

static void *read_byte(void *fd) { return ready(), NUMBER(read((long)fd, bytes, 1)); }

CASE(a_program_closes_all_that_it_has_not_opened) {
    int ends[2];
    close(STDIN_FILENO);
    run(add_one, NUMBER(-1));
    for (int round = 0; round < 3; round++) {
        if (round == 0) closefrom(3);
        if (round == 1) syscall(SYS_close_range, 3, ~0u, 0);
        if (round == 2) for (int fd = 3; fd < 5000; fd++) close(fd);
        socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
        pthread_t reader = start(read_byte, NUMBER(ends[1]));
        await_ready();
        write(ends[0], "x", 1);
        SHOW(join(reader));
        SHOW(ends[1] < 8);
    }
}

CASE(select_takes_the_limit_with_an_ordinary_set) {
    struct { fd_set set; char after[128]; } both = {0};
    run(add_one, NUMBER(-1));
    memset(both.after, 1, sizeof both.after);
    SHOW(select(getdtablesize(), &both.set, NULL, NULL, &(struct timeval){0}));
    SHOW(both.after[0]);
}
