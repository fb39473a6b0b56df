/* The shared pages of a buffer with versions. They lie in one piece of shared memory, a page of the
 * OS apart: the home's, the writer's, and then one for each member. A process maps writable only
 * those that are its to write. docs/protocol.md gives the rules. */
#ifndef CS_BUFFER_PAGES_H
#define CS_BUFFER_PAGES_H

#include "base/report.h"
#include "base/transports.h"

/* A member is a context that has joined the buffer. Its number is never 0, is not used again, and
 * says which page is its own. The creator's is page 0. */
enum { CS_MOST_MEMBERS = CUSHARE_MAX_READERS + 1, CS_MEMBER_PAGE_BITS = 9 };
#define CS_PAGE_OF_MEMBER(member) ((member) % (1U << CS_MEMBER_PAGE_BITS) % CS_MOST_MEMBERS)
#define CS_CREATOR (1U << CS_MEMBER_PAGE_BITS)

/* A version and the copy that holds it, in one word. */
#define CS_PLACED(version, copy) ((uint64_t)(version) << 8 | (copy))
#define CS_VERSION_OF(placed) ((placed) >> 8)
#define CS_COPY_OF(placed) ((uint32_t)((placed) % CUSHARE_MAX_COPIES))

typedef struct cs_home_page {
    uint32_t status;     /* CUSHARE_END once it is let go; PEER_LOST if a writer was cut off */
    uint32_t writer;     /* the member that created it or took it over; 0 if there is none */
    uint32_t page_count; /* no member has had a later page */
    uint32_t members[CS_MOST_MEMBERS]; /* by page; 0 for none */
    uint64_t pids[CS_MOST_MEMBERS];
} cs_home_page;

typedef enum cs_copy_phase {
    CS_COPY_OFFERED,
    CS_COPY_WANTED, /* the writer waits for its readers, and holds off new ones */
    CS_COPY_WRITING,
    CS_COPY_DISCARDED
} cs_copy_phase;

#define CS_COPY_STATE(version, phase) ((uint64_t)(version) << 2 | (phase))

/* Which version a copy, or its mirror, is getting or has got. */
typedef struct cs_contents {
    uint64_t versions;    /* that version plus one; 0 for none */
    uint32_t last_fence;  /* it is whole once `landed` has reached this */
    uint32_t chunk_bytes; /* each fence before that one adds this much; 0 if there are none */
} cs_contents;

/* The arrays of two are for copies, and then for mirrors. */
typedef struct cs_writer_page {
    uint32_t landed[2]; /* set by fences */
    uint32_t for_trial[14];
    uint64_t newest;   /* as CS_PLACED() */
    uint64_t previous; /* likewise */
    uint64_t published_ns;
    uint64_t hold_off_until_ns; /* a writer that waits in slices is about to come back */
    uint32_t submitted[2];
    uint32_t lock;   /* the member that is writing or about to */
    uint32_t author; /* the member whose fences `submitted` counts */
    uint32_t is_closed;
    uint32_t keeps_mirrors;
    uint32_t mirror_failures;
    uint32_t unused;
    uint64_t states[CUSHARE_MAX_COPIES]; /* as CS_COPY_STATE() */
    cs_contents contents[CUSHARE_MAX_COPIES][2];
    uint32_t evicted[CS_MOST_MEMBERS]; /* by page: the member that the writer no longer waits for */
    uint64_t stalled_since_ns; /* for reports: the writer has found no copy free since then; or 0 */
} cs_writer_page;

/* What a member can ask to be woken for. */
typedef enum cs_bell {
    CS_BELL_VERSION, /* a reader waits for a writer */
    CS_BELL_ROOM,    /* a writer waits for readers, or for another writer */
    CS_BELL_UPKEEP,  /* the library is to check its CUDA context, and make the mirrors wanted */
    CS_BELL_COUNT
} cs_bell;

typedef enum cs_mirror_need {
    CS_NO_MIRROR,
    CS_MIRROR_WHILE_HERE,
    CS_MIRROR_FOR_GOOD
} cs_mirror_need;

/* Releases that can be on their way through a member's streams at once. */
enum { CS_RELEASE_FENCES = 4 };

typedef struct cs_member_report {
    uint64_t last_read;     /* a version */
    uint64_t private_bytes; /* of its own copies */
    uint64_t claimed_at_ns[CUSHARE_MAX_COPIES];
    char program[CS_PROGRAM_BYTES];
} cs_member_report;

typedef struct cs_member_page {
    uint32_t landed[CS_RELEASE_FENCES]; /* set by fences */
    uint32_t for_trial[12];
    uint64_t claims;  /* a bit for each copy that it is reading */
    uint64_t awaited; /* the version that it waits to read, plus one */
    uint32_t submitted[CS_RELEASE_FENCES];
    uint32_t fenced[CS_RELEASE_FENCES]; /* the copy that each fence protects, plus one */
    uint32_t armed[CS_BELL_COUNT];      /* wake me, once for each new value */
    uint32_t member;                    /* the rest counts only if the home has this number too */
    uint32_t has_fault;                 /* its CUDA context has failed, so no fence will land */
    uint32_t mirror_need;
    /* The rest is only for reports. */
    uint32_t transport; /* 0 if it maps nothing */
    uint32_t is_unpinned;
    cs_reasons reasons;
    cs_member_report report;
} cs_member_page;

_Static_assert(sizeof(cs_home_page) <= 4096 && sizeof(cs_writer_page) <= 4096 &&
                   sizeof(cs_member_page) <= 4096,
               "each fits the smallest page");

#endif
