/* One handle's membership of a buffer with several copies: its page, its memory, its claim and its
 * link to the store. Unless a comment says otherwise, call these with the monitor's lock held. */
#ifndef CS_HOLDER_H
#define CS_HOLDER_H

#include "copies/copy_set.h"
#include "ring/consumer.h"
#include "wire/description.h"

/* The part that never changes once it is open. */
typedef struct cs_holder {
    cushare_context *context;
    cs_monitor *monitor;
    cs_store_info info;
    cs_description description;
    cs_store_page *page;
    cs_copy_set *copies;
    cs_worker *worker; /* waits for the GPU, and downloads; started on demand */
    cs_protection protection;
    bool is_writer;
} cs_holder;

typedef struct cs_holder_plan {
    uint64_t bytes;
    uint32_t max_copies;
    bool is_durable;
    const char *keeper;
    cs_policy policy;
    const cushare_description *description;
} cs_holder_plan;

/* These six take the lock themselves. The first two need the CUDA context to be current. */
cushare_status cs_holder_create(cushare_context *context, const cs_holder_plan *plan,
                                cs_holder **holder);
cushare_status cs_holder_open(cushare_context *context, const char *name,
                              const cs_attach_options *options, bool takes_over, uint64_t deadline,
                              cs_holder **holder);
/* From now on, cs_holder_check() fails. */
void cs_holder_stop_calls(cs_holder *holder);
/* It leaves once its work has ended, for which a writer waits a while. The window stays. */
void cs_holder_close(cs_holder *holder);
cs_holder *cs_holder_ref(cs_holder *holder);
void cs_holder_unref(cs_holder *holder);

/* Gives the buffer to a store. No write may be under way. It lets go of the lock meanwhile. */
cushare_status cs_holder_share(cs_holder *holder, const char *name, uint64_t deadline);
bool cs_holder_is_shared(const cs_holder *holder);

/* Work keeps its copies and its claim, even once it is closed. */
void cs_holder_begin_work(cs_holder *holder);
void cs_holder_end_work(cs_holder *holder);

/* Whether it may go on at all. */
cushare_status cs_holder_check(const cs_holder *holder);
void cs_holder_fail(cs_holder *holder, cushare_status status);
/* OK while more versions can come. Take it before looking at the page. */
cushare_status cs_holder_writer_status(const cs_holder *holder);
/* READY if this process can show that version. Else IDLE, with *status set if it never will. */
cs_progress cs_holder_reach(const cs_holder *holder, uint64_t newest, cushare_status *status);

/* Protects one copy, with a full fence, or with NULL none. Fails if the holder has been put out. */
cushare_status cs_holder_claim(cs_holder *holder, const uint32_t *copy);
/* Fails if the holder has been evicted. */
cushare_status cs_holder_check_seat(cs_holder *holder);

/* For a writer. The copies that it has made, and of those the ones that every holder knows of. */
uint32_t cs_holder_count_copies(const cs_holder *holder);
uint32_t cs_holder_count_known(const cs_holder *holder);
/* Makes one more. It lets go of the lock meanwhile. */
cushare_status cs_holder_grow(cs_holder *holder);
/* Makes a whole copy the newest version. It lets go of the lock meanwhile, and where there can be
 * mirrors it must be on the worker. */
void cs_holder_publish(cs_holder *holder, uint64_t newest);

void cs_holder_describe(const cs_holder *holder, cushare_connection *connection);

#endif
