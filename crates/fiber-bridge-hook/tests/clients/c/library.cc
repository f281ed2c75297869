// A C++ library that waits in a function static, in call_once, under a mutex and in a handler.

#include <condition_variable>
#include <mutex>
#include <stdexcept>
#include <unistd.h>

static int next_byte(int fd) {
    unsigned char byte = 0;
    return read(fd, &byte, 1) == 1 ? byte : -1;
}

// The first call of the routine throws, so a waiter has to take over.
static int second_byte(int fd) {
    static std::once_flag once;
    static int tries, byte;
    for (;;) {
        try {
            std::call_once(once, [fd] {
                byte = next_byte(fd);
                if (++tries == 1) throw std::runtime_error("again");
            });
            return byte;
        } catch (const std::runtime_error &) {
        }
    }
}

// Returns `index` times some bytes from `fd`, once `callers` are here.
extern "C" long ask(int fd, long index, long callers) {
    static const int first = next_byte(fd);
    static std::mutex mutex;
    static std::condition_variable changed;
    static long arrived;
    long factor = first * second_byte(fd);
    try {
        try {
            throw index;
        } catch (long) {
            std::unique_lock<std::mutex> lock(mutex);
            factor *= next_byte(fd);
            if (++arrived == callers) changed.notify_all();
            changed.wait(lock, [callers] { return arrived == callers; });
            throw;
        }
    } catch (long own) {
        return own * factor;
    }
}
