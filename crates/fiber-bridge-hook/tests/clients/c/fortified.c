/* Each buffer's size is known here and each length is not, so the calls become their __*_chk forms. */

#define _GNU_SOURCE
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

/* Waits for a byte in one of five ways, and returns it or -1. A length over 8 overflows. */
int fortified_byte(int fd, int way, size_t length) {
    unsigned char bytes[8];
    struct pollfd entries[8] = {{.fd = fd, .events = POLLIN}};
    long count;
    switch (way) {
    case 0: count = read(fd, bytes, length); break;
    case 1: count = recv(fd, bytes, length, 0); break;
    case 2: count = recvfrom(fd, bytes, length, 0, NULL, NULL); break;
    default:
        count = way == 3 ? poll(entries, length, -1) : ppoll(entries, length, NULL, NULL);
        if (count == 1) count = recv(fd, bytes, 1, MSG_DONTWAIT);
    }
    return count == 1 ? bytes[0] : -1;
}
