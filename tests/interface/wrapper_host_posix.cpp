// Loads two versions of the wrapper into one scope, where the loader would merge their symbols.
#include <cushare/cushare.hpp>

#include "require.h"

#include <cstring>
#include <dlfcn.h>

namespace {

template <class Function> Function *find(void *plugin, const char *name) {
    void *symbol = dlsym(plugin, name);
    REQUIRE(symbol);
    return reinterpret_cast<Function *>(symbol);
}

void *load_and_use(const char *path, uint64_t patch) {
    void *plugin = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    REQUIRE(plugin);
    std::string name = "plug-in-" + std::to_string(cushare_now_ns());
    REQUIRE(find<uint64_t(const char *)>(plugin, "plugin_work")(name.c_str()) == patch);
    size_t marks = 0;
    try {
        find<void()>(plugin, "plugin_throw")();
    } catch (const cushare::Error &error) {
        REQUIRE(error.status() == CUSHARE_DENIED);
        marks = std::strlen(error.what());
    }
    REQUIRE(marks == patch);
    return plugin;
}

} // namespace

int main(int argc, char **argv) try {
    REQUIRE(argc == 3);
    void *first = load_and_use(argv[1], 98);
    void *second = load_and_use(argv[2], 99);
    REQUIRE(dlclose(second) == 0 && !dlopen(argv[2], RTLD_NOW | RTLD_NOLOAD));
    REQUIRE(dlclose(first) == 0 && !dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD));
} catch (const std::exception &error) {
    fprintf(stderr, "%s\n", error.what());
    return 1;
}
