/* A view owns its window, which is NULL if it is DIRECT. One thread at a time loads it. */
#include "buffer/view.h"
#include "base/trace.h"
#include "runtime/streams.h"
#include "staging/staging.h"
#include "base/text.h"
#include "memory/policy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NO_COPY UINT32_MAX

typedef struct view_state {
    cs_view fixed;
    cs_list node;
    uint32_t references;
    cs_policy policy;
    cs_protection protection;
    bool is_creators;
    bool uses_snapshot;
    bool is_loading;
    cs_region *window;
    uint32_t mapped_copy;
    cs_mirror_request mirror_request;
} view_state;

#define VIEW_AT(list_node) CS_CONTAINER(list_node, view_state, node)

static view_state *state_of(const cs_view *view) {
    return CS_CONTAINER(view, view_state, fixed);
}

static bool is_staged(const cs_view *view) {
    return view->choice.transport == CUSHARE_TRANSPORT_STAGED;
}

/* == Reaching the copies == */

static uint32_t part_number(const view_state *self, uint32_t copy, bool is_mirror) {
    return self->uses_snapshot ? CS_PART_SNAPSHOT : CS_PART_OF_COPY(copy, is_mirror);
}

/* On a GPU, several copies are imported once for all views, and only their windows are protected.
 */
static cs_protection protection_of_copies(const view_state *self) {
    const cs_versions *versions = self->fixed.versions;
    return versions->range->info.max_copies > 1 && cs_context_on_device(versions->sharing->context)
               ? CS_WRITABLE
               : self->protection;
}

static cushare_status import_part(view_state *self, uint32_t copy, bool is_mirror,
                                  cs_protection protection, uint64_t deadline,
                                  const cs_import **import) {
    cs_range *range = self->fixed.versions->range;
    uint32_t number = part_number(self, copy, is_mirror);
    /* The pages say which part is needed, and may have changed since cs_view_reach(). */
    if (!cs_range_part(range, number)) {
        return cs_fail(CUSHARE_INCOMPLETE,
                       "the version was lost while this process was getting it; try again");
    }
    if (is_mirror || is_staged(&self->fixed)) {
        CS_TRY(cs_import_for_staging(cs_range_part(range, number), protection, import));
        if ((*import)->choice.is_unpinned && is_staged(&self->fixed)) {
            self->fixed.choice.is_unpinned = true;
            cs_reasons_add(
                &self->fixed.choice.reasons, CUSHARE_TRANSPORT_STAGED, "%s",
                (*import)->choice.reasons.text[cs_transport_rank(CUSHARE_TRANSPORT_STAGED)]);
        }
        return CUSHARE_OK;
    }
    cs_import_options options =
        cs_range_import_options(range, number, &self->policy, protection, deadline);
    cs_reasons reasons;
    CS_TRY(cs_import_zero_copy(cs_range_part(range, number), &options, &reasons, import));
    return *import ? CUSHARE_OK : cs_reasons_fail(&reasons);
}

static cushare_status map_window(view_state *self, uint32_t copy, uint64_t deadline) {
    cs_view *view = &self->fixed;
    const cs_import *import = NULL;
    if (self->mapped_copy == copy) {
        return CUSHARE_OK;
    }
    CS_TRY(
        import_part(self, copy, view->uses_mirrors, protection_of_copies(self), deadline, &import));
    cs_handle handle =
        cs_range_part(view->versions->range, part_number(self, copy, view->uses_mirrors))
            ->memory.handle;
    self->mapped_copy = NO_COPY;
    cs_sharing_unlock(view->versions->sharing);
    cushare_status status =
        cs_region_map_over(&self->window, import->region, handle,
                           self->protection == CS_WRITABLE ? 0 : CS_MEMORY_READ_ONLY);
    cs_sharing_lock(view->versions->sharing);
    self->mapped_copy = status == CUSHARE_OK ? copy : NO_COPY;
    return status;
}

/* A staged writer puts its version in the mirror alone, so others then take it from there. */
static bool reads_mirror_of(const view_state *self, uint64_t placed) {
    return !self->uses_snapshot && (self->fixed.uses_mirrors ||
                                    !cs_version_is_in(&self->fixed.versions->pages, placed, false));
}

static cs_progress look_at_arrival(const view_state *self, uint64_t placed, uint64_t *arrived) {
    const cs_versions *versions = self->fixed.versions;
    return cs_version_arrival(&versions->pages, placed, reads_mirror_of(self, placed),
                              versions->range->info.bytes, arrived);
}

cs_progress cs_view_reach(cs_view *view, uint64_t placed, cushare_status *status) {
    view_state *self = state_of(view);
    cs_versions *versions = view->versions;
    uint32_t copy = CS_COPY_OF(placed);
    uint64_t arrived = 0;
    /* The writer fills a mirror before it goes, so this is taken first. */
    bool had_writer = cs_versions_has_writer(versions);
    cs_progress progress = look_at_arrival(self, placed, &arrived);
    *status = CUSHARE_OK;
    if (progress == CS_IDLE && view->uses_mirrors) {
        *status = cs_mirror_ask(versions, placed, &self->mirror_request);
        *status = had_writer && !cs_versions_has_writer(versions) ? CUSHARE_OK : *status;
    } else if (!cs_range_part(versions->range, part_number(self, copy, view->uses_mirrors)) ||
               !cs_range_part(versions->range,
                              part_number(self, copy, reads_mirror_of(self, placed)))) {
        /* The home has sent it, and it is on its way. */
        *status =
            versions->pages.is_home_gone
                ? cs_fail(CUSHARE_PEER_LOST, "the memory of the newest version had not "
                                             "reached this process when the buffer's home went")
                : CUSHARE_OK;
        return CS_IDLE;
    }
    return progress;
}

cs_progress cs_view_is_unused(cs_view *view) {
    const cs_pages *pages = &view->versions->pages;
    const cs_member_page *own = pages->own;
    for (uint32_t fence = 0; fence < CS_RELEASE_FENCES; fence++) {
        if (cs_load32(&own->landed[fence]) - view->fence_values[fence] <= INT32_MAX) {
            view->fences_used &= ~(1U << fence);
        }
    }
    bool is_written = view->versions->written_view == view &&
                      cs_load32(&pages->writer->author) == pages->member &&
                      cs_write_is_settled(pages) != CS_READY;
    return view->queued ? CS_IDLE : view->fences_used || is_written ? CS_BUSY : CS_READY;
}

/* == Loading == */

typedef struct loading {
    view_state *view;
    const cs_waiter *outer; /* its check says whether the caller may go on */
    uint64_t placed;
    bool takes_chunks;
    uint64_t loaded;
    uint64_t arrived;
    bool is_whole;
} loading;

static cs_progress check_arrival(cs_waiter *waiter) {
    loading *load = waiter->subject;
    cs_waiter outer = *load->outer;
    outer.will_sleep = waiter->will_sleep;
    if (outer.check(&outer) == CS_READY) {
        return cs_waiter_end(waiter, outer.outcome);
    }
    cs_progress progress = look_at_arrival(load->view, load->placed, &load->arrived);
    load->is_whole = progress == CS_READY;
    if (progress == CS_IDLE) {
        cushare_status writer = cs_versions_writer_status(load->view->fixed.versions);
        return cs_waiter_end(waiter, writer == CUSHARE_PEER_FAULT
                                         ? writer
                                         : cs_fail(CUSHARE_INCOMPLETE,
                                                   "the writer went before its GPU work on the "
                                                   "newest version was done; write it again"));
    }
    return load->takes_chunks && load->arrived > load->loaded ? CS_READY : progress;
}

static void ping_author(cs_waiter *waiter) {
    cs_versions *versions = ((const loading *)waiter->subject)->view->fixed.versions;
    cs_versions_ping(versions, CS_PAGE_OF_MEMBER(cs_load32(&versions->pages.writer->author)));
}

static cushare_status await_arrival(loading *load, uint64_t deadline) {
    const cs_sharing *sharing = load->view->fixed.versions->sharing;
    cs_waiter waiter = {sharing->context, sharing->monitor, check_arrival, ping_author, load};
    if (load->loaded > 0) {
        waiter.spin_until = cs_next_chunk_deadline(load->loaded);
    }
    return cs_wait(&waiter, deadline);
}

/* On the context's own stream. It is complete on return only if `finishes`. */
static cushare_status copy_bytes(const cs_sharing *sharing, char *to, const char *from,
                                 uint64_t bytes, bool finishes) {
    void *stream = sharing->context->device.stream;
    cushare_status status = CUSHARE_OK;
    cs_sharing_unlock(sharing);
    if (!cs_context_on_device(sharing->context)) {
        memcpy(to, from, bytes);
    } else {
        status = cs_copy(sharing->context, to, from, bytes, stream);
        if (finishes || status != CUSHARE_OK) {
            cushare_status finished = cs_stream_finish(stream);
            status = status == CUSHARE_OK ? finished : status;
        } else if (cs_driver_batches()) {
            cs_cu.cuStreamQuery(stream);
        }
    }
    cs_sharing_lock(sharing);
    return status;
}

/* Uploads each chunk as it arrives, so that both directions of the bus work at once. */
static cushare_status copy_version(loading *load, uint64_t deadline) {
    view_state *self = load->view;
    const cs_sharing *sharing = self->fixed.versions->sharing;
    uint32_t copy = CS_COPY_OF(load->placed);
    const cs_import *from = NULL;
    const cs_import *into = NULL;
    CS_TRY(import_part(self, copy, reads_mirror_of(self, load->placed), protection_of_copies(self),
                       deadline, &from));
    if (self->fixed.mode != CS_VIEW_COPIED) {
        CS_TRY(import_part(self, copy, false, CS_WRITABLE, deadline, &into));
    }
    char *to = into ? into->data : self->fixed.data;
    load->takes_chunks = deadline != 0;
    while (!load->is_whole) {
        cushare_status status = await_arrival(load, deadline);
        if (status != CUSHARE_OK) {
            CS_KEEPING_ERROR(copy_bytes(sharing, to, from->data, 0, load->loaded > 0));
            return status;
        }
        CS_TRY(copy_bytes(sharing, to + load->loaded, from->data + load->loaded,
                          load->arrived - cs_min(load->loaded, load->arrived), load->is_whole));
        load->loaded = load->arrived;
    }
    return CUSHARE_OK;
}

static cs_progress check_not_loading(cs_waiter *waiter) {
    return ((const view_state *)waiter->subject)->is_loading ? CS_IDLE : CS_READY;
}

cushare_status cs_view_fetch(cs_view *view, uint64_t placed, cs_waiter *waiter, uint64_t deadline) {
    view_state *self = state_of(view);
    loading load = {self, waiter, placed};
    if (self->is_loading) {
        CS_TRY(cs_sharing_wait(view->versions->sharing, check_not_loading, self, deadline));
    }
    bool is_in_place =
        view->mode != CS_VIEW_COPIED && (view->uses_mirrors || !reads_mirror_of(self, placed));
    if (is_in_place || view->shown == placed) {
        return await_arrival(&load, deadline);
    }
    self->is_loading = true;
    view->shown = CS_NO_VERSION;
    CS_TRACE_BEGIN("copy", view->versions->name, CS_VERSION_OF(placed));
    cushare_status status = copy_version(&load, deadline);
    CS_TRACE_END();
    view->shown = status == CUSHARE_OK && view->mode != CS_VIEW_REMAPPED ? placed : CS_NO_VERSION;
    self->is_loading = false;
    cs_monitor_wake(view->versions->sharing->monitor);
    return status;
}

cushare_status cs_view_show(cs_view *view, uint64_t placed, cs_waiter *waiter, uint64_t deadline) {
    CS_TRY(cs_view_fetch(view, placed, waiter, deadline));
    if (view->mode == CS_VIEW_REMAPPED) {
        view->shown = CS_NO_VERSION;
        CS_TRY(map_window(state_of(view), CS_COPY_OF(placed), deadline));
    }
    view->shown = placed;
    return CUSHARE_OK;
}

cushare_status cs_view_begin_write(cs_view *view, uint32_t copy, uint64_t fetched,
                                   uint64_t deadline, const cs_import **target) {
    view_state *self = state_of(view);
    const cs_import *from = NULL;
    *target = NULL;
    view->versions->written_view = view;
    if (view->uses_mirrors) {
        CS_TRY(cs_mirror_make(view->versions, copy, &from));
    }
    if (view->mode == CS_VIEW_COPIED) {
        return import_part(self, copy, view->uses_mirrors, CS_WRITABLE, deadline, target);
    }
    if (view->mode == CS_VIEW_DIRECT) {
        return CUSHARE_OK;
    }
    view->shown = CS_NO_VERSION;
    CS_TRY(map_window(self, copy, deadline));
    if (fetched == CS_NO_VERSION || CS_COPY_OF(fetched) == copy) {
        return CUSHARE_OK;
    }
    CS_TRY(
        import_part(self, CS_COPY_OF(fetched), view->uses_mirrors, CS_WRITABLE, deadline, &from));
    return copy_bytes(view->versions->sharing, view->data, from->data,
                      view->versions->range->info.bytes, true);
}

/* == Opening == */

static cushare_status choose_staged(view_state *self, const cs_import_options *options,
                                    cs_reasons *reasons, uint64_t deadline) {
    cs_view *view = &self->fixed;
    cs_versions *versions = view->versions;
    cs_range *range = versions->range;
    bool has_snapshot = cs_range_part(range, CS_PART_SNAPSHOT) && !cs_versions_has_writer(versions);
    /* An owner that left a host copy behind has consented to its use. */
    bool has_left_copy = has_snapshot || (!cs_versions_has_writer(versions) &&
                                          cs_range_part(range, CS_PART_OF_COPY(0, true)));
    if (!cs_import_may_stage(range->segment, options, reasons) ||
        !(has_left_copy ||
          cs_policy_allows_staged(&range->segment->info.policy, "owner", reasons))) {
        CS_TRY(cs_device_check_health(&versions->sharing->context->device));
        return cs_reasons_fail(reasons);
    }
    view->choice = (cs_choice){.transport = CUSHARE_TRANSPORT_STAGED, .reasons = *reasons};
    view->uses_mirrors = cs_mirror_applies(range);
    self->uses_snapshot = has_snapshot;
    if (view->uses_mirrors && versions->is_writer && versions->pages.member != CS_CREATOR) {
        cs_reasons_add(reasons, CS_ALL_TRANSPORTS,
                       "a new writer must map the copies, unless the buffer was made as staged");
        return cs_reasons_fail(reasons);
    }
    return view->uses_mirrors && !has_snapshot
               ? cs_mirror_await(versions, CS_MIRROR_WHILE_HERE, deadline)
               : CUSHARE_OK;
}

static cushare_status choose_transport(view_state *self, uint64_t deadline) {
    cs_view *view = &self->fixed;
    cs_range *range = view->versions->range;
    cs_import_options options =
        cs_range_import_options(range, 0, &self->policy, protection_of_copies(self), deadline);
    const cs_import *import = NULL;
    cs_reasons reasons;
    CS_TRY(cs_import_zero_copy(range->segment, &options, &reasons, &import));
    if (!import) {
        return choose_staged(self, &options, &reasons, deadline);
    }
    view->choice = import->choice;
    view->data = import->data + range->info.offset;
    self->is_creators = import->is_own;
    return CUSHARE_OK;
}

static cushare_status make_window(view_state *self, const cs_import *source) {
    const cs_sharing *sharing = self->fixed.versions->sharing;
    bool is_on_device = cs_context_on_device(sharing->context);
    cs_sharing_unlock(sharing);
    cushare_status status =
        cs_region_create(sharing->context, is_on_device ? &cs_private_memory : &cs_host_memory,
                         self->fixed.versions->range->info.bytes, 0, &self->window);
    if (status == CUSHARE_OK && is_on_device && cs_region_kind(source->region)->is_on_host) {
        status = cs_region_pass_canary(self->window, source->region);
    }
    cs_sharing_lock(sharing);
    return status;
}

static cushare_status choose_address(view_state *self, uint64_t deadline) {
    cs_view *view = &self->fixed;
    const cs_range *range = view->versions->range;
    bool is_on_device = cs_context_on_device(view->versions->sharing->context);
    const cs_memory_kind *kind =
        is_staged(view) ? &cs_host_memory : cs_segment_kind(range->segment);
    bool is_direct = range->info.max_copies == 1 && !(is_staged(view) && is_on_device);
    bool can_remap = kind->is_on_host != is_on_device && kind->can_map_over && kind->can_map_over();
    view->mode = is_direct ? CS_VIEW_DIRECT : can_remap ? CS_VIEW_REMAPPED : CS_VIEW_COPIED;
    if (is_direct && !is_staged(view)) {
        return CUSHARE_OK;
    }
    uint32_t copy = 0;
    while (!cs_range_part(range, part_number(self, copy, view->uses_mirrors))) {
        copy++;
    }
    const cs_import *import = NULL;
    CS_TRY(
        import_part(self, copy, view->uses_mirrors, protection_of_copies(self), deadline, &import));
    CS_TRY(is_direct   ? CUSHARE_OK
           : can_remap ? map_window(self, copy, deadline)
                       : make_window(self, import));
    view->data = is_direct ? import->data : cs_region_data(self->window);
    return CUSHARE_OK;
}

static cs_view *find_shared(cs_versions *versions, const cs_policy *policy,
                            cs_protection protection) {
    CS_LIST_EACH(node, &versions->views) {
        view_state *self = VIEW_AT(node);
        bool is_protected = self->is_creators ? protection != CS_READ_ONLY_REQUIRED
                                              : protection == self->protection;
        if (versions->range->info.max_copies == 1 && is_protected &&
            (self->fixed.choice.transport & policy->transports)) {
            return cs_view_ref(&self->fixed);
        }
    }
    return NULL;
}

static void report_private_bytes(const cs_versions *versions) {
    uint64_t bytes = 0;
    CS_LIST_EACH(node, &versions->views) {
        bytes += VIEW_AT(node)->fixed.mode == CS_VIEW_COPIED ? versions->range->info.bytes : 0;
    }
    cs_store64(&versions->pages.own->report.private_bytes, bytes);
}

static void report_choice(const cs_view *view) {
    cs_member_page *own = view->versions->pages.own;
    own->reasons = view->choice.reasons;
    cs_store32(&own->is_unpinned, view->choice.is_unpinned);
    cs_store32(&own->transport, view->choice.transport);
    cushare_connection connection = {0};
    cs_view_describe(view, &connection);
    cs_log(view->versions->sharing->context,
           is_staged(view) ? CUSHARE_LOG_WARNING : CUSHARE_LOG_INFO, view->versions->name,
           "with buffer %016" PRIx64 ": %s", view->versions->range->info.id, connection.summary);
}

static void destroy(view_state *self) {
    if (self->fixed.versions->written_view == &self->fixed) {
        self->fixed.versions->written_view = NULL;
    }
    cs_list_remove(&self->node);
    report_private_bytes(self->fixed.versions);
    cs_region_unref(&self->window);
    free(self);
}

cushare_status cs_view_open(cs_versions *versions, const cs_policy *policy,
                            cs_protection protection, uint64_t deadline, cs_view **view) {
    *view = find_shared(versions, policy, protection);
    if (*view) {
        return CUSHARE_OK;
    }
    view_state *self = malloc(sizeof *self);
    if (!self) {
        return cs_fail_memory();
    }
    *self = (view_state){.fixed = {.versions = versions, .shown = CS_NO_VERSION},
                         .references = 1,
                         .policy = *policy,
                         .protection = protection,
                         .is_creators = !versions->range->is_shared,
                         .mapped_copy = NO_COPY};
    cs_list_init(&self->node);
    cushare_status status = choose_transport(self, deadline);
    if (status == CUSHARE_OK) {
        status = choose_address(self, deadline);
    }
    /* Another thread may have opened one meanwhile, and there is to be one address. */
    *view = status == CUSHARE_OK ? find_shared(versions, policy, protection) : NULL;
    if (status != CUSHARE_OK || *view) {
        destroy(self);
        return status;
    }
    cs_list_append(&versions->views, &self->node);
    report_private_bytes(versions);
    report_choice(&self->fixed);
    *view = &self->fixed;
    return CUSHARE_OK;
}

cs_view *cs_view_ref(cs_view *view) {
    state_of(view)->references++;
    return view;
}

void cs_view_unref(cs_view *view) {
    state_of(view)->references--;
}

void cs_views_collect(cs_versions *versions) {
    CS_LIST_EACH(node, &versions->views) {
        if (VIEW_AT(node)->references == 0) {
            destroy(VIEW_AT(node));
        }
    }
}

void cs_views_import_copies(cs_versions *versions) {
    cs_range *range = versions->range;
    if (cs_list_is_empty(&versions->views) || range->info.max_copies == 1 ||
        VIEW_AT(versions->views.next)->fixed.choice.transport != CUSHARE_TRANSPORT_IPC) {
        return;
    }
    cs_view *view = cs_view_ref(&VIEW_AT(versions->views.next)->fixed);
    const cs_import *import = NULL;
    for (uint32_t copy = 1;
         copy < CUSHARE_MAX_COPIES && cs_range_part(range, CS_PART_OF_COPY(copy, false)); copy++) {
        /* The acquire that needs the copy tries again, and reports a failure. */
        (void)import_part(state_of(view), copy, false, CS_WRITABLE, 0, &import);
    }
    cs_view_unref(view);
}

void cs_view_describe(const cs_view *view, cushare_connection *connection) {
    cs_choice_describe(&view->choice, connection);
    if (view->mode != CS_VIEW_COPIED || is_staged(view)) {
        return;
    }
    cs_format(connection->summary, sizeof connection->summary,
              "%s, with each version copied to or from this handle's own memory",
              cushare_transport_name(view->choice.transport));
    for (uint32_t i = 0; i < connection->passed_over_count; i++) {
        const cushare_reason *reason = &connection->passed_over[i];
        cs_append(connection->summary, sizeof connection->summary, "; not %s: %s",
                  cushare_transport_name(reason->transport), reason->text);
    }
}
