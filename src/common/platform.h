/* The whole seam between src/common and an operating system. src/posix and src/win32 each
 * implement it, file for file.
 *
 * Unless its comment says otherwise, a function may be called from any thread and does not block.
 * One that fails sets the thread's message, with the OS call, its code and a remedy, and leaves
 * nothing open. Running out of descriptors is CUSHARE_LIMIT, and out of memory
 * CUSHARE_OUT_OF_MEMORY. Text is UTF-8. */
#ifndef CS_PLATFORM_H
#define CS_PLATFORM_H

#include "base/numbers.h"
#include "base/status.h"

#include <uv.h>

#define CS_PATH_BYTES 4096

/* == handle.c: descriptors and HANDLEs ==
 * No child inherits one: not across exec, and in a forked child they are closed. */

typedef intptr_t cs_handle;
#define CS_NO_HANDLE ((cs_handle)-1)

/* Closes *handle, unless it is CS_NO_HANDLE, and sets it to that. */
void cs_os_handle_close(cs_handle *handle);
cushare_status cs_os_handle_duplicate(cs_handle handle, cs_handle *copy);
/* How many more this process can open, counted no further than `most`. */
uint32_t cs_os_handle_count_spare(uint32_t most);

/* == fork.c == */

/* Changes in a forked child. Cheap enough for the frame path, and safe in a signal handler.
 * Forks are noticed from the first cs_os_fork_watch() on. */
uint32_t cs_os_fork_epoch(void);
cushare_status cs_os_fork_watch(void);

/* Whether the OS has already ended the library's threads, as Windows does before it runs a DLL's
 * destructors at exit. The fork epoch has then changed too. */
bool cs_os_is_exiting(void);
/* One process-wide lock for the few globals, which a fork never leaves held. Not recursive.
 * Nothing else in this header may be called under it. */
void cs_os_global_lock(void);
void cs_os_global_unlock(void);

/* == memory.c: shared memory with no name == */

typedef enum cs_memory_flag {
    CS_MEMORY_SPARSE = 1,    /* create: do not reserve the pages now, where the OS allows */
    CS_MEMORY_READ_ONLY = 2, /* map */
    CS_MEMORY_INHERIT = 4,   /* map: a forked child keeps the mapping */
    CS_MEMORY_POPULATE = 8   /* map: fill the page tables now, as a hint */
} cs_memory_flag;

/* Zero-filled, and sealed against resizing. Takes time in proportion to `bytes`, and refuses a
 * size that would bring on the kernel's out-of-memory killer. */
cushare_status cs_os_memory_create(uint64_t bytes, unsigned flags, cs_handle *memory);
/* The handle may come from a peer: CUSHARE_PROTOCOL unless it is shared memory of at least
 * `bytes` that cannot shrink. The mapping outlives the handle. */
cushare_status cs_os_memory_map(cs_handle memory, uint64_t bytes, unsigned flags, void **address);
/* Replaces the mapping at `address`, so that no other thread can take that address meanwhile. Only
 * where the OS can. */
extern const bool cs_os_memory_can_map_over;
cushare_status cs_os_memory_map_over(cs_handle memory, uint64_t bytes, unsigned flags,
                                     void *address);
/* Makes whole pages of a mapping that was made writable read-only, or writable again. */
cushare_status cs_os_memory_protect(void *address, uint64_t bytes, bool is_writable);
size_t cs_os_page_bytes(void);
void cs_os_memory_unmap(void *address, uint64_t bytes);

/* == doorbell.c: wake-ups within and between processes ==
 * A doorbell stays rung, for every waiter, until it is cleared. It can be sent to a peer, and
 * given to the application to poll. */

cushare_status cs_os_doorbell_create(cs_handle *doorbell);
/* CUSHARE_PROTOCOL unless a handle from a peer is one that ringing cannot block or signal on. */
cushare_status cs_os_doorbell_check(cs_handle doorbell);
/* Both are safe in a signal handler. */
void cs_os_doorbell_ring(cs_handle doorbell);
void cs_os_doorbell_clear(cs_handle doorbell);

#define CS_MAX_DOORBELLS (2 * CUSHARE_MAX_WAITABLES + 2)

/* Blocks until a doorbell is rung or `timeout_ns` passes (CS_NEVER: no limit), and sets rung[i]
 * for each. A timeout of tens of microseconds is kept as closely as the OS can. `count` may be 0,
 * and a handle may repeat. It may return early, and never fails: without resources it naps. */
void cs_os_doorbell_wait(const cs_handle *doorbells, size_t count, uint64_t timeout_ns, bool *rung);

/* What a sleep costs here, which says how long spinning is worth it. */
typedef struct cs_os_wait_costs {
    uint64_t shortest_nap_ns;
    uint64_t idle_spin_ns; /* for a peer that will ring */
    uint64_t busy_spin_ns; /* for the GPU, which will not */
} cs_os_wait_costs;
extern const cs_os_wait_costs cs_os_waits;

/* == thread.c == */

/* Starts a libuv thread that takes none of the application's signals, and keeps this code loaded.
 */
cushare_status cs_os_thread_start(uv_thread_t *thread, uv_thread_cb run, void *argument);
/* In place of uv_thread_join. In a shared object, only the thread itself may call it. */
void cs_os_thread_detach(uv_thread_t *thread);
void cs_os_thread_yield(void);
/* Whether no thread can start or end until the calling one moves on, as inside DllMain. */
bool cs_os_thread_holds_up_threads(void);
/* The monotonic clock that all processes share. */
uint64_t cs_os_now_ns(void);

/* == file.c ==
 * Do not use uv_fs_*(), uv_random() or uv_hrtime() in src/common. On Windows they set libuv up,
 * which starts threads and registers callbacks for good, so that a plug-in could not unload. */

/* Makes an empty file for this user, unless there is one, or removes it. Failures are ignored. */
void cs_os_file_set_exists(const char *path, bool exists);
bool cs_os_file_exists(const char *path);
cushare_status cs_os_random(void *bytes, size_t count);

/* == loop.c: the event loop that serves links and listeners ==
 * Do not use libuv's loop in the library: it changes the whole process, and can abort it. */

typedef struct cs_os_loop cs_os_loop;

cushare_status cs_os_loop_open(cs_os_loop **loop);
/* Blocks until something happens, a wake-up or the deadline, and runs the callbacks that are due.
 * It may return early, and up to a tick of the OS late. Its caller is "the loop thread". */
void cs_os_loop_turn(cs_os_loop *loop, uint64_t deadline);
/* Ends the turn that is under way, or else the next one. */
void cs_os_loop_wake(cs_os_loop *loop);
/* After its links and listeners have been closed. NULL is allowed. */
void cs_os_loop_close(cs_os_loop *loop);

/* == address.c, listener.c, link.c: connections that carry whole messages with handles == */

#define CS_MAX_MESSAGE_BYTES 16384
#define CS_MAX_MESSAGE_HANDLES 8
/* An address is up to 31 lower-case letters and digits. */
#define CS_ADDRESS_BYTES 32

/* Where addresses live, and who may be at the other end besides this user. */
typedef struct cs_os_namespace {
    const char *directory;     /* NULL: this user's own space, which leaves no files */
    const char *allowed_users; /* NULL, "*", or user ids or SIDs with commas */
} cs_os_namespace;

typedef struct cs_os_listener cs_os_listener;
typedef struct cs_os_link cs_os_link;

#define CS_USER_ID_BYTES 192

/* Gives the id or SID of a user's name; one that is an id or SID already stays. It can block, as
 * for a domain's server. */
cushare_status cs_os_user_find(const char *name, char id[CS_USER_ID_BYTES]);
/* Checks the list of users, and that the directory can be used, making it if need be. */
cushare_status cs_os_namespace_check(const cs_os_namespace *name_space);
/* Gives the path by which every process knows a directory that exists, from any current folder. */
cushare_status cs_os_directory_resolve(const char *given, char path[CS_PATH_BYTES]);
/* Calls `found` with each address that may be live, once. */
cushare_status cs_os_namespace_list(const cs_os_namespace *name_space,
                                    void (*found)(void *argument, const char *address),
                                    void *argument);

/* Takes the address, or returns CUSHARE_NAME_IN_USE. A dead owner's address is free at once,
 * also to another user, and a live one's is never stolen; telling them apart can take up to 1 s.
 * CUSHARE_DENIED if the directory, or another user's files in it, keep this user out. Peers can
 * connect from now on. `name_space` outlives the listener. `label`, unless it is NULL, is for
 * cs_os_address_owner(); it is left out if there are no resources for it. */
cushare_status cs_os_listen(const cs_os_namespace *name_space, const char *address,
                            const char *label, cs_os_listener **listener);
/* On the loop thread. `accepted` owns each link. Users who are not allowed are turned away here,
 * and running out of descriptors neither spins nor stops the listener. */
cushare_status cs_os_listener_start(cs_os_listener *listener, cs_os_loop *loop,
                                    void (*accepted)(void *argument, cs_os_link *link),
                                    void *argument);
/* On the loop thread, if it was started. The address is free on return. */
void cs_os_listener_close(cs_os_listener *listener);

/* CUSHARE_NOT_FOUND: nobody listens. CUSHARE_TIMEOUT: the listener lives but has no room now.
 * CUSHARE_DENIED: it lives, and belongs to a user who is not allowed, or keeps this user out. */
cushare_status cs_os_connect(const cs_os_namespace *name_space, const char *address,
                             cs_os_link **link);

/* The texts are UTF-8, but another process chose them: they may be false, or hold control
 * characters. */
typedef struct cs_os_owner {
    int64_t pid;                            /* 0 if unknown or invisible */
    char user[64];                          /* name, else id; may be empty */
    char program[64];                       /* without folder; may be empty */
    char label[CUSHARE_MAX_NAME_BYTES + 1]; /* may be empty */
} cs_os_owner;

/* Finds what it can of a live address's owner, which may be stopped or keep this user out. Only
 * the owner's user, those whom it allows and an administrator get the label. The owner may see a
 * link that ends at once. It leaves the thread's message alone. */
void cs_os_address_owner(const cs_os_namespace *name_space, const char *address,
                         cs_os_owner *owner);

typedef struct cs_os_link_events {
    /* The callee owns the handles. It may close the link. */
    void (*message)(void *argument, const char *bytes, size_t length, const cs_handle *handles,
                    size_t handle_count);
    /* Once, after every message that the peer sent, with the thread's message set: PEER_LOST when
     * it closed or died (even if a child of it has the socket), DENIED when its listener turned
     * this user away, PROTOCOL for bad framing, LIMIT when handles could not be received. The
     * callee still has to close the link. On Linux, a death is reported once the process has gone.
     */
    void (*ended)(void *argument, cushare_status why);
    /* Optional. Asked when a message's handles could not be received: with true the message arrives
     * with none of them, and the link goes on. */
    bool (*can_lose_handles)(void *argument);
    /* Optional. While it gives true, an OS that limits handles leaves the link's messages unread.
     */
    bool (*is_congested)(void *argument);
} cs_os_link_events;

/* On the loop thread, where the events arrive. A flooding peer does not starve other links. */
cushare_status cs_os_link_start(cs_os_link *link, cs_os_loop *loop, const cs_os_link_events *events,
                                void *argument);
/* From any thread, also before the link is started, but not during or after its close. The caller
 * keeps its handles and may close them on return. Messages keep their order, and one that was sent
 * before a close still arrives. CUSHARE_PEER_LOST if the peer is gone, and CUSHARE_LIMIT if it has
 * left some hundred short messages unread; CUSHARE_DENIED as in `ended`. Never raises a signal. */
cushare_status cs_os_link_send(cs_os_link *link, const char *bytes, size_t length,
                               const cs_handle *handles, size_t handle_count);
/* On the loop thread, if it was started. No event follows. */
void cs_os_link_close(cs_os_link *link);
/* As this process numbers it; 0 if the peer is in a PID namespace that it cannot see. Under gVisor
 * it is right only after the first message. */
int64_t cs_os_link_peer_pid(const cs_os_link *link);

/* == library.c: the CUDA driver == */

/* Loads the system's driver from a safe folder, or the library at `path` if that is not NULL.
 * With `only_if_loaded` it loads nothing. Fails with CUSHARE_NO_DEVICE. Never unloaded. */
cushare_status cs_os_driver_open(const char *path, bool only_if_loaded, void **library);
/* A cheap number that changes when the driver may have been loaded since. Never 0. */
uint32_t cs_os_library_epoch(void);
typedef void (*cs_os_function)(void);
cs_os_function cs_os_library_symbol(void *library, const char *name);
/* The file that holds `function`; empty if unknown. */
void cs_os_library_path(cs_os_function function, char *path, size_t size);

/* The CUmemAllocationHandleType that this OS shares, and the device attribute that offers it. */
int cs_os_gpu_handle_type(void);
int cs_os_gpu_handle_attribute(void);
/* What CUmemAllocationProp.win32HandleMetaData must be. It is static. */
cushare_status cs_os_gpu_handle_metadata(void **metadata);
/* Runs `export_to` with somewhere for the driver to write its int or HANDLE, and takes that over
 * if it returns CUSHARE_OK. No fork can come between the two. */
cushare_status cs_os_gpu_handle_export(cushare_status (*export_to)(void *argument, void *out),
                                       void *argument, cs_handle *handle);
/* Whether this OS's driver may hold submissions back until a stream is queried (WDDM). */
bool cs_os_gpu_needs_flush(void);

/* == process.c == */

/* False if it is unset, empty or too long, or if this process is privileged (set-user-id). */
bool cs_os_environment(const char *name, char *value, size_t size);
/* The running program's file; empty if unknown. */
void cs_os_program_path(char *path, size_t size);
/* What an operator would call this process, such as "ffmpeg" or "detect.py"; empty if unknown. */
void cs_os_program_name(char *name, size_t size);
/* Whether `folder` holds a program called `name` (plus ".exe" on Windows); gives its path.
 * A NULL folder searches the absolute entries of PATH. */
bool cs_os_program_find(const char *folder, const char *name, char *path, size_t size);

typedef struct cs_os_process cs_os_process;

/* Starts argv[0] with `environment` ("NAME=value", NULL-ended, or NULL) laid over this process's
 * own. Its stdin and stdout are pipes to the caller; its stderr is the caller's if `show_errors`,
 * else discarded. It inherits nothing else, and the caller's signal handlers are left alone. */
cushare_status cs_os_process_start(const char *const *argv, const char *const *environment,
                                   bool show_errors, cs_os_process **process);
int64_t cs_os_process_id(const cs_os_process *process);
/* Blocks until all is written. Never raises a signal. NULL `bytes` closes the child's stdin. */
cushare_status cs_os_process_write(cs_os_process *process, const void *bytes, size_t length);
/* Blocks for some output: CUSHARE_TIMEOUT at the deadline, CUSHARE_END after the last. */
cushare_status cs_os_process_read(cs_os_process *process, void *bytes, size_t size,
                                  uint64_t deadline, size_t *length);
/* Blocks for its end, or returns CUSHARE_TIMEOUT. A crash or a kill gives a negative code. If the
 * application ignores SIGCHLD the code is lost, and reads as 0. */
cushare_status cs_os_process_wait(cs_os_process *process, uint64_t deadline, int *exit_code);
void cs_os_process_kill(cs_os_process *process);
/* Kills it if it still runs, waits briefly to reap it, and frees `process`. */
void cs_os_process_close(cs_os_process *process);

/* Starts a program that outlives this process and its terminal, holds none of its streams or
 * handles, and leaves no zombie. `launcher_argv` is run and waited for; it must call
 * cs_os_process_detach() on the real command, and exit. */
cushare_status cs_os_process_launch(const char *const *launcher_argv);
/* Starts argv[0] in a session of its own, in the root folder, with null streams, and forgets it. */
cushare_status cs_os_process_detach(const char *const *argv);

#endif
