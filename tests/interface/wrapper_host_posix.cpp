// Loads plug-ins into one scope, where the loader merges their symbols. The last has another
// version of the wrapper.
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

void *load_and_use(const char *path, uint64_t copy) {
    void *plugin = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    REQUIRE(plugin);
    std::string name = "plug-in-" + std::to_string(cushare_now_ns());
    REQUIRE(find<uint64_t(const char *)>(plugin, "plugin_work")(name.c_str()) == copy);
    size_t marks = 0;
    try {
        find<void()>(plugin, "plugin_throw")();
    } catch (const cushare::Error &error) {
        REQUIRE(error.status() == CUSHARE_DENIED);
        marks = std::strlen(error.what());
    }
    REQUIRE(marks == copy);
    return plugin;
}

} // namespace

int main(int argc, char **argv) try {
    REQUIRE(argc == 4);
    void *plugins[4] = {};
    for (int copy = 1; copy < argc; copy++) {
        plugins[copy] = load_and_use(argv[copy], copy);
    }
    for (int copy = argc - 1; copy > 0; copy--) {
        REQUIRE(dlclose(plugins[copy]) == 0 && !dlopen(argv[copy], RTLD_NOW | RTLD_NOLOAD));
    }
} catch (const std::exception &error) {
    fprintf(stderr, "%s\n", error.what());
    return 1;
}
