// A program that runs code on its stacks, as the trampoline of one of GCC's nested functions does.
#include "harness.h"

static void *return_on_stack(void *value) {
#ifdef __x86_64__
    uint32_t code[] = {0xc3};
#else
    uint32_t code[] = {0xd65f03c0};
#endif
    __builtin___clear_cache((char *)code, (char *)(code + 1));
    ((void (*)(void))code)();
    return value;
}

CASE(stacks_are_executable) {
    pthread_t thread;
    pthread_create(&thread, NULL, return_on_stack, NUMBER(6));
    SHOW(join(thread));
}
