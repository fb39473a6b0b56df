/* Reserving shared pages never fails for lack of memory: the kernel kills a process instead.
 * So the room is worked out beforehand, for the machine and for each enclosing cgroup. */
#include "posix.h"

typedef struct cgroup_layout {
    const char *controller; /* as /proc/self/cgroup writes it */
    const char *root;
    const char *limit;
    const char *usage;
    const char *cache_keys[2];
} cgroup_layout;

static const cgroup_layout layouts[] = {
    {"0::",
     "/sys/fs/cgroup",
     "memory.max",
     "memory.current",
     {"\nactive_file ", "\ninactive_file "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"\ntotal_active_file ", "\ntotal_inactive_file "}},
};

static uint64_t number_after(const char *text, const char *key, uint64_t otherwise) {
    const char *start = text ? strstr(text, key) : NULL;
    if (!start) {
        return otherwise;
    }
    start += strlen(key);
    char *end;
    uint64_t value = strtoull(start, &end, 10);
    return end == start ? otherwise : value;
}

static char *read_in(const char *folder, const char *name) {
    char path[CS_PATH_BYTES];
    cs_format(path, sizeof path, "%s/%s", folder, name);
    return cs_file_read(path);
}

static uint64_t number_in(const char *folder, const char *name, uint64_t otherwise) {
    char *text = read_in(folder, name);
    uint64_t value = number_after(text, "", otherwise);
    free(text);
    return value;
}

static uint64_t room_in_cgroup(const cgroup_layout *layout, const char *folder) {
    uint64_t limit = number_in(folder, layout->limit, UINT64_MAX);
    if (limit > INT64_MAX / 2) {
        return UINT64_MAX;
    }
    char *statistics = read_in(folder, "memory.stat");
    uint64_t reclaimable = number_after(statistics, layout->cache_keys[0], 0) +
                           number_after(statistics, layout->cache_keys[1], 0);
    free(statistics);
    uint64_t usage = number_in(folder, layout->usage, 0);
    return limit - cs_min(limit, usage - cs_min(usage, reclaimable));
}

static uint64_t room_in_cgroups(const cgroup_layout *layout, const char *memberships) {
    const char *path = memberships ? strstr(memberships, layout->controller) : NULL;
    if (!path) {
        return UINT64_MAX;
    }
    path += strlen(layout->controller);
    char folder[CS_PATH_BYTES];
    cs_format(folder, sizeof folder, "%s%.*s", layout->root, (int)strcspn(path, "\n"), path);
    uint64_t room = UINT64_MAX;
    for (;;) {
        room = cs_min(room, room_in_cgroup(layout, folder));
        char *slash = strrchr(folder + strlen(layout->root), '/');
        if (!slash) {
            return room;
        }
        *slash = '\0';
    }
}

uint64_t cs_memory_room(void) {
    char *machine = cs_file_read("/proc/meminfo");
    uint64_t room = number_after(machine, "MemAvailable:", UINT64_MAX);
    if (room != UINT64_MAX) {
        room = (room + number_after(machine, "SwapFree:", 0)) * CS_KIB;
    }
    free(machine);

    char *memberships = cs_file_read("/proc/self/cgroup");
    for (size_t i = 0; i < CS_COUNT(layouts); i++) {
        room = cs_min(room, room_in_cgroups(&layouts[i], memberships));
    }
    free(memberships);
    return room;
}
