/* cushare hands GPU memory from one process to another on one machine.
 *
 * Rules that hold for every function, unless its comment says otherwise:
 *  - It returns a status. After any but CUSHARE_OK, cushare_last_error() names the cause and the
 *    remedy, and a handle that the call would have made is NULL.
 *  - Any thread may call it, also on a handle that other threads are using.
 *  - It blocks only if it takes a timeout. A timeout is in milliseconds: 0 polls, and
 *    CUSHARE_FOREVER sets no limit. A wait also ends on cushare_interrupt() and when the peer dies.
 *  - It copies what it needs from its arguments, and leaves the thread's CUDA context as it was.
 *  - A struct starts with struct_size, which the caller sets to its sizeof. In options, a zero
 *    field means its default, and a NULL pointer means all defaults.
 *  - Handles close in any order, and closing NULL does nothing. A wait that is under way when its
 *    handle closes returns CUSHARE_CLOSED; a new call on a closed handle is undefined.
 *  - Text is UTF-8.
 */
#ifndef CUSHARE_CUSHARE_H
#define CUSHARE_CUSHARE_H

#include <stddef.h>
#include <stdint.h>

#define CUSHARE_VERSION_MAJOR 1
#define CUSHARE_VERSION_MINOR 2
#define CUSHARE_VERSION_PATCH 0

/* The static library exports nothing, so it stays private to the program or plug-in that links it.
 */
#if defined(__GNUC__) && !defined(_WIN32) && !defined(CUSHARE_BUILDING_STATIC)
#define CUSHARE_API __attribute__((visibility("default")))
#else
#define CUSHARE_API
#endif

#ifdef __cplusplus
#define CUSHARE_STREAM_OF(number) reinterpret_cast<cushare_stream>(static_cast<intptr_t>(number))
extern "C" {
#else
#define CUSHARE_STREAM_OF(number) ((cushare_stream)(intptr_t)(number))
#endif

/* == Limits == */

/** Bytes in the name of a channel, buffer or keeper. A name is any UTF-8 text. */
#define CUSHARE_MAX_NAME_BYTES 255
/** Readers of one channel, or other contexts that hold one buffer with versions. */
#define CUSHARE_MAX_READERS 256
/** Writers of one reader, or clients of one server. */
#define CUSHARE_MAX_WRITERS 1024
/** Servers that share one name. */
#define CUSHARE_MAX_REPLICAS 64
/** Slots in one channel's ring. */
#define CUSHARE_MAX_SLOTS 256
/** Copies of one buffer. */
#define CUSHARE_MAX_COPIES 64
/** Bytes in one frame, ring or buffer. */
#define CUSHARE_MAX_BYTES (UINT64_C(1) << 40)
/** Bytes of tensor descriptions and metadata on one frame. */
#define CUSHARE_MAX_DESCRIPTION_BYTES (UINT32_C(16) << 20)
/** The same on one buffer, or in a packed description: room for a million named tensors. */
#define CUSHARE_MAX_BUFFER_DESCRIPTION_BYTES (UINT32_C(256) << 20)
/** Dimensions of one tensor. */
#define CUSHARE_MAX_RANK 16
/** Planes of one image. */
#define CUSHARE_MAX_PLANES 4
/** Unopened tickets in one context or keeper. */
#define CUSHARE_MAX_TICKETS 65536
/** Room for any ticket, with its terminating NUL. */
#define CUSHARE_TICKET_BYTES 160
/** Waitables in one cushare_wait_any(). */
#define CUSHARE_MAX_WAITABLES 1024

/* == Statuses == */

/** What a call returns. The numbers never change. */
typedef enum cushare_status {
    CUSHARE_OK = 0,               /**< Success. */
    CUSHARE_TIMEOUT = 1,          /**< The time ran out. Nothing changed; call again. */
    CUSHARE_INTERRUPTED = 2,      /**< cushare_interrupt() is in force. */
    CUSHARE_END = 3,              /**< The writer closed, and nothing more will come. */
    CUSHARE_PEER_LOST = 4,        /**< The peer died, left or aborted. */
    CUSHARE_PEER_FAULT = 5,       /**< The peer lives, but its CUDA context has failed. */
    CUSHARE_EVICTED = 6,          /**< The writer evicted this reader. */
    CUSHARE_CLOSED = 7,           /**< The handle was closed during the call. */
    CUSHARE_INVALID_ARGUMENT = 8, /**< An argument or environment variable is wrong. */
    CUSHARE_INVALID_STATE = 9,    /**< The call does not apply to this handle now. */
    CUSHARE_NAME_IN_USE = 10,     /**< A live process has this name. */
    CUSHARE_NOT_FOUND = 11,       /**< Nobody serves this name, or a tool is missing. */
    CUSHARE_TOO_LARGE = 12,       /**< A frame or its description is over the cap. */
    CUSHARE_LIMIT = 13,           /**< Too many readers, held frames, tickets or descriptors. */
    CUSHARE_OUT_OF_MEMORY = 14,   /**< Host or device memory ran out. */
    CUSHARE_NO_DEVICE = 15,       /**< No working driver, or no such GPU. */
    CUSHARE_DEVICE_BUSY = 16,     /**< The GPU's compute mode keeps this process out. */
    CUSHARE_NO_TRANSPORT = 17,    /**< None of the allowed transports works here. */
    CUSHARE_NOT_SHAREABLE = 18,   /**< This kind of memory cannot be shared in the way asked. */
    CUSHARE_CAPTURING = 19,       /**< The stream is being captured into a graph. */
    CUSHARE_FORKED = 20,          /**< The handle, or CUDA, belongs to the parent of a fork. */
    CUSHARE_DENIED = 21,          /**< The peer is another user, and is not allowed. */
    CUSHARE_PROTOCOL = 22,        /**< The peer sent nonsense, or speaks another version. */
    CUSHARE_INCOMPLETE = 23,      /**< A write of the buffer was cut short. */
    CUSHARE_TICKET_INVALID = 24,  /**< The text is truncated, altered or no ticket at all. */
    CUSHARE_TICKET_EXPIRED = 25,  /**< The ticket's time to live has passed. */
    CUSHARE_TICKET_USED = 26,     /**< The single-use ticket has been opened. */
    CUSHARE_TICKET_REVOKED = 27,  /**< The ticket was revoked. */
    CUSHARE_CUDA = 28,            /**< A driver call failed. */
    CUSHARE_SYSTEM = 29,          /**< An operating system call failed. */
    CUSHARE_REJECTED = 30,        /**< The server answered the request with an error. */
    CUSHARE_NOT_TAKEN = 31        /**< The server went without taking the request. */
} cushare_status;

/** The library's version, such as "1.0.0". The text is static. */
CUSHARE_API const char *cushare_version(void);

/** The constant's name, such as "CUSHARE_TIMEOUT". The text is static. */
CUSHARE_API const char *cushare_status_name(cushare_status status);

/** Why this thread's last failed call failed. Valid until the thread's next cushare call. */
CUSHARE_API const char *cushare_last_error(void);

/** Sets the text that cushare_last_error() gives on this thread, so that a library built on
 * cushare can report its own failures in the same way. */
CUSHARE_API void cushare_set_last_error(const char *text);

/** Frees text or bytes from a function that says so, such as cushare_list(). */
CUSHARE_API void cushare_free(char *text);

/* == Streams and time == */

/** A CUstream or cudaStream_t of the context's device; NULL is the legacy default stream.
 * Host contexts ignore it. */
typedef void *cushare_stream;

/** For a release by code that cannot know the stream, such as a garbage collector. The release
 * takes effect once all work now queued in the CUDA context is done. Like a cudaFree, that ends no
 * graph capture, but holds up this process's launches meanwhile, so name the stream if you can. */
#define CUSHARE_STREAM_UNKNOWN CUSHARE_STREAM_OF(-1)

/** A timeout with no limit. */
#define CUSHARE_FOREVER INT64_C(-1)

/** Nanoseconds on the monotonic clock that frames are stamped with. */
CUSHARE_API uint64_t cushare_now_ns(void);

/* == Transports == */

/** How bytes reach a peer, best first. The values are bits, so that they combine into sets. */
typedef enum cushare_transport {
    CUSHARE_TRANSPORT_NONE = 0,   /**< Not connected, or hold-only. */
    CUSHARE_TRANSPORT_VMM = 1,    /**< Device memory from cuMemCreate; no copy. */
    CUSHARE_TRANSPORT_IPC = 2,    /**< Device memory through cuIpcGetMemHandle; no copy. */
    CUSHARE_TRANSPORT_MAPPED = 4, /**< Pinned host memory that kernels address; no copy. */
    CUSHARE_TRANSPORT_STAGED = 8, /**< Overlapped copies through host shared memory. */
    CUSHARE_TRANSPORT_HOST = 16   /**< Plain shared memory; neither side uses a GPU. */
} cushare_transport;

/** The set that forbids copies. */
#define CUSHARE_TRANSPORTS_ZERO_COPY UINT32_C(23)

/** The set that means device memory or failure: no copy, and no host memory across the bus. */
#define CUSHARE_TRANSPORTS_DEVICE UINT32_C(3)

/** "vmm", "ipc", "mapped", "staged", "host" or "none". The text is static. */
CUSHARE_API const char *cushare_transport_name(cushare_transport transport);

/** Turns a list such as "vmm,staged" into a set. "device" is CUSHARE_TRANSPORTS_DEVICE, and "auto"
 * is all of them. */
CUSHARE_API cushare_status cushare_transports_parse(const char *list, uint32_t *transports);

/** Why a connection does not use a transport. */
typedef struct cushare_reason {
    cushare_transport transport; /**< The transport that was passed over. */
    char text[252];              /**< The cause, with the driver's call and code if one failed. */
} cushare_reason;

/** Which frames a reader gets. */
typedef enum cushare_delivery {
    CUSHARE_DELIVERY_ALL = 0,   /**< Every frame, in order. The writer waits for this reader. */
    CUSHARE_DELIVERY_LATEST = 1 /**< The newest frame. The writer never waits for this reader. */
} cushare_delivery;

/** What one connection uses, and why; and how its reader is keeping up. */
typedef struct cushare_connection {
    size_t struct_size;
    uint64_t id;                   /**< The reader's number, for cushare_writer_evict(). */
    int64_t peer_pid;              /**< The other process; 0 if this one cannot see it. */
    uint64_t dropped;              /**< Frames that this `latest` reader has skipped. */
    cushare_transport transport;   /**< The transport in use now. */
    cushare_status peer_status;    /**< OK, END, PEER_LOST, PEER_FAULT, EVICTED, TIMEOUT for a peer
                                        that does not answer, or INCOMPLETE for a channel's reader
                                        that has left a frame unacknowledged. */
    uint32_t held;                 /**< Frames that the reader holds. */
    uint32_t downgrades;           /**< How often a later import forced a slower transport. */
    uint32_t unpinned;             /**< 1 if staged copies go through pageable memory. */
    uint32_t passed_over_count;    /**< Entries in passed_over. */
    cushare_reason passed_over[8]; /**< Each better transport, best first. */
    char summary[1024];            /**< The transport, its reasons and any stall, for people. */
    char peer_program[64];         /**< The other process's program, as it names itself. */
    cushare_delivery delivery;     /**< The reader's. A buffer's holders are LATEST. */
    uint64_t lag;          /**< Frames or versions that the reader has yet to take or skip. */
    uint64_t held_ms;      /**< For how long it has had the oldest that it holds. */
    uint64_t stalled_ms;   /**< For how long the writer has been waiting for it; else 0. */
    uint64_t memory_bytes; /**< What it takes besides the shared memory, as for staged copies. */
} cushare_connection;

/* == Contexts == */

/** Where a process's endpoints live, with the threads that serve them. */
typedef struct cushare_context cushare_context;

/** Which memory a context's frames and buffers are in. */
typedef enum cushare_location {
    CUSHARE_LOCATION_AUTO = 0,   /**< The thread's current CUDA context, else the first GPU that
                                      admits this process, else the host. */
    CUSHARE_LOCATION_DEVICE = 1, /**< A GPU: `cuda_context` if set, else `device`. */
    CUSHARE_LOCATION_HOST = 2    /**< The host. CUDA is not loaded. */
} cushare_location;

/** How much a log line matters. */
typedef enum cushare_log_level {
    CUSHARE_LOG_WARNING = 1, /**< A fallback, a stall, or a peer that was dropped. */
    CUSHARE_LOG_INFO = 2,    /**< A choice. */
    CUSHARE_LOG_DEBUG = 3    /**< A control message. */
} cushare_log_level;

/** Receives each log line, on any thread. It must return soon and must not call cushare. */
typedef void (*cushare_log_callback)(void *user, cushare_log_level level, const char *line);

/** An allocation that frames lie in, as an importer gets it. */
typedef struct cushare_segment {
    size_t struct_size;
    uint64_t bytes;          /**< The size to import. */
    void *host;              /**< Host memory: its address, aligned to a page. Else NULL. */
    intptr_t handle;         /**< Device memory: its file descriptor or NT handle, which stays the
                                  library's and lasts for the call. Else -1. */
    uint8_t device_uuid[16]; /**< The GPU that device memory is on. */
} cushare_segment;

/** Lets another API, such as Vulkan, reach the frames of a context's channels.
 *
 * A host context's reader then takes `vmm` memory unmapped: the library calls `import` on a thread
 * of its own, checks with `read` and `write` that bytes cross, and otherwise falls back to
 * `staged`, with the last error as the reason. Other segments are imported by
 * cushare_frame_get_import(). Of the library, the functions may call only cushare_set_last_error()
 * and cushare_interrupt(). Once the context's last handle has closed, all is retired and none of
 * them is called again. */
typedef struct cushare_importer {
    size_t struct_size;
    void *user;              /**< Passed to each function. */
    uint8_t device_uuid[16]; /**< LOCATION_AUTO takes this GPU if CUDA can, and else the host. */
    /** Makes the API's own object for the segment. */
    cushare_status (*import)(void *user, const cushare_segment *segment, void **imported);
    /** Reads a few bytes through the API, and waits for them. */
    cushare_status (*read)(void *user, void *imported, uint64_t offset, void *bytes, size_t count);
    /** Writes a few likewise. */
    cushare_status (*write)(void *user, void *imported, uint64_t offset, const void *bytes,
                            size_t count);
    /** No frame is left in the segment, so its object can go. On any thread. */
    void (*retire)(void *user, void *imported);
} cushare_importer;

/** Options of cushare_context_create(). */
typedef struct cushare_context_options {
    size_t struct_size;
    cushare_location location; /**< Default: the best available. */
    int32_t device;      /**< The ordinal, for LOCATION_DEVICE; its primary context is used. */
    void *cuda_context;  /**< The caller's CUcontext, which must outlive the context. */
    uint32_t transports; /**< The allowed set; CUSHARE_TRANSPORT narrows it. Default: all. */
    uint32_t reserved;   /**< Must be 0. */
    uint64_t max_pinned_bytes; /**< Budget for pinned memory. Default: half the machine's. */
    const char *directory;     /**< Meeting place for containers. Default: CUSHARE_DIR, or none. */
    const char
        *allowed_users;       /**< Other users to talk to: names, ids or SIDs, with commas, or
                                   "*". Needs a directory. Default: CUSHARE_ALLOW_USERS, or none. */
    const char *tools_dir;    /**< Folder of the `cushare` program, which runs the keeper. Default:
                                   CUSHARE_TOOLS_DIR, or else the search in docs/install.md. */
    cushare_log_callback log; /**< Default: stderr if CUSHARE_LOG is set, else silence. */
    void *log_user;           /**< Passed to `log` until the context's last handle closes. */
    const cushare_importer *importer; /**< Default: none. */
} cushare_context_options;

/** Where a context ended up. */
typedef struct cushare_context_info {
    size_t struct_size;
    cushare_location location; /**< DEVICE or HOST. */
    int32_t device;            /**< The ordinal, or -1 on the host. */
    void *cuda_context;        /**< The CUcontext, or NULL on the host. */
    char device_uuid[48];      /**< "GPU-...", or empty on the host. */
    char device_name[128];     /**< The product name, or empty on the host. */
    char reason[512];          /**< Why LOCATION_AUTO chose the host; else empty. */
} cushare_context_info;

/** Makes a context, which the caller closes. On a device this initialises CUDA, which can take
 * some hundred milliseconds. */
CUSHARE_API cushare_status cushare_context_create(const cushare_context_options *options,
                                                  cushare_context **context);

/** Closes the context. It works on until its last handle closes; then its ordinary tickets end.
 * Close it last, and it waits up to 2 s for its threads to free everything. */
CUSHARE_API void cushare_context_close(cushare_context *context);

/** Says where the context is. */
CUSHARE_API cushare_status cushare_context_get_info(cushare_context *context,
                                                    cushare_context_info *info);

/** Makes every call in the context that takes a timeout, now or later, return
 * CUSHARE_INTERRUPTED, until cushare_resume(). Safe in a signal handler. */
CUSHARE_API void cushare_interrupt(cushare_context *context);

/** Ends the effect of cushare_interrupt(). */
CUSHARE_API void cushare_resume(cushare_context *context);

/** Copies between any device or host pointers, for programs that do not link CUDA. In a device
 * context it is ordered on `stream`, like cudaMemcpyAsync, so device or pinned memory must stay as
 * it is until the stream gets there. In a host context it is done on return.
 *
 * On an idle stream, it avoids the wait for a turn on a GPU that other processes keep busy.
 */
CUSHARE_API cushare_status cushare_copy(cushare_context *context, void *destination,
                                        const void *source, uint64_t bytes, cushare_stream stream);

/** One copy of several. */
typedef struct cushare_piece {
    void *destination;
    const void *source;
    uint64_t bytes;
} cushare_piece;

/** Does what cushare_copy() does for each piece, and is faster for many small ones. The pieces are
 * copied in any order, so none may write what another reads or writes. */
CUSHARE_API cushare_status cushare_copy_pieces(cushare_context *context,
                                               const cushare_piece *pieces, size_t count,
                                               cushare_stream stream);

/** Waits for the work queued on `stream`. */
CUSHARE_API cushare_status cushare_stream_synchronize(cushare_context *context,
                                                      cushare_stream stream, int64_t timeout_ms);

/** Makes later work on `stream` wait for the work now queued on `earlier`, or with
 * CUSHARE_STREAM_UNKNOWN on any stream. For that, the call waits until the work is done. */
CUSHARE_API cushare_status cushare_stream_order(cushare_context *context, cushare_stream stream,
                                                cushare_stream earlier);

/** Lists the live names and keepers that the context can find, each with its peers, as JSON that
 * the caller frees with cushare_free(). docs/operating.md has the keys. An owner that is stopped,
 * or that refuses this user, is listed with what is known of it. The call gets at least 250 ms. */
CUSHARE_API cushare_status cushare_list(cushare_context *context, int64_t timeout_ms, char **json);

/** Has the writer of a named channel, queue or buffer evict each reader in process `pid`; or if
 * that is 0, the one with this `id`. Both are as cushare_list() gives them. CUSHARE_NOT_FOUND if
 * there is no such name or reader. The call gets at least 1 s. */
CUSHARE_API cushare_status cushare_evict(cushare_context *context, const char *name, int64_t pid,
                                         uint64_t id, int64_t timeout_ms);

/* == Images == */

/** How pixels are stored. A name gives the bytes in memory order, as in GStreamer and FFmpeg, and
 * its value is the format's DRM fourcc. DRM has none for I440, A444, or 9 or 14 bits. Samples of
 * over 8 bits take two bytes, low byte first. */
typedef enum cushare_pixel_format {
    CUSHARE_PIXEL_NV12 = 0x3231564e,    /**< 4:2:0: a plane of Y, and one of U and V in turn. */
    CUSHARE_PIXEL_NV21 = 0x3132564e,    /**< As NV12, with V before U. */
    CUSHARE_PIXEL_P010 = 0x30313050,    /**< As NV12, with 10 bits at the top of 16. */
    CUSHARE_PIXEL_P016 = 0x36313050,    /**< As NV12, with 16 bits. */
    CUSHARE_PIXEL_I420 = 0x32315559,    /**< 4:2:0: planes of Y, U and V. */
    CUSHARE_PIXEL_I420_10 = 0x30313053, /**< As I420, with 10 bits at the bottom of 16. */
    CUSHARE_PIXEL_I422 = 0x36315559,    /**< 4:2:2: planes of Y, U and V. */
    CUSHARE_PIXEL_I444 = 0x34325559,    /**< 4:4:4: planes of Y, U and V. */
    CUSHARE_PIXEL_YUY2 = 0x56595559,    /**< 4:2:2 in one plane: Y, U, Y, V. */
    CUSHARE_PIXEL_UYVY = 0x59565955,    /**< 4:2:2 in one plane: U, Y, V, Y. */
    CUSHARE_PIXEL_GRAY8 = 0x20203852,
    CUSHARE_PIXEL_GRAY16 = 0x20363152,
    CUSHARE_PIXEL_RGB = 0x34324742,
    CUSHARE_PIXEL_BGR = 0x34324752,
    CUSHARE_PIXEL_RGBA = 0x34324241,
    CUSHARE_PIXEL_BGRA = 0x34325241,
    CUSHARE_PIXEL_RGBX = 0x34324258,   /**< The fourth byte means nothing. */
    CUSHARE_PIXEL_BGRX = 0x34325258,   /**< Likewise. */
    CUSHARE_PIXEL_I420_9 = 0x39303053, /**< As I420_10. Each such name ends with its bits. */
    CUSHARE_PIXEL_I420_12 = 0x32313053,
    CUSHARE_PIXEL_I420_14 = 0x34313053,
    CUSHARE_PIXEL_I420_16 = 0x36313053,
    CUSHARE_PIXEL_I422_9 = 0x39303253,
    CUSHARE_PIXEL_I422_10 = 0x30313253,
    CUSHARE_PIXEL_I422_12 = 0x32313253,
    CUSHARE_PIXEL_I422_14 = 0x34313253,
    CUSHARE_PIXEL_I422_16 = 0x36313253,
    CUSHARE_PIXEL_I444_9 = 0x39303453,
    CUSHARE_PIXEL_I444_10 = 0x30313453,
    CUSHARE_PIXEL_I444_12 = 0x32313453,
    CUSHARE_PIXEL_I444_14 = 0x34313453,
    CUSHARE_PIXEL_I444_16 = 0x36313453,
    CUSHARE_PIXEL_I411 = 0x31315559,  /**< 4:1:1: U and V have a quarter of the columns. */
    CUSHARE_PIXEL_I440 = 0x30343449,  /**< 4:4:0: U and V have half of the rows. */
    CUSHARE_PIXEL_A444 = 0x34343441,  /**< As I444, and then a plane of alpha. */
    CUSHARE_PIXEL_GRAY9 = 0x20203952, /**< 9 bits at the bottom of 16; the next two likewise. */
    CUSHARE_PIXEL_GRAY10 = 0x20303152,
    CUSHARE_PIXEL_GRAY12 = 0x20323152
} cushare_pixel_format;

/** The constant's last word in lower case, such as "nv12", or "unknown". The text is static. */
CUSHARE_API const char *cushare_pixel_format_name(cushare_pixel_format format);

/** Finds a format by that name or by FFmpeg's, such as "yuv420p", in either case. "yuvj420p" and
 * its kin give the same formats as without the j, which stands for a cushare_color.range of 2. */
CUSHARE_API cushare_status cushare_pixel_format_parse(const char *name,
                                                      cushare_pixel_format *format);

/** What an image's values mean. The numbers are those of ITU-T H.273, as FFmpeg's enums have them,
 * and pass through unchecked. In every field, 0 means unknown. */
typedef struct cushare_color {
    uint8_t matrix;      /**< 1 is BT.709, 6 is BT.601, 9 is BT.2020. 0 for RGB. */
    uint8_t range;       /**< 1 is limited (16 to 235), 2 is full. */
    uint8_t transfer;    /**< 1 is BT.709, 13 is sRGB, 16 is PQ, 18 is HLG. */
    uint8_t primaries;   /**< 1 is BT.709 and sRGB, 6 is BT.601, 9 is BT.2020. */
    uint8_t chroma_site; /**< 1 is left, as in H.264; 2 is the centre, as in JPEG; 3 is top left. */
    uint8_t reserved[3]; /**< Must be 0. */
} cushare_color;

/** Flags of an image. With none of those about fields, it is progressive. */
typedef enum cushare_image_flag {
    CUSHARE_IMAGE_BOTTOM_UP = 1,          /**< The first row in memory is the bottom one. */
    CUSHARE_IMAGE_TOP_FIELD_FIRST = 2,    /**< Interlaced; the even rows are the earlier. */
    CUSHARE_IMAGE_BOTTOM_FIELD_FIRST = 4, /**< Interlaced; the odd rows are the earlier. */
    CUSHARE_IMAGE_MIXED_FIELDS = 8,   /**< Each picture of the stream has its own order, or none. */
    CUSHARE_IMAGE_UNKNOWN_FIELDS = 16 /**< The writer cannot tell whether it is interlaced. */
} cushare_image_flag;

/** Where one plane of an image lies. Chroma planes of an odd size are rounded up. */
typedef struct cushare_plane {
    uint64_t offset;    /**< Bytes from the start of the frame or buffer to the first row. */
    uint64_t pitch;     /**< Bytes from one row to the next. */
    uint32_t row_bytes; /**< A row's length without its padding. The library fills it in. */
    uint32_t rows;      /**< The number of rows. The library fills it in. */
} cushare_plane;

/** One picture in a frame or buffer. It needs a format, a size, and each plane's offset and pitch;
 * the rest may be 0. The layout is fixed. */
typedef struct cushare_image {
    cushare_pixel_format format;
    uint32_t width;              /**< In pixels, from 1 to 1048576. */
    uint32_t height;             /**< Likewise. */
    uint32_t flags;              /**< cushare_image_flag bits. */
    cushare_color color;         /**< Default: unknown. */
    uint64_t capture_ns;         /**< When it was taken or is due, on cushare_now_ns()'s clock. */
    uint64_t duration_ns;        /**< How long it is shown. */
    uint32_t rate_numerator;     /**< The stream's pictures a second, such as 30000 ... */
    uint32_t rate_denominator;   /**< ... over 1001. Default: unknown or variable. */
    uint32_t aspect_numerator;   /**< A pixel's width ... */
    uint32_t aspect_denominator; /**< ... over its height. Default: square. */
    uint32_t reserved[3];        /**< Must be 0. */
    uint32_t plane_count;        /**< Entries in `planes`. The library fills it in. */
    cushare_plane planes[CUSHARE_MAX_PLANES];
} cushare_image;

/** Lays out the planes of an image that has its format and size, one after the other, and gives
 * the bytes that they take. Each pitch is a multiple of `alignment`, a power of two. With 0 or 1
 * there is no padding, as in FFmpeg's rawvideo. */
CUSHARE_API cushare_status cushare_image_layout(cushare_image *image, uint32_t alignment,
                                                uint64_t *bytes);

/* == Tensors == */

/** DLPack's type codes. Codes that DLPack adds pass through too. */
typedef enum cushare_dtype_code {
    CUSHARE_DTYPE_INT = 0,
    CUSHARE_DTYPE_UINT = 1,
    CUSHARE_DTYPE_FLOAT = 2,
    CUSHARE_DTYPE_BFLOAT = 4,
    CUSHARE_DTYPE_COMPLEX = 5,
    CUSHARE_DTYPE_BOOL = 6
} cushare_dtype_code;

/** An element type, laid out as DLPack's DLDataType. */
typedef struct cushare_dtype {
    uint8_t code;   /**< A cushare_dtype_code. */
    uint8_t bits;   /**< Bits in one lane. */
    uint16_t lanes; /**< Lanes in one element; 0 means 1. */
} cushare_dtype;

/** One tensor in a frame or buffer. Every element must lie inside it. The layout is fixed. */
typedef struct cushare_tensor {
    uint64_t offset;                   /**< Bytes from the start to the element at index 0. */
    cushare_dtype dtype;               /**< The element type. */
    uint32_t rank;                     /**< Dimensions; 0 for a scalar. */
    int64_t shape[CUSHARE_MAX_RANK];   /**< Elements along each dimension. */
    int64_t strides[CUSHARE_MAX_RANK]; /**< In elements. All zeros mean row-major and compact;
                                            readers get them filled in. */
} cushare_tensor;

/** What the bytes of a frame or buffer mean. It takes 16 + 16 * rank bytes a tensor, plus the
 * metadata, plus 176 for an image. An image's planes are put in front of the tensors, unless they
 * are there already, so a description that was read can be passed on as it is. A plane's shape is
 * [rows, columns], or [rows, columns, channels] where samples are interleaved.
 *
 * A tensor's name is any UTF-8 text up to its NUL, even an empty one. Only the cap on the whole
 * description limits its length: names take their bytes, NULs included, plus 8 in all. Planes that
 * are put in front of named tensors are called "plane0", "plane1" and so on. To give one tensor two
 * names, list it twice. The library allows one name twice; Python and `cushare save` do not. */
typedef struct cushare_description {
    size_t struct_size;
    const cushare_tensor *tensors; /**< Zero or more tensors. */
    size_t tensor_count;           /**< Entries in `tensors`. */
    const void *metadata;          /**< The caller's own bytes, in host memory. */
    size_t metadata_bytes;         /**< Their length. */
    const cushare_image *image;    /**< The picture that the bytes hold, or NULL. */
    const char *const *names;      /**< A name for each entry in `tensors`, or NULL for none. */
} cushare_description;

/** Turns a description into bytes for a file or a network, which later versions can read too. The
 * caller frees `packed` with cushare_free(). An empty description gives NULL and 0 bytes. */
CUSHARE_API cushare_status cushare_description_pack(const cushare_description *description,
                                                    char **packed, size_t *packed_bytes);

/** Reads such bytes, which need not be trusted: unless they describe something that lies within
 * `data_bytes`, it returns CUSHARE_PROTOCOL. The description points into `storage`, which the
 * caller frees with cushare_free(). */
CUSHARE_API cushare_status cushare_description_unpack(const void *packed, size_t packed_bytes,
                                                      uint64_t data_bytes,
                                                      cushare_description *description,
                                                      char **storage);

/* == Channels == */

/** The one end of a channel that sends frames. */
typedef struct cushare_writer cushare_writer;
/** One of the ends of a channel that receive frames. */
typedef struct cushare_reader cushare_reader;
/** A frame on loan, from acquire or receive until publish or release. */
typedef struct cushare_frame cushare_frame;

/** Options of cushare_writer_create(). */
typedef struct cushare_writer_options {
    size_t struct_size;
    uint64_t frame_bytes;           /**< A slot's first size. Default: 64 KiB. */
    uint64_t max_frame_bytes;       /**< The cap on growth. Default: CUSHARE_MAX_BYTES. */
    uint32_t slots;                 /**< Frames in flight; readers' reservations can add more.
                                         Default: 2 to 32, to fill 256 MiB (32 MiB on the host). */
    uint32_t transports;            /**< Narrows the context's set. */
    uint64_t max_description_bytes; /**< Room for each frame's description. Default: 64 KiB at
                                       first, growing to CUSHARE_MAX_DESCRIPTION_BYTES. */
    uint32_t max_slots;     /**< A reader whose reservation would pass this gets CUSHARE_LIMIT.
                                           Default: CUSHARE_MAX_SLOTS. */
    uint32_t trim_after_ms; /**< Shrinks the ring to what the frames of this long a time have
                                           needed. Default: never. */
    uint32_t queue; /**< 1: a work queue. Each frame waits in the ring until a reader asks for one,
                       and goes to that reader alone. */
    uint32_t redeliveries; /**< How often a queue sends a frame again whose reader died with it.
                              Default: never. */
    uint32_t follow; /**< For cushare_writer_open(). 1: when the reader goes, wait for the next one
                        of this name, which gets the frames that the last did not take. Its close
                        waits up to 10 s for a reader to take them all. */
    uint32_t evict_after_ms; /**< For cushare_writer_create(). Evicts a reader for which an acquire
                                or a drain has waited this long, while it took and
                                released nothing.
                                Default: never. */
} cushare_writer_options;

/** A writer's counters. */
typedef struct cushare_writer_info {
    size_t struct_size;
    uint64_t epoch;        /**< The random number that tells this writer from a restarted one. */
    uint64_t published;    /**< Frames published. */
    uint64_t frame_bytes;  /**< A slot's size now. */
    uint64_t readers_lost; /**< `all` readers that died, or left with frames unread. */
    uint32_t slots;        /**< Slots in the ring now. */
    uint32_t readers;      /**< Readers connected now. */
    uint64_t memory_bytes; /**< In all its slots, also outgrown ones that are not freed yet. */
} cushare_writer_info;

/** Allocates a ring and takes the name. The caller closes the writer. */
CUSHARE_API cushare_status cushare_writer_create(cushare_context *context, const char *name,
                                                 const cushare_writer_options *options,
                                                 cushare_writer **writer);

/** Waits for the reader that cushare_reader_create() gave this name, and becomes one of its
 * writers; the timeout is as for cushare_reader_open(). Once that reader has gone, calls return
 * CUSHARE_PEER_LOST, unless it has `follow`. The caller closes the writer. */
CUSHARE_API cushare_status cushare_writer_open(cushare_context *context, const char *name,
                                               const cushare_writer_options *options,
                                               int64_t timeout_ms, cushare_writer **writer);

/** Flushes for up to 10 s, frees the name and closes the writer, whatever it returns. Readers get
 * their backlog and then CUSHARE_END. Frames still on loan stay valid, and must be released. */
CUSHARE_API cushare_status cushare_writer_close(cushare_writer *writer);

/** As cushare_writer_close(), for a stream that was cut short: after their backlog, readers get
 * CUSHARE_PEER_LOST, so that none takes a part for the whole. */
CUSHARE_API cushare_status cushare_writer_abort(cushare_writer *writer);

/** Waits until `count` readers are connected. Frames published before a reader connects do not
 * reach it, except that a `latest` reader gets the last one. */
CUSHARE_API cushare_status cushare_writer_wait_readers(cushare_writer *writer, uint32_t count,
                                                       int64_t timeout_ms);

/** Waits for a free slot and lends it as a frame of `bytes`, to be filled on `stream`. The ring
 * grows if it must. The memory is 256-byte aligned, and its contents are unspecified. */
CUSHARE_API cushare_status cushare_writer_acquire(cushare_writer *writer, uint64_t bytes,
                                                  cushare_stream stream, int64_t timeout_ms,
                                                  cushare_frame **frame);

/** Acquires a frame, fills it as cushare_copy() does, describes it and publishes it.
 * `description` may be NULL. */
CUSHARE_API cushare_status cushare_writer_send(cushare_writer *writer, const void *data,
                                               uint64_t bytes,
                                               const cushare_description *description,
                                               cushare_stream stream, int64_t timeout_ms);

/** Sends a copy of a received frame, with its description and its time stamp. The caller still has
 * the frame, and releases it on the same stream. */
CUSHARE_API cushare_status cushare_writer_relay(cushare_writer *writer, const cushare_frame *frame,
                                                cushare_stream stream, int64_t timeout_ms);

/** Waits until every published frame is complete, and so would outlive this process. In a queue it
 * must also have gone to a reader; if one has not when the writer closes, the close aborts. */
CUSHARE_API cushare_status cushare_writer_flush(cushare_writer *writer, int64_t timeout_ms);

/** Waits until every `all` reader has received every published frame, and has released them, come
 * back for another (by a receive or cushare_wait_any()) or closed. Frames that it keeps stay valid.
 * Returns CUSHARE_PEER_LOST if, since the last drain, one went before that. In a queue, each job
 * must be done, and is lost only when it has no redelivery left. */
CUSHARE_API cushare_status cushare_writer_drain(cushare_writer *writer, int64_t timeout_ms);

/** Stops waiting for the reader whose connection has this id. The ring moves to new memory, so
 * the frames that the reader holds are never overwritten. */
CUSHARE_API cushare_status cushare_writer_evict(cushare_writer *writer, uint64_t reader_id);

/** Takes the ring back to its first size, with the slots that today's readers need. Each old slot
 * is freed once its frame has been read. A `latest` reader that comes later waits for a new frame.
 */
CUSHARE_API cushare_status cushare_writer_trim(cushare_writer *writer);

/** Reads the writer's counters. */
CUSHARE_API cushare_status cushare_writer_get_info(cushare_writer *writer,
                                                   cushare_writer_info *info);

/** Describes the connection to reader number `index`, from 0; CUSHARE_NOT_FOUND past the last. */
CUSHARE_API cushare_status cushare_writer_get_connection(cushare_writer *writer, uint32_t index,
                                                         cushare_connection *connection);

/** Options of cushare_reader_open(). */
typedef struct cushare_reader_options {
    size_t struct_size;
    cushare_delivery delivery; /**< Default: all. */
    uint32_t max_held;         /**< Frames that the reader may hold at once. Default: 2. */
    uint32_t transports;       /**< Narrows the context's set. */
    uint32_t follow;           /**< 1: when the writer goes, wait for the next one of this name,
                                    in place of returning END or PEER_LOST. */
    uint32_t read_only;  /**< 1: its writes never reach other readers, even if that takes a slower
                            transport: `ipc` and `mapped` are passed over. Default: they fault
                            wherever the best transport can be mapped read-only. */
    uint32_t background; /**< 1: the open returns at once. The search for a writer goes on in
                                      receives and in waits on the reader's waitables. */
    uint32_t serves_requests; /**< For cushare_reader_create(). 1: its writers are clients, and its
                                 frames are requests. */
    uint32_t acknowledges;    /**< 1: a queue's frame is done only by cushare_frame_acknowledge().
                                 Releasing it without that counts as dying with it. 2: so is a
                                 channel's, with `all` delivery, for a reader that passes frames
                                 on. A drain waits for all that such a reader holds. */
    uint32_t writable;        /**< 1: frames are mapped writable, and a write changes them for other
                                 readers and for a retry. That is the default for
                                 cushare_reader_create(), whose frames nobody else sees. */
    uint32_t reserved;        /**< Must be 0. */
    uint32_t shared; /**< For a server. 1: it is one of up to CUSHARE_MAX_REPLICAS of this name, and
                        each request goes to the least busy. */
    uint32_t writers; /**< For cushare_reader_create(): it ends once this many writers have come,
                         and all have gone. Default: never. */
} cushare_reader_options;

/** Waits for a writer of this name (else CUSHARE_NOT_FOUND), and tries transports with it. Once
 * it is found, the trial gets at least 5 s, whatever the timeout. The caller closes the reader. */
CUSHARE_API cushare_status cushare_reader_open(cushare_context *context, const char *name,
                                               const cushare_reader_options *options,
                                               int64_t timeout_ms, cushare_reader **reader);

/** Takes the name for a reader whose writers come and go, through cushare_writer_open(). It gets
 * all of each one's frames in order, and they take turns; `max_held` is for each. After the frames
 * of one that died, one receive returns CUSHARE_PEER_LOST, and the reader goes on. Only with
 * `writers` does it return CUSHARE_END. The caller closes the reader. */
CUSHARE_API cushare_status cushare_reader_create(cushare_context *context, const char *name,
                                                 const cushare_reader_options *options,
                                                 cushare_reader **reader);

/** Closes the reader. Frames still on loan stay valid, and must be released. That alone, or an
 * acknowledgement, finishes a job among them. A server waits while its clients read their streams.
 * Requests can no longer be answered, unless it is `shared`: the last answer then does that wait.
 */
CUSHARE_API void cushare_reader_close(cushare_reader *reader);

/** Waits for a frame and lends it, complete and by default read-only, for use on `stream`. After
 * the backlog it returns CUSHARE_END or CUSHARE_PEER_LOST. On `staged`, the upload of a frame that
 * has fully arrived is finished even past the timeout. */
CUSHARE_API cushare_status cushare_reader_receive(cushare_reader *reader, cushare_stream stream,
                                                  int64_t timeout_ms, cushare_frame **frame);

/** Receives one frame as above, and then those that are ready, up to `capacity` in all. */
CUSHARE_API cushare_status cushare_reader_receive_batch(cushare_reader *reader,
                                                        cushare_stream stream, int64_t timeout_ms,
                                                        cushare_frame **frames, size_t capacity,
                                                        size_t *count);

/** Describes the connection to the writer. Of many, it is the one that the last receive was about,
 * and `id` is its epoch. */
CUSHARE_API cushare_status cushare_reader_get_connection(cushare_reader *reader,
                                                         cushare_connection *connection);

/** A frame's stamps. */
typedef struct cushare_frame_info {
    size_t struct_size;
    uint64_t sequence; /**< 1 for a writer's first frame; 0 before publishing. */
    uint64_t time_ns;  /**< cushare_now_ns() at publishing. */
    uint64_t epoch;    /**< The writer's epoch. */
    uint64_t dropped;  /**< Frames that a `latest` reader skipped just before this one. */
    uint64_t request;  /**< In a request or a reply: the client's number for it. */
    int64_t peer_pid;  /**< In a received frame: the writer's process, as in cushare_connection. */
    uint32_t redeliveries; /**< In a queue: readers that have died with this frame before. */
    uint32_t is_queued;    /**< 1: it was received from a queue. */
    uint32_t is_part;      /**< 1: it is a part of a streamed reply, and more will follow. */
    uint32_t is_cancelled; /**< In a request. 1: by now its client has cancelled it, or gone. */
} cushare_frame_info;

/** Gives the stamps of the next frame that a queue has lost, with the process that died holding it,
 * or CUSHARE_NOT_FOUND. */
CUSHARE_API cushare_status cushare_writer_take_lost(cushare_writer *writer,
                                                    cushare_frame_info *info);

/** The frame's memory: a device pointer in a device context, else a host pointer. Slots keep
 * their addresses until the ring grows. NULL if only an importer reaches it. One frame is for one
 * thread at a time. */
CUSHARE_API void *cushare_frame_data(const cushare_frame *frame);

/** Gives the importer's object for the frame's segment, and where the frame starts in it. The first
 * call for a segment imports and checks it, on this thread. After a failure, which later calls
 * repeat, copy through cushare_frame_data() instead. */
CUSHARE_API cushare_status cushare_frame_get_import(cushare_frame *frame, void **imported,
                                                    uint64_t *offset);

/** The frame's length. */
CUSHARE_API uint64_t cushare_frame_bytes(const cushare_frame *frame);

/** Reads the frame's stamps. */
CUSHARE_API cushare_status cushare_frame_get_info(const cushare_frame *frame,
                                                  cushare_frame_info *info);

/** Reads the frame's description. What it points to lasts as long as the loan. */
CUSHARE_API cushare_status cushare_frame_get_description(const cushare_frame *frame,
                                                         cushare_description *description);

/** Sets the description of an acquired frame. If it is within the cap but has outgrown its slot,
 * this returns CUSHARE_TOO_LARGE and the next frame acquired has room. cushare_writer_send() does
 * that by itself. */
CUSHARE_API cushare_status cushare_frame_describe(cushare_frame *frame,
                                                  const cushare_description *description);

/** For an acquired frame that passes on another: its readers get the `sequence` and `time_ns` of
 * `origin`, and a queue counts on from its `redeliveries`. So they can tell what they have missed.
 */
CUSHARE_API cushare_status cushare_frame_set_origin(cushare_frame *frame,
                                                    const cushare_frame_info *origin);

/** Shortens an acquired frame, when less was written than was asked for. */
CUSHARE_API cushare_status cushare_frame_truncate(cushare_frame *frame, uint64_t bytes);

/** Sends an acquired frame: readers get it once the work now queued on `stream` is done. On
 * success the loan ends; on failure the caller still has the frame. */
CUSHARE_API cushare_status cushare_frame_publish(cushare_frame *frame, cushare_stream stream);

/** Ends the loan: the slot is reused once the work now queued on `stream` is done. An acquired
 * frame is discarded. Only after CUSHARE_CAPTURING does the caller still have the frame. */
CUSHARE_API cushare_status cushare_frame_release(cushare_frame *frame, cushare_stream stream);

/** Tells a queue that this frame's job is done, as its release otherwise would. The caller still
 * has the frame. For a channel's frame it does nothing, unless the reader's `acknowledges` is 2. */
CUSHARE_API cushare_status cushare_frame_acknowledge(cushare_frame *frame);

/** Tells a queue that nobody has begun this frame's job. Once the frame is released it waits for a
 * reader again, and uses up no redelivery. Only for a reader whose `acknowledges` is 2. */
CUSHARE_API cushare_status cushare_frame_requeue(cushare_frame *frame);

/* == Requests and replies == */

/** Lends the reply to a request that is on loan, to be filled on `stream` and published. Requests
 * are answered in any order, once each. It does not wait for the client, which may have gone.
 * `description` may be NULL. Releasing a request that has no answer, or discarding its reply,
 * rejects it. */
CUSHARE_API cushare_status cushare_frame_acquire_reply(cushare_frame *request, uint64_t bytes,
                                                       const cushare_description *description,
                                                       cushare_stream stream,
                                                       cushare_frame **reply);

/** The same with a copy, as in cushare_writer_send(). */
CUSHARE_API cushare_status cushare_frame_reply(cushare_frame *request, const void *data,
                                               uint64_t bytes,
                                               const cushare_description *description,
                                               cushare_stream stream);

/** Answers a request with an error. The client gets CUSHARE_REJECTED, and the text. For a queue's
 * frame it says that the job has failed, so that its release counts as dying with it. */
CUSHARE_API cushare_status cushare_frame_reject(cushare_frame *request, const char *text);

/** Lends a part of a streamed reply, to be filled on `stream` and published. A request can have any
 * number before its answer, and they keep their order. CUSHARE_PEER_LOST: the client has cancelled
 * the request, or gone.
 *
 * Parts that the client has yet to read wait in this process. Past 32 MiB of them, or 128 MiB for
 * one client, this waits. Once such waits have held up other requests for 1 s, it rejects the
 * request and returns CUSHARE_EVICTED. After either status, an answer succeeds and goes nowhere. */
CUSHARE_API cushare_status cushare_frame_acquire_part(cushare_frame *request, uint64_t bytes,
                                                      const cushare_description *description,
                                                      cushare_stream stream, int64_t timeout_ms,
                                                      cushare_frame **part);

/** The same with a copy, as in cushare_writer_send(). */
CUSHARE_API cushare_status cushare_frame_send_part(cushare_frame *request, const void *data,
                                                   uint64_t bytes,
                                                   const cushare_description *description,
                                                   cushare_stream stream, int64_t timeout_ms);

/** Sends requests to a reader that was made with `serves_requests`, and gets their replies. */
typedef struct cushare_client cushare_client;

/** Options of cushare_client_open(). */
typedef struct cushare_client_options {
    size_t struct_size;
    uint32_t max_held;   /**< Requests that are out and replies that are on loan, together. At most
                              128, which is the default. Memory is taken as they need it. */
    uint32_t transports; /**< Narrows the context's set. */
    uint32_t follow; /**< 1: when the last server goes, wait for the next one of this name, which
                        gets the requests that were not taken. */
    uint32_t takes_parts; /**< 1: it gets the parts of streamed replies. Default: only replies. */
} cushare_client_options;

/** Waits for a server of this name; the timeout is as for cushare_reader_open(). Replicas are found
 * as they come, and a request that one has not taken can move to another. The caller closes the
 * client. */
CUSHARE_API cushare_status cushare_client_open(cushare_context *context, const char *name,
                                               const cushare_client_options *options,
                                               int64_t timeout_ms, cushare_client **client);

/** Closes the client, and cancels its requests. Frames on loan stay valid, and must be released. */
CUSHARE_API void cushare_client_close(cushare_client *client);

/** Lends a request, to be filled on `stream` and published. cushare_frame_get_info() gives its
 * number. `description` may be NULL. At `max_held`, threads that share the client wait their turn.
 * CUSHARE_LIMIT says that no other thread is making room, or that the timeout is 0. */
CUSHARE_API cushare_status cushare_client_acquire(cushare_client *client, uint64_t bytes,
                                                  const cushare_description *description,
                                                  cushare_stream stream, int64_t timeout_ms,
                                                  cushare_frame **frame);

/** Sends a copy as a request, and gives its number. */
CUSHARE_API cushare_status cushare_client_send(cushare_client *client, const void *data,
                                               uint64_t bytes,
                                               const cushare_description *description,
                                               cushare_stream stream, int64_t timeout_ms,
                                               uint64_t *request);

/** Waits for the end of the request numbered `*request`, or with 0 of any, whose number it then
 * stores. It ends in its reply, which is lent; in CUSHARE_REJECTED; or, if the server has gone, in
 * CUSHARE_NOT_TAKEN, which is safe to send again, or CUSHARE_PEER_LOST, which may have had its
 * effect. After CUSHARE_TIMEOUT the request is still out. With `takes_parts` its parts come first,
 * marked by `is_part`; release each before receiving more of that request. */
CUSHARE_API cushare_status cushare_client_receive(cushare_client *client, uint64_t *request,
                                                  cushare_stream stream, int64_t timeout_ms,
                                                  cushare_frame **reply);

/** For an event loop: gives a request whose receive would not wait, or CUSHARE_NOT_FOUND. It gives
 * that one again only once more has come for it, or a part of it has been released. */
CUSHARE_API cushare_status cushare_client_next_ready(cushare_client *client, uint64_t *request);

/** Gives up on a request, whose reply will be thrown away. If `*may_be_taken` is 0, the server has
 * not got it and never will. */
CUSHARE_API cushare_status cushare_client_cancel(cushare_client *client, uint64_t request,
                                                 int *may_be_taken);

/** Describes the connection over which replies come. Of replicas, it is the last request's. */
CUSHARE_API cushare_status cushare_client_get_connection(cushare_client *client,
                                                         cushare_connection *connection);

/* == Buffers == */

/** A hold on a long-lived allocation, or on a byte range of one. Every kind of buffer can have
 * names and tickets, and hold-only and read-only handles. Never close the library's descriptors:
 * peers take that for this process's death, and reuse what it held.
 *
 * A buffer that is made with `max_copies` has several copies. Its writer fills one that nobody is
 * reading, so a write that is cut short leaves the last version. Each handle has an address of its
 * own, at which an acquire puts the newest version: by mapping it on `vmm` and in a host context
 * on Linux, and elsewhere by copying it. */
typedef struct cushare_buffer cushare_buffer;

/** Flags for making and opening buffers. */
typedef enum cushare_buffer_flag {
    /** Making: no versions and no acquire; every holder reads and writes the same bytes. Never
     * staged. */
    CUSHARE_BUFFER_COHERENT = 1,
    /** A coherent buffer may be host memory that a discrete GPU reaches over the bus. The maker's
     * consent covers openers. */
    CUSHARE_BUFFER_ALLOW_MAPPED = 2,
    /** Opening: keep it alive to share onward; map nothing. */
    CUSHARE_BUFFER_HOLD_ONLY = 4,
    /** From a pool: leave its old contents, not zeros. */
    CUSHARE_BUFFER_UNINITIALIZED = 8,
    /** Opening: as a reader's `read_only`. */
    CUSHARE_BUFFER_READ_ONLY = 16,
    /** Making: a keeper holds its names and its memory until cushare_buffer_remove(). Not for the
     * caller's own memory, nor on `ipc`. */
    CUSHARE_BUFFER_DURABLE = 32,
    /** Opening a durable buffer with versions: wait until it has no writer (else
     * CUSHARE_NAME_IN_USE), and become that. */
    CUSHARE_BUFFER_TAKE_OVER = 64,
    /** Opening: as a reader's `writable`. It is the default with COHERENT or ANY_WRITER, and for a
     * range. */
    CUSHARE_BUFFER_WRITABLE = 128,
    /** For a pool: its ranges are for this process alone, and so need no transport. They have no
     * names or tickets. */
    CUSHARE_BUFFER_PRIVATE = 256,
    /** Making: every holder that is not read-only may acquire for writing, one at a time, on every
     * transport. Unless the buffer is DURABLE, the creating context must live. */
    CUSHARE_BUFFER_ANY_WRITER = 512
} cushare_buffer_flag;

/** Options of cushare_buffer_create() and cushare_buffer_export(). */
typedef struct cushare_buffer_options {
    size_t struct_size;
    uint32_t flags;                         /**< cushare_buffer_flag bits. */
    uint32_t transports;                    /**< Narrows the context's set. */
    const cushare_description *description; /**< Fixed for the buffer's life. Default: none. */
    uint32_t reserved;                      /**< Must be 0. */
    uint32_t max_copies; /**< From 2 to CUSHARE_MAX_COPIES. They are made as needed, or with
                            ANY_WRITER at once. The writer never waits if this is 2 more than the
                            readers. Default: just one. */
    const char *keeper;  /**< For DURABLE; as in cushare_ticket_options. */
} cushare_buffer_options;

/** Options of cushare_buffer_open() and cushare_buffer_open_ticket(). */
typedef struct cushare_open_options {
    size_t struct_size;
    uint32_t flags;      /**< ALLOW_MAPPED, HOLD_ONLY, READ_ONLY, WRITABLE; or TAKE_OVER alone. */
    uint32_t transports; /**< Narrows the context's set. */
} cushare_open_options;

/** What cushare_buffer_export() does with the caller's memory. */
typedef enum cushare_export_mode {
    CUSHARE_EXPORT_COPY = 0, /**< Copy it into a new buffer. Takes any pointer. */
    CUSHARE_EXPORT_ALIAS = 1 /**< Share it in place, or fail. Keep it allocated until
                                  cushare_buffer_wait_unshared() succeeds. */
} cushare_export_mode;

/** What an acquire of a buffer is for. */
typedef enum cushare_access {
    CUSHARE_ACCESS_READ = 0,  /**< Shared with other readers. */
    CUSHARE_ACCESS_WRITE = 1, /**< Starts from the last version. Only for the handle that made the
                                  buffer or took it over, unless it has ANY_WRITER. */
    CUSHARE_ACCESS_OVERWRITE = 3 /**< As WRITE, from unspecified contents, which can save a copy. */
} cushare_access;

/** A buffer's state. */
typedef struct cushare_buffer_info {
    size_t struct_size;
    uint64_t id;         /**< The allocation's random number, the same in every process. */
    uint64_t offset;     /**< Where this handle's range starts in the allocation. */
    uint64_t version;    /**< The version acquired through this handle now, else the newest. */
    uint32_t flags;      /**< COHERENT, HOLD_ONLY, READ_ONLY, DURABLE and ANY_WRITER. */
    uint32_t holders;    /**< In the creating context: other contexts that hold it. Else 0.
                              A keeper counts only for a pool's range. */
    uint64_t tickets;    /**< This handle's ordinary tickets that can still be opened. */
    uint32_t copies;     /**< Those made so far. */
    uint32_t max_copies; /**< The cap on them. */
} cushare_buffer_info;

/** Allocates a buffer of zeros, at version 0. The caller closes it. */
CUSHARE_API cushare_status cushare_buffer_create(cushare_context *context, uint64_t bytes,
                                                 const cushare_buffer_options *options,
                                                 cushare_buffer **buffer);

/** Makes a buffer, at version 1, of what `data` holds once the work now queued on `stream` is
 * done. `data` may point into the middle of an allocation. A coherent buffer has no acquire to
 * order its readers, so for one this waits for `stream`. The caller closes the buffer. */
CUSHARE_API cushare_status cushare_buffer_export(cushare_context *context, void *data,
                                                 uint64_t bytes, cushare_export_mode mode,
                                                 const cushare_buffer_options *options,
                                                 cushare_stream stream, cushare_buffer **buffer);

/** Waits for a buffer of this name, and opens it; the timeout is as for cushare_reader_open().
 * Versions are mapped read-only, as a reader's frames are. The handles on a buffer of one copy that
 * a context opens alike share one mapping; in the creating context it is the creator's, which is
 * writable. The caller closes the buffer. */
CUSHARE_API cushare_status cushare_buffer_open(cushare_context *context, const char *name,
                                               const cushare_open_options *options,
                                               int64_t timeout_ms, cushare_buffer **buffer);

/** Opens a ticket's range. White space around the ticket is ignored, and a failed open does not
 * use it up. While another open of a single-use ticket is under way, this one waits for its
 * outcome. It gets at least 5 s, whatever the timeout. The caller closes the buffer. */
CUSHARE_API cushare_status cushare_buffer_open_ticket(cushare_context *context, const char *ticket,
                                                      const cushare_open_options *options,
                                                      int64_t timeout_ms, cushare_buffer **buffer);

/** Closes the handle and frees its names; its tickets and durable names live on. The memory goes
 * when nobody holds it and queued GPU work is done. A write that is under way is discarded.
 * A coherent or acquired buffer is let go as CUSHARE_STREAM_UNKNOWN describes. With several
 * copies or ANY_WRITER, a writer waits up to 10 s for its last version to be complete. */
CUSHARE_API void cushare_buffer_close(cushare_buffer *buffer);

/** As cushare_buffer_close(), when all the caller's work on the buffer is on `stream`. For a range,
 * or a version that is being read, nothing then waits for the whole CUDA context. Only after
 * CUSHARE_CAPTURING does the caller still have the handle. */
CUSHARE_API cushare_status cushare_buffer_close_after(cushare_buffer *buffer,
                                                      cushare_stream stream);

/** The start of the handle's range, which never moves; NULL if hold-only. Unless the buffer is
 * coherent, use it only between acquire and release. */
CUSHARE_API void *cushare_buffer_data(const cushare_buffer *buffer);

/** The length of the handle's range. */
CUSHARE_API uint64_t cushare_buffer_bytes(const cushare_buffer *buffer);

/** Waits for access, for use on `stream`. READ waits for a complete version of at least
 * `min_version`, and returns CUSHARE_END or CUSHARE_PEER_LOST if none can come. WRITE waits for
 * that version only with ANY_WRITER, so that writers can take turns. It waits for all readers and
 * holds off new ones. With several copies it waits only if `max_copies` are in use, and returns
 * CUSHARE_OUT_OF_MEMORY if one more does not fit; both errors name the holders. A handle changes
 * version only after its own released work is done. One acquire a handle at a time. */
CUSHARE_API cushare_status cushare_buffer_acquire(cushare_buffer *buffer, cushare_access access,
                                                  uint64_t min_version, cushare_stream stream,
                                                  int64_t timeout_ms);

/** Ends the access once the work now queued on `stream` is done. After WRITE, that makes the
 * next version; the stream must be known, and after a failure the access continues. After READ it
 * continues only on CUSHARE_CAPTURING. */
CUSHARE_API cushare_status cushare_buffer_release(cushare_buffer *buffer, cushare_stream stream);

/** Ends a write, whose work is on `stream`, without making a version. With several copies, once
 * shared, the last version stays the newest. Otherwise it is lost: until the next write is
 * released, a READ of it returns CUSHARE_INCOMPLETE, and that write starts from what this one left.
 * With ANY_WRITER a WRITE returns that too, as after a writer's death, so the next is an OVERWRITE.
 * Only after CUSHARE_CAPTURING does the access continue. */
CUSHARE_API cushare_status cushare_buffer_discard(cushare_buffer *buffer, cushare_stream stream);

/** In the creating context, waits until no other handle, process or ordinary ticket holds the
 * buffer. A durable ticket or name counts only for a pool's range: whoever opens that holds it at
 * the keeper, so the keeper is a holder. CUSHARE_PEER_LOST means that a keeper or a holder can no
 * longer be counted, and may still use the memory. On success an alias or a range in place gives
 * up this handle's names, since its memory may now be freed. */
CUSHARE_API cushare_status cushare_buffer_wait_unshared(cushare_buffer *buffer, int64_t timeout_ms);

/** Reads the buffer's state. */
CUSHARE_API cushare_status cushare_buffer_get_info(cushare_buffer *buffer,
                                                   cushare_buffer_info *info);

/** Reads the description, which is empty for a handle on part of a buffer. What it points to
 * lasts until the handle closes. */
CUSHARE_API cushare_status cushare_buffer_get_description(cushare_buffer *buffer,
                                                          cushare_description *description);

/** Describes how this context reaches the buffer; in the creating context, the best transport
 * that the allocation offers. */
CUSHARE_API cushare_status cushare_buffer_get_connection(cushare_buffer *buffer,
                                                         cushare_connection *connection);

/** In the creating context, describes the connection to holder number `index`, from 0, among those
 * that read versions; CUSHARE_NOT_FOUND past the last. */
CUSHARE_API cushare_status cushare_buffer_get_holder(cushare_buffer *buffer, uint32_t index,
                                                     cushare_connection *connection);

/** Stops waiting for the holder whose connection has this id. If a write overlaps its read, its
 * release returns CUSHARE_INCOMPLETE. Its later acquires return CUSHARE_EVICTED. */
CUSHARE_API cushare_status cushare_buffer_evict(cushare_buffer *buffer, uint64_t holder_id);

/* == Pools and ranges == */

/** Hands out ranges: coherent buffers that are parts of a few large segments. A range costs no
 * descriptor, and opening one of a known segment takes one round trip. It is reused once every
 * handle, ticket and holder has let go of it, a killed holder too.
 *
 * Whoever opens a range maps its whole segment, and so can see the other ranges there: give peers
 * that must not see each other's data a pool each. A durable ticket or name keeps the whole
 * segment, and opens without the pool's process, which may be stopped or dead. A range whose users
 * can no longer be counted, as when that keeper is killed, is never reused: its segment leaves the
 * pool once the other ranges there have gone. */
typedef struct cushare_pool cushare_pool;

/** Options of cushare_pool_create(). */
typedef struct cushare_pool_options {
    size_t struct_size;
    uint64_t max_bytes;  /**< The cap on its segments' total. Default: none. */
    uint32_t flags;      /**< ALLOW_MAPPED or PRIVATE. */
    uint32_t transports; /**< Narrows the context's set. */
} cushare_pool_options;

/** A pool's counters. */
typedef struct cushare_pool_info {
    size_t struct_size;
    uint64_t reserved_bytes; /**< In its segments. An empty one is freed after a second. */
    uint64_t used_bytes;     /**< In ranges that have not come back. */
} cushare_pool_info;

/** Makes an empty pool, which the caller closes. */
CUSHARE_API cushare_status cushare_pool_create(cushare_context *context,
                                               const cushare_pool_options *options,
                                               cushare_pool **pool);

/** Closes the pool. Its ranges stay valid. On `ipc` its context lives on until peers let go. */
CUSHARE_API void cushare_pool_close(cushare_pool *pool);

/** Gives a range of zeros, aligned to 512 bytes, which the caller closes. Of the options it takes
 * the description, the keeper, and the flags UNINITIALIZED and DURABLE. At its cap the pool waits
 * for ranges to come back, and then returns CUSHARE_OUT_OF_MEMORY. */
CUSHARE_API cushare_status cushare_pool_allocate(cushare_pool *pool, uint64_t bytes,
                                                 const cushare_buffer_options *options,
                                                 int64_t timeout_ms, cushare_buffer **buffer);

/** Reads the pool's counters. */
CUSHARE_API cushare_status cushare_pool_get_info(cushare_pool *pool, cushare_pool_info *info);

/** Makes a range of the caller's own memory, in place: from cudaMalloc, from cuMemCreate (also
 * across several mappings), or inside a range of a pool of this context. It waits for nothing, and
 * each allocation is exported once. A peer maps the whole allocation. Keep the memory until
 * cushare_buffer_wait_unshared() succeeds; the tickets of an allocation that was freed give
 * CUSHARE_NOT_FOUND. Of the options it takes the description and the transports. */
CUSHARE_API cushare_status cushare_buffer_export_range(cushare_context *context, void *data,
                                                       uint64_t bytes,
                                                       const cushare_buffer_options *options,
                                                       cushare_buffer **buffer);

/* == Names and tickets == */

/** Flags of a ticket. */
typedef enum cushare_ticket_flag {
    CUSHARE_TICKET_MULTIPLE_USE = 1, /**< It opens any number of times, not once. */
    CUSHARE_TICKET_DURABLE = 2,  /**< A keeper holds it, so it outlasts this process. Not for the
                                      caller's own memory, nor for coherent memory on `ipc`. */
    CUSHARE_TICKET_HOST_COPY = 4 /**< Keep a host copy too, so that a process that cannot import
                                      the GPU's memory can open it after the creator has gone.
                                      Not for coherent memory or the caller's own. */
} cushare_ticket_flag;

/** Options of cushare_buffer_share_ticket(). */
typedef struct cushare_ticket_options {
    size_t struct_size;
    uint64_t offset;    /**< The range's start, within the handle's own range. */
    uint64_t bytes;     /**< The range's length. Default: the rest. */
    uint64_t ttl_ms;    /**< Time to live. Default: no limit. */
    uint32_t flags;     /**< cushare_ticket_flag bits. */
    uint32_t reserved;  /**< Must be 0. */
    const char *keeper; /**< A name given to cushare_keeper_start(). Default: a keeper process that
                             is started on demand. */
    uint64_t group;     /**< For a durable ticket: a number for cushare_keeper_revoke_group(). */
} cushare_ticket_options;

/** What a ticket says about itself. */
typedef struct cushare_ticket_details {
    size_t struct_size;
    uint64_t buffer_id;       /**< As in cushare_buffer_info. */
    uint64_t offset;          /**< The range's start in the allocation. */
    uint64_t bytes;           /**< The range's length. */
    uint64_t expires_unix_ms; /**< When it expires; 0 for never. */
    uint32_t flags;           /**< cushare_ticket_flag bits. */
    int32_t device;           /**< That GPU's ordinal here, if this process has initialised CUDA
                                   and sees it; else -1. */
    char device_uuid[48];     /**< The creator's GPU, "GPU-..."; empty for the host. */
} cushare_ticket_details;

/** Lets others open the handle's range by name, until the handle closes. Any holder may share.
 * Channels and buffers draw on the same names. A DURABLE buffer's creator or writer gives a durable
 * name, and waits up to 5 s for the newest version and 5 s for the keeper. */
CUSHARE_API cushare_status cushare_buffer_share(cushare_buffer *buffer, const char *name);

/** Ends a durable name, from any process. After a buffer's last, its writer's calls fail, and its
 * readers keep the last version until they close. It gets at least 5 s, whatever the timeout. */
CUSHARE_API cushare_status cushare_buffer_remove(cushare_context *context, const char *name,
                                                 int64_t timeout_ms);

/** Writes a ticket: printable text that opens a range of the buffer, and keeps the buffer alive
 * until it is used, revoked or expired, or this context ends. Any holder may share. A durable
 * ticket waits for the newest version to be complete and for the keeper, which gets at least 5 s.
 */
CUSHARE_API cushare_status cushare_buffer_share_ticket(cushare_buffer *buffer,
                                                       const cushare_ticket_options *options,
                                                       int64_t timeout_ms,
                                                       char ticket[CUSHARE_TICKET_BYTES]);

/** Reads a ticket without opening it, contacting anyone or initialising CUDA. */
CUSHARE_API cushare_status cushare_ticket_info(const char *ticket, cushare_ticket_details *details);

/** Ends a ticket, from any process that has its text. Handles opened with it stay valid. It gets
 * at least 5 s, whatever the timeout. */
CUSHARE_API cushare_status cushare_ticket_revoke(cushare_context *context, const char *ticket,
                                                 int64_t timeout_ms);

/** Makes this context keep others' durable tickets and names, under `name`, until it closes.
 * NULL is the name of the keeper that is started on demand. Keeping never loads CUDA. */
CUSHARE_API cushare_status cushare_keeper_start(cushare_context *context, const char *name);

/** Revokes all the tickets of a group, which is not 0, that the keeper of this name holds. NULL is
 * the one that is started on demand. It gets at least 5 s, whatever the timeout. */
CUSHARE_API cushare_status cushare_keeper_revoke_group(cushare_context *context, const char *keeper,
                                                       uint64_t group, int64_t timeout_ms);

/** Waits until the keeper has held nothing for `idle_ms`, then stops it. */
CUSHARE_API cushare_status cushare_keeper_wait_idle(cushare_context *context, uint64_t idle_ms,
                                                    int64_t timeout_ms);

/* == Waiting on several == */

/** The side of a writer, reader or buffer that can be waited on. It belongs to that handle. */
typedef struct cushare_waitable cushare_waitable;

/** Ready when an acquire would not wait. */
CUSHARE_API cushare_waitable *cushare_writer_waitable(cushare_writer *writer);

/** Ready when cushare_writer_wait_readers() would not wait for the count that it was last given,
 * which is 1 at first. */
CUSHARE_API cushare_waitable *cushare_writer_readers_waitable(cushare_writer *writer);

/** Ready when cushare_writer_drain() would not wait. */
CUSHARE_API cushare_waitable *cushare_writer_drain_waitable(cushare_writer *writer);

/** Ready when a reader of the queue has asked for a frame, and none is waiting for it. NULL if the
 * writer is no queue. */
CUSHARE_API cushare_waitable *cushare_writer_demand_waitable(cushare_writer *writer);

/** Ready when a `background` reader is connected, or has a refusal for a receive to report. */
CUSHARE_API cushare_waitable *cushare_reader_open_waitable(cushare_reader *reader);

/** Ready when a receive would not wait: there is a frame, or an end to report. */
CUSHARE_API cushare_waitable *cushare_reader_waitable(cushare_reader *reader);

/** Ready when some request has a part or has ended, unless cushare_client_next_ready() gave it. */
CUSHARE_API cushare_waitable *cushare_client_waitable(cushare_client *client);

/** Ready when there is a version that this handle has not acquired, or the creator has gone. The
 * creator may be writing again by then, and an acquire that then times out at once keeps its
 * place: the next version waits up to 100 ms for another try. For the handle that made the buffer,
 * ready when no reader is using it, or if it is coherent, when nobody else holds it. */
CUSHARE_API cushare_waitable *cushare_buffer_waitable(cushare_buffer *buffer);

/** Waits until one is ready, and gives its index. Ready ones take turns. They may belong to
 * different contexts. */
CUSHARE_API cushare_status cushare_wait_any(cushare_waitable *const *waitables, size_t count,
                                            int64_t timeout_ms, size_t *index);

/** Gives a file descriptor that is readable, or on Windows a HANDLE that is signalled, while the
 * waitable is ready. Only wait on it: it belongs to the waitable. A wake-up can be spurious, so
 * follow it with a timeout of 0. */
CUSHARE_API cushare_status cushare_waitable_get_pollable(cushare_waitable *waitable,
                                                         intptr_t *pollable);

/* == For language bindings == */

/** Returns nonzero to interrupt the call. It may call cushare, but not on that call's handle. */
typedef int (*cushare_interrupt_check)(void *user);

/** Makes this thread's calls ask `check` about every 50 ms while they wait, even within their
 * minimum time, and return CUSHARE_INTERRUPTED from its first yes on. NULL ends that. */
CUSHARE_API void cushare_set_interrupt_check(cushare_interrupt_check check, void *user);

/** Sets this thread's CUstreamCaptureMode, and gives the one that it had. In the relaxed mode, 2,
 * an array library can allocate without ending another thread's graph capture. In a host context it
 * only gives `mode` back. */
CUSHARE_API int cushare_exchange_capture_mode(cushare_context *context, int mode);

/** Keeps memory mapped, so that an array that outlives its frame or buffer is never a dangling
 * pointer. It gives no access: what the memory holds is unspecified, unless the buffer is coherent.
 */
typedef struct cushare_mapping cushare_mapping;

/** Keeps a frame's memory mapped, though not its slot reserved. The caller closes the
 * mapping. */
CUSHARE_API cushare_status cushare_frame_keep_mapped(cushare_frame *frame,
                                                     cushare_mapping **mapping);

/** Keeps a buffer's memory mapped, and so counts as a holder. The caller closes the mapping. */
CUSHARE_API cushare_status cushare_buffer_keep_mapped(cushare_buffer *buffer,
                                                      cushare_mapping **mapping);

/** Lets the memory go, unless something else holds it. */
CUSHARE_API void cushare_mapping_close(cushare_mapping *mapping);

/* == The probe == */

/** Options of cushare_probe(). */
typedef struct cushare_probe_options {
    size_t struct_size;
    const char *tools_dir; /**< Folder of `cushare-probe`; as in cushare_context_options. */
} cushare_probe_options;

/** Tries every transport on every GPU, in child processes, and gives the report of
 * `cushare-probe --json`, which the caller frees with cushare_free(). It blocks for a second or
 * two, and for a bounded time if the driver hangs. CUDA is not loaded into this process. */
CUSHARE_API cushare_status cushare_probe(const cushare_probe_options *options, char **json);

/** What the probe found, for programs that parse no JSON. */
typedef struct cushare_verdict {
    size_t struct_size;
    cushare_transport transport;   /**< What a default channel between two processes uses. */
    uint32_t transports;           /**< The set that works on GPU 0, or without one on the host. */
    uint32_t device_count;         /**< The GPUs that are visible. */
    uint32_t passed_over_count;    /**< Entries in passed_over. */
    cushare_reason passed_over[8]; /**< Each better transport, best first. */
    char summary[1024];            /**< The verdict as a sentence for people. */
    char remedy[1024];             /**< What to change to get the best transport; else empty. */
} cushare_verdict;

/** Runs the same probe, and gives its verdict. At the timeout it ends the probe's processes. */
CUSHARE_API cushare_status cushare_probe_verdict(const cushare_probe_options *options,
                                                 int64_t timeout_ms, cushare_verdict *verdict);

/** Tries transports with a live writer as cushare_reader_open() does, and describes the outcome,
 * without becoming one of its readers. */
CUSHARE_API cushare_status cushare_probe_channel(cushare_context *context, const char *name,
                                                 int64_t timeout_ms,
                                                 cushare_connection *connection);

#ifdef __cplusplus
}
#endif

#endif
