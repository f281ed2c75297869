/* A program with no hooks of its own, which loads a plugin and runs it. */

#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    void *plugin = count == 2 ? dlopen(arguments[1], RTLD_NOW) : NULL;
    if (!plugin) {
        fprintf(stderr, "cannot load the plugin: %s\n", dlerror());
        return 1;
    }
    ((void (*)(void))dlsym(plugin, "plugin_main"))();
    return 0;
}
