/* Shared memory as sealed memfds. */
#include "posix.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

/* Below this, reading the limits would take longer than the allocation. */
#define CHECKED_BYTES (8 * CS_MIB)
/* A signal undoes the step that it interrupts, so a step must fit between a profiler's ticks. */
#define RESERVE_STEP CS_MIB

static cushare_status check_room(uint64_t bytes, unsigned flags) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
        /* ftruncate would raise SIGXFSZ. */
        return cs_fail(CUSHARE_LIMIT,
                       "%" PRIu64 " bytes of shared memory are over the file size limit; raise it "
                       "with ulimit -f",
                       bytes);
    }
    if (bytes < CHECKED_BYTES || (flags & CS_MEMORY_SPARSE)) {
        return CUSHARE_OK;
    }
    uint64_t room = cs_memory_room();
    /* The rest is for page tables, and for the process to go on running. */
    room -= room / 32;
    if (bytes > room) {
        return cs_fail(CUSHARE_OUT_OF_MEMORY,
                       "%" PRIu64 " bytes of host memory were asked for, and %" PRIu64
                       " are free; ask for less, free some, or raise the container's limit",
                       bytes, room);
    }
    return CUSHARE_OK;
}

static cushare_status reserve(int fd, uint64_t bytes) {
    for (uint64_t done = 0; done < bytes; done += RESERVE_STEP) {
        off_t step = (off_t)cs_min(RESERVE_STEP, bytes - done);
        if (TEMP_FAILURE_RETRY(fallocate(fd, 0, (off_t)done, step)) == 0) {
            continue;
        }
        if (errno == EOPNOTSUPP || errno == ENOSYS) {
            break;
        }
        errno = errno == ENOSPC ? ENOMEM : errno;
        return cs_errno_fail("fallocate", NULL);
    }
    return CUSHARE_OK;
}

static cushare_status size_and_seal(int fd, uint64_t bytes, unsigned flags) {
    if (TEMP_FAILURE_RETRY(ftruncate(fd, (off_t)bytes)) != 0) {
        return cs_errno_fail("ftruncate", NULL);
    }
    if (!(flags & CS_MEMORY_SPARSE)) {
        CS_TRY(reserve(fd, bytes));
    }
    if (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        return cs_errno_fail("fcntl(F_ADD_SEALS)", NULL);
    }
    return CUSHARE_OK;
}

cushare_status cs_os_memory_create(uint64_t bytes, unsigned flags, cs_handle *memory) {
    *memory = CS_NO_HANDLE;
    CS_TRY(check_room(bytes, flags));
    int fd = CS_OPEN(memfd_create("cushare", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd < 0) {
        return cs_errno_fail("memfd_create", NULL);
    }
    cushare_status status = size_and_seal(fd, bytes, flags);
    if (status != CUSHARE_OK) {
        cs_fd_close(&fd);
    }
    *memory = fd;
    return status;
}

static cushare_status refuse(const char *flaw) {
    return cs_fail(CUSHARE_PROTOCOL,
                   "the peer's shared memory %s; check that the peer is a cushare program", flaw);
}

/* Whatever passes can be touched without a SIGBUS, no matter what the peer does later. */
static cushare_status check_memory(int fd, uint64_t bytes) {
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK)) {
        return refuse("is not sealed against shrinking");
    }
    struct stat file;
    if (fstat(fd, &file) != 0 || (uint64_t)file.st_size < bytes) {
        return refuse("is smaller than it claims");
    }
    struct statfs system;
    if (file.st_blksize > getpagesize() && fstatfs(fd, &system) == 0 &&
        system.f_type == HUGETLBFS_MAGIC) {
        return refuse("is in huge pages, which can run out");
    }
    return CUSHARE_OK;
}

/* MAP_POPULATE would do this under the fork hold. Reading is enough, since any fault maps a shared
 * page writable. The loop is for Linux before 5.14, and its reads race with nothing that counts. */
__attribute__((no_sanitize("thread"))) static void populate(void *address, uint64_t bytes) {
    if (madvise(address, bytes, MADV_POPULATE_READ) == 0 || errno != EINVAL) {
        return;
    }
    uint64_t page = (uint64_t)getpagesize();
    for (uint64_t offset = 0; offset < bytes; offset += page) {
        (void)((volatile const char *)address)[offset];
    }
}

/* Over *address, unless that is NULL. */
static cushare_status map(cs_handle memory, uint64_t bytes, unsigned flags, void **address) {
    CS_TRY(check_memory((int)memory, bytes));
    int protection = flags & CS_MEMORY_READ_ONLY ? PROT_READ : PROT_READ | PROT_WRITE;
    cs_fork_hold();
    void *mapping =
        mmap(*address, bytes, protection, MAP_SHARED | (*address ? MAP_FIXED : 0), (int)memory, 0);
    if (mapping != MAP_FAILED && !(flags & CS_MEMORY_INHERIT)) {
        madvise(mapping, bytes, MADV_DONTFORK);
    }
    cs_fork_release();
    if (mapping == MAP_FAILED) {
        return errno == EACCES || errno == EPERM ? refuse("does not allow this access")
                                                 : cs_errno_fail("mmap", NULL);
    }
    if (flags & CS_MEMORY_POPULATE) {
        populate(mapping, bytes);
    }
    *address = mapping;
    return CUSHARE_OK;
}

cushare_status cs_os_memory_map(cs_handle memory, uint64_t bytes, unsigned flags, void **address) {
    *address = NULL;
    return map(memory, bytes, flags, address);
}

const bool cs_os_memory_can_map_over = true;

cushare_status cs_os_memory_map_over(cs_handle memory, uint64_t bytes, unsigned flags,
                                     void *address) {
    return map(memory, bytes, flags, &address);
}

cushare_status cs_os_memory_protect(void *address, uint64_t bytes, bool is_writable) {
    return mprotect(address, bytes, is_writable ? PROT_READ | PROT_WRITE : PROT_READ) == 0
               ? CUSHARE_OK
               : cs_errno_fail("mprotect", NULL);
}

size_t cs_os_page_bytes(void) {
    return (size_t)getpagesize();
}

void cs_os_memory_unmap(void *address, uint64_t bytes) {
    if (address) {
        munmap(address, bytes);
    }
}
