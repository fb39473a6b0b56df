/* The pages lie in a pool of a host context, whose address tells others that this process lives.
 * An area is one segment of such a pool, this process's or another's, pinned once for all its
 * pages.
 *
 * `lock` covers the list of areas, their counts and flags, and the kept handles. Nothing that can
 * block is called under it. Only the watchdog removes an area. `adding` comes before `lock`. */
#include "ipc/event_pages.h"
#include "base/transports.h"
#include "directory/directory.h"
#include "ipc/handles.h"
#include "runtime/streams.h"

#include <stdlib.h>
#include <string.h>

#define WATCH_EVERY (10 * CS_MILLISECOND)
/* Unpinning waits for the whole device, so an unused area stays for as long as its owner does. */
#define CHECK_OWNER_EVERY CS_SECOND
/* CUDA leaves it undefined, but programs destroy an event as soon as they have sent its handle. So
 * the handles of this many destroyed events still open. */
enum { KEPT_HANDLES = 4000 };
/* A dead process's GPU work ends a moment later, and could write an older number meanwhile. */
enum { LOOKS_AFTER_A_LOSS = 100 };

_Static_assert(sizeof(cs_event_page) == 512, "a page is one block of a pool");

typedef struct cs_event_area {
    cs_list node;
    cs_event_pages *pages;
    cushare_mapping *mapping;
    cs_event_page *first;
    size_t count;
    cs_fences *fences;
    uint32_t users;
    uint64_t owner; /* a directory id */
    cs_job close_job;
    uint8_t looks_left[]; /* for each page: it is watched until it has been at rest this often */
} cs_event_area;

typedef struct kept_handle {
    cushare_buffer *buffer;
    char handle[CS_TICKET_HANDLE_BYTES];
} kept_handle;

struct cs_event_pages {
    cushare_context *on_device;
    cushare_context *on_host;
    cs_sharing *sharing; /* of `on_host` */
    cushare_pool *pool;
    void (*warn)(const char *text);
    cs_job watch_job;    /* on a thread of `on_host` */
    cs_job health_job;   /* on a thread of `on_device` */
    uint32_t has_failed; /* the CUDA context has; atomic */
    uv_mutex_t adding;
    uv_mutex_t lock;
    cs_list areas;
    size_t next_kept;
    kept_handle kept[KEPT_HANDLES];
};

/* == The watchdog == */

static void check_health(cs_job *job) {
    cs_event_pages *pages = CS_CONTAINER(job, cs_event_pages, health_job);
    if (cs_device_check_health(&pages->on_device->device) != CUSHARE_OK) {
        cs_store32(&pages->has_failed, 1);
    }
}

static cushare_status exchange_nothing(cs_remote *remote, void *argument) {
    (void)remote;
    (void)argument;
    return CUSHARE_OK;
}

/* A stopped process still listens, and so counts as alive. */
static bool is_dead(cs_event_pages *pages, uint64_t id) {
    bool is_gone = false;
    if (id == pages->sharing->id) {
        cs_worker_post(pages->on_device->setup, &pages->health_job);
        return cs_load32(&pages->has_failed);
    }
    cs_sharing_lock(pages->sharing);
    cs_remote_exchange(pages->sharing, id, 0, exchange_nothing, NULL, &is_gone);
    cs_sharing_unlock(pages->sharing);
    return is_gone;
}

/* Returns whether a record was lost. */
static bool rescue(cs_event_pages *pages, cs_event_slot *slot) {
    static const char warning[] = "the recorder of an interprocess event died or failed before its "
                                  "work was done; streams that wait for it go on without that work";
    uint64_t claimer = cs_load64(&slot->claimer);
    if (claimer && is_dead(pages, claimer)) {
        cs_replace64(&slot->claimer, claimer, 0);
    }
    uint32_t number = cs_load32(&slot->submitted);
    uint32_t finished = cs_load32(&slot->finished);
    if (finished == number || !is_dead(pages, cs_load64(&slot->recorder)) ||
        cs_load32(&slot->finished) != finished) {
        return false;
    }
    /* The warning comes first, since a program may end as soon as its stream goes on. */
    cs_log(pages->on_device, CUSHARE_LOG_WARNING, NULL, "%s", warning);
    if (pages->warn) {
        pages->warn(warning);
    }
    cs_store32(&slot->lost, number);
    cs_replace32(&slot->finished, finished, number);
    return true;
}

static bool is_at_rest(const cs_event_page *page) {
    for (const cs_event_slot *slot = page->slots; slot < page->slots + CS_EVENT_SLOTS; slot++) {
        if (cs_load64(&slot->claimer) ||
            cs_load32(&slot->finished) != cs_load32(&slot->submitted)) {
            return false;
        }
    }
    return true;
}

/* With the lock held, which it lets go of meanwhile. Returns whether a page is still watched. */
static bool watch_area(cs_event_area *area) {
    bool is_any_watched = false;
    for (size_t index = 0; index < area->count; index++) {
        uint8_t *looks_left = &area->looks_left[index];
        if (*looks_left && is_at_rest(&area->first[index])) {
            --*looks_left;
        } else if (*looks_left) {
            bool has_lost = false;
            uv_mutex_unlock(&area->pages->lock);
            for (size_t i = 0; i < CS_EVENT_SLOTS; i++) {
                has_lost = rescue(area->pages, &area->first[index].slots[i]) || has_lost;
            }
            uv_mutex_lock(&area->pages->lock);
            *looks_left = has_lost ? LOOKS_AFTER_A_LOSS : *looks_left;
        }
        is_any_watched = is_any_watched || *looks_left;
    }
    return is_any_watched;
}

static void watch_within(cs_event_pages *pages, uint64_t delay) {
    cs_worker_post_at(pages->on_host->setup, &pages->watch_job, cushare_now_ns() + delay);
}

/* With the lock held, which it lets go of meanwhile. */
static void tend_unused(cs_event_area *area) {
    cs_event_pages *pages = area->pages;
    uv_mutex_unlock(&pages->lock);
    bool is_orphaned = is_dead(pages, area->owner);
    uv_mutex_lock(&pages->lock);
    if (is_orphaned && area->users == 0 && !memchr(area->looks_left, 1, area->count)) {
        cs_list_remove(&area->node);
        cs_worker_post(pages->on_device->reaper, &area->close_job);
    } else {
        watch_within(pages, CHECK_OWNER_EVERY);
    }
}

static void watch(cs_job *job) {
    cs_event_pages *pages = CS_CONTAINER(job, cs_event_pages, watch_job);
    uv_mutex_lock(&pages->lock);
    CS_LIST_EACH(node, &pages->areas) {
        cs_event_area *area = CS_CONTAINER(node, cs_event_area, node);
        if (watch_area(area)) {
            watch_within(pages, WATCH_EVERY);
        } else if (area->users == 0 && area->owner != pages->sharing->id) {
            tend_unused(area);
        }
    }
    uv_mutex_unlock(&pages->lock);
}

void cs_event_page_watch(const cs_held_page *held) {
    cs_event_area *area = held->area;
    uv_mutex_lock(&area->pages->lock);
    uint8_t *looks_left = &area->looks_left[held->page - area->first];
    bool was_watched = *looks_left > 0;
    *looks_left = was_watched ? *looks_left : 1;
    uv_mutex_unlock(&area->pages->lock);
    if (!was_watched) {
        watch_within(area->pages, WATCH_EVERY);
    }
}

/* == Areas == */

/* On the reaper. */
static void close_area(cs_job *job) {
    cs_event_area *area = CS_CONTAINER(job, cs_event_area, close_job);
    cs_await_all_streams(&area->pages->on_device->device);
    while (!cs_fences_are_quiet(area->fences)) {
        uv_sleep(1);
    }
    cs_fences_close(area->fences);
    cushare_mapping_close(area->mapping);
    free(area);
}

static cs_event_area *use_area(cs_event_pages *pages, const cs_event_page *first) {
    cs_event_area *found = NULL;
    uv_mutex_lock(&pages->lock);
    CS_LIST_EACH(node, &pages->areas) {
        cs_event_area *area = CS_CONTAINER(node, cs_event_area, node);
        found = area->first == first ? area : found;
    }
    if (found) {
        found->users++;
    }
    uv_mutex_unlock(&pages->lock);
    return found;
}

static cushare_status add_area(cs_event_pages *pages, cs_held_page *held, cs_event_page *first) {
    uint64_t bytes = held->buffer->range->segment->info.bytes;
    size_t count = bytes / sizeof *first;
    cs_event_area *area = calloc(1, sizeof *area + count);
    if (!area) {
        return cs_fail_memory();
    }
    area->pages = pages;
    area->first = first;
    area->count = count;
    area->users = 1;
    area->owner = held->buffer->range->segment->info.owner;
    cs_job_init(&area->close_job, close_area);
    cushare_status status = cushare_buffer_keep_mapped(held->buffer, &area->mapping);
    if (status == CUSHARE_OK) {
        status = cs_fences_open(pages->on_device, first, bytes, &area->fences);
    }
    if (status != CUSHARE_OK) {
        cs_worker_post(pages->on_device->reaper, &area->close_job);
        return status;
    }
    uv_mutex_lock(&pages->lock);
    cs_list_append(&pages->areas, &area->node);
    uv_mutex_unlock(&pages->lock);
    held->area = area;
    return CUSHARE_OK;
}

static cushare_status join_area(cs_event_pages *pages, cs_held_page *held) {
    const cushare_buffer *buffer = held->buffer;
    uint64_t offset = buffer->range->info.offset + buffer->offset;
    if (buffer->bytes != sizeof *held->page || offset % sizeof *held->page != 0) {
        return cs_fail(CUSHARE_PROTOCOL, "the handle is not an event's; pass it on unchanged");
    }
    held->page = (cs_event_page *)(void *)buffer->data;
    cs_event_page *first = held->page - offset / sizeof *held->page;
    uv_mutex_lock(&pages->adding);
    held->area = use_area(pages, first);
    cushare_status status = held->area ? CUSHARE_OK : add_area(pages, held, first);
    uv_mutex_unlock(&pages->adding);
    return status;
}

/* == Pages == */

static cushare_status make_page(cs_event_pages *pages, cs_held_page *held) {
    cushare_buffer_options options = {.struct_size = sizeof options,
                                      .flags = CUSHARE_BUFFER_UNINITIALIZED};
    CS_TRY(cushare_pool_allocate(pages->pool, sizeof *held->page, &options, 0, &held->buffer));
    cs_event_page *page = cushare_buffer_data(held->buffer);
    cs_store64(&page->latest, 0);
    CS_TRY(cs_ipc_handle_issue(held->buffer, CS_TICKET_FOR_EVENT, held->handle));
    held->is_issuer = true;
    return CUSHARE_OK;
}

static void close_buffer(cs_event_pages *pages, cushare_buffer *buffer, const char *issued_handle) {
    if (buffer && issued_handle) {
        cs_ipc_handle_revoke(pages->on_host, issued_handle);
    }
    cushare_buffer_close(buffer);
}

cushare_status cs_event_page_hold(cs_event_pages *pages, const char *handle, cs_held_page *held) {
    *held = (cs_held_page){.own_id = pages->sharing->id};
    if (handle) {
        memcpy(held->handle, handle, sizeof held->handle);
    }
    cushare_status status =
        handle ? cs_ipc_handle_open(pages->on_host, handle, CS_TICKET_FOR_EVENT, &held->buffer)
               : make_page(pages, held);
    if (status == CUSHARE_OK) {
        status = join_area(pages, held);
    }
    if (status != CUSHARE_OK) {
        close_buffer(pages, held->buffer, held->is_issuer ? held->handle : NULL);
        return status;
    }
    held->fences = held->area->fences;
    return CUSHARE_OK;
}

void cs_event_page_close(cs_held_page *held, bool keeps_handle) {
    cs_event_pages *pages = held->area->pages;
    kept_handle closed = {held->buffer};
    memcpy(closed.handle, held->handle, sizeof closed.handle);
    uv_mutex_lock(&pages->lock);
    if (keeps_handle && held->is_issuer) {
        kept_handle oldest = pages->kept[pages->next_kept];
        pages->kept[pages->next_kept] = closed;
        pages->next_kept = (pages->next_kept + 1) % KEPT_HANDLES;
        closed = oldest;
    }
    bool is_unused = --held->area->users == 0;
    uv_mutex_unlock(&pages->lock);
    if (is_unused && !held->is_issuer) {
        watch_within(pages, CHECK_OWNER_EVERY);
    }
    close_buffer(pages, closed.buffer, held->is_issuer ? closed.handle : NULL);
}

/* == All of them == */

static void cancel_watch(void *argument) {
    cs_event_pages *pages = argument;
    cs_worker_cancel(pages->on_host->setup, &pages->watch_job);
}

static void do_nothing(void *argument) {
    (void)argument;
}

void cs_event_pages_destroy(cs_event_pages *pages) {
    if (!pages) {
        return;
    }
    if (pages->on_host) {
        cs_worker_call(pages->on_host->setup, cancel_watch, pages);
    }
    CS_LIST_EACH(node, &pages->areas) {
        cs_event_area *area = CS_CONTAINER(node, cs_event_area, node);
        cs_worker_post(pages->on_device->reaper, &area->close_job);
    }
    /* Jobs run in order, so these two calls outlast those that still point here. */
    cs_worker_call(pages->on_device->setup, do_nothing, NULL);
    cs_worker_call(pages->on_device->reaper, do_nothing, NULL);
    for (size_t i = 0; i < KEPT_HANDLES; i++) {
        close_buffer(pages, pages->kept[i].buffer, pages->kept[i].handle);
    }
    cushare_pool_close(pages->pool);
    cushare_context_close(pages->on_host);
    uv_mutex_destroy(&pages->adding);
    uv_mutex_destroy(&pages->lock);
    free(pages);
}

static cushare_status start(cs_event_pages *pages) {
    cushare_context_options options = {.struct_size = sizeof options,
                                       .location = CUSHARE_LOCATION_HOST};
    cs_directory *directory = NULL;
    CS_TRY(cushare_context_create(&options, &pages->on_host));
    /* CUSHARE_TRANSPORT is about the program's data, which these pages do not hold. */
    pages->on_host->settings.transports = CS_ALL_TRANSPORTS;
    CS_TRY(cs_directory_get(pages->on_host, &directory));
    pages->sharing = &directory->sharing;
    CS_TRY(cs_directory_listen(directory));
    return cushare_pool_create(pages->on_host, NULL, &pages->pool);
}

cushare_status cs_event_pages_create(cushare_context *on_device, void (*warn)(const char *text),
                                     cs_event_pages **pages) {
    cs_event_pages *made = calloc(1, sizeof *made);
    if (!made || cs_mutex_init(&made->lock) != CUSHARE_OK) {
        free(made);
        return cs_fail_memory();
    }
    if (cs_mutex_init(&made->adding) != CUSHARE_OK) {
        uv_mutex_destroy(&made->lock);
        free(made);
        return cs_fail_memory();
    }
    made->on_device = on_device;
    made->warn = warn;
    cs_list_init(&made->areas);
    cs_job_init(&made->watch_job, watch);
    cs_job_init(&made->health_job, check_health);
    cushare_status status = start(made);
    if (status != CUSHARE_OK) {
        CS_KEEPING_ERROR(cs_event_pages_destroy(made));
        return status;
    }
    *pages = made;
    return CUSHARE_OK;
}
