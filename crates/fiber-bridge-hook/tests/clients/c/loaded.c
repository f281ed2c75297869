/* A client that is loaded with dlopen. */

#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Sends a request to a port on loopback, and returns the length of the answer or -1. */
long fetch(unsigned short port, const char *request, char *answer, size_t room) {
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(port)};
    to.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    long length = -1;
    if (connect(fd, (struct sockaddr *)&to, sizeof to) == 0 && write(fd, request, strlen(request)) > 0)
        length = recv(fd, answer, room, MSG_WAITALL);
    close(fd);
    return length;
}
