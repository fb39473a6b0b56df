/* The memory of one handle on a buffer with several copies: the copies as this process reaches
 * them, and the window, a fixed address at which it shows one of them. Any of these may call the
 * driver, and needs the CUDA context to be current. */
#ifndef CS_COPY_SET_H
#define CS_COPY_SET_H

#include "memory/mapping.h"

typedef struct cs_copy_set cs_copy_set;

/* A copy, or its mirror on the host. */
typedef struct cs_copy_id {
    uint32_t index;
    bool is_mirror;
} cs_copy_id;

/* `info` outlives the set, and is filled in before its first copy. */
cushare_status cs_copy_set_create(cushare_context *context, const cs_store_info *info,
                                  bool is_writer, const cs_policy *policy, bool is_read_only,
                                  cs_copy_set **set);
/* Lets go of all but the window. Nothing else may be using the set. */
void cs_copy_set_clear(cs_copy_set *set);
void cs_copy_set_destroy(cs_copy_set *set);

/* One thread at a time may add the same copy. The first chooses the transport. A writer's first is
 * zeros, and what it finds out goes in `info`. */
cushare_status cs_copy_set_allocate_first(cs_copy_set *set, cs_store_info *info);
cushare_status cs_copy_set_allocate(cs_copy_set *set, cs_copy_id id);
/* May take the OS handle. Does nothing with a copy that it has, or has no use for. */
cushare_status cs_copy_set_import(cs_copy_set *set, cs_copy_id id, cs_memory_handle *memory);

bool cs_copy_set_has(const cs_copy_set *set, cs_copy_id id);
const cs_memory_handle *cs_copy_set_handle(const cs_copy_set *set, cs_copy_id id);
/* These four are settled once it has its first copy, or has chosen to read mirrors. */
const cs_memory_kind *cs_copy_set_kind(const cs_copy_set *set);
cushare_transport cs_copy_set_transport(const cs_copy_set *set);
bool cs_copy_set_reads_mirrors(const cs_copy_set *set);
/* Whether the window is the copy's own memory. Otherwise bytes are copied in and out. */
bool cs_copy_set_maps(const cs_copy_set *set);
void cs_copy_set_describe(const cs_copy_set *set, cushare_connection *connection);

/* Makes the window, unless it is there already. It needs that copy. */
cushare_status cs_copy_set_open_window(cs_copy_set *set, uint32_t index);
char *cs_copy_set_window(const cs_copy_set *set);

/* For these three, no GPU work may be using the window. They are complete on return. */
cushare_status cs_copy_set_show(cs_copy_set *set, uint32_t index);
/* Readies the window for writing one copy, with the contents of `from` unless that is NULL. A
 * window that does not map is taken to have them, if `is_shown`. */
cushare_status cs_copy_set_begin_write(cs_copy_set *set, uint32_t index, const uint32_t *from,
                                       bool is_shown);
cushare_status cs_copy_set_end_write(cs_copy_set *set, uint32_t index);

cushare_status cs_copy_set_fill_mirror(cs_copy_set *set, uint32_t index);

#endif
