/* Holds are answered on the loop. What needs the CUDA context goes to the setup worker. */
#include "pool/range_server.h"
#include "memory/alias.h"
#include "memory/choice.h"
#include "registry/registry.h"

#include <stdlib.h>

typedef struct holding {
    cs_lender *lender;
    cs_link *link;
    cs_message *reply;
} holding;

static cushare_status hold_ticket(cs_shareable *shareable, void *argument) {
    const holding *request = argument;
    cs_range *range = cs_range_of_shareable(shareable);
    if (!range || !cs_lender_of(range)) {
        return cs_fail(CUSHARE_TICKET_INVALID, "the ticket is not for a range of its issuer's");
    }
    cs_monitor *monitor = cs_lender_monitor(request->lender);
    cs_monitor_lock(monitor);
    cushare_status status = cs_lender_add_hold(range, request->link);
    cs_monitor_unlock(monitor);
    cs_range_put(request->reply, range);
    cs_message_put_number(request->reply, "range.offset", range->offset);
    cs_message_put_number(request->reply, "range.bytes", range->bytes);
    return status;
}

static cushare_status hold_range(const holding *request, uint64_t id) {
    cs_monitor *monitor = cs_lender_monitor(request->lender);
    cs_range *range = NULL;
    cs_monitor_lock(monitor);
    cushare_status status = cs_lender_find_range(request->lender, id, &range);
    if (status == CUSHARE_OK) {
        status = cs_lender_add_hold(range, request->link);
    }
    cs_monitor_unlock(monitor);
    if (range) {
        range->kind->unref(range);
    }
    cs_message_put_number(request->reply, "range", id);
    return status;
}

static void for_each_id(cs_lender *lender, cs_link *link, const char *list,
                        void (*act)(cs_lender *lender, uint64_t id, const cs_link *link)) {
    for (char *end = NULL; *list; list = *end ? end + 1 : end) {
        act(lender, strtoull(list, &end, 10), link);
    }
}

/* "range.update": gives back what it lists, and takes a hold if it has a ticket or a range. */
static cushare_status on_update(cushare_context *context, cs_lender *lender, cs_link *link,
                                cs_message *message) {
    cs_monitor_lock(cs_lender_monitor(lender));
    for_each_id(lender, link, cs_message_text(message, "released"), cs_lender_remove_hold);
    for_each_id(lender, link, cs_message_text(message, "unmapped"), cs_lender_note_unmapped);
    cs_monitor_unlock(cs_lender_monitor(lender));

    cs_message reply;
    cs_message_begin(&reply, "range.held");
    holding request = {lender, link, &reply};
    cushare_status status = CUSHARE_OK;
    if (cs_message_has(message, "ticket")) {
        cs_registry *registry = NULL;
        cs_ticket ticket;
        cs_registry_get(context, &registry);
        status = cs_ticket_parse(cs_message_text(message, "ticket"), &ticket);
        if (status == CUSHARE_OK) {
            status = cs_registry_use(registry, &ticket, hold_ticket, &request);
        }
    } else if (cs_message_has(message, "range")) {
        status = hold_range(&request, cs_message_number(message, "range", UINT64_MAX));
    }
    if (status != CUSHARE_OK) {
        cs_message_free(&reply);
        cs_message_begin_error(&reply, status);
    }
    cs_message_put_text(&reply, "request", cs_message_text(message, "request"));
    cs_link_send(link, &reply);
    return CUSHARE_OK;
}

typedef struct slow_request {
    cs_job job;
    cushare_context *context;
    cs_lender *lender;
    cs_link *link;
    cs_message message;
} slow_request;

static void send_segment(const slow_request *request, const cs_lent_segment *segment) {
    static uint32_t last_cell;
    cs_offer offer;
    cs_message reply;
    cs_segment_offer(&segment->memory, &offer);
    cs_message_begin(&reply, "range.segment");
    cs_offer_put(&reply, &offer);
    cs_message_put_number(&reply, "cell", cs_add32(&last_cell, 1) % CUSHARE_MAX_READERS);
    cs_link_send(request->link, &reply);
}

static cushare_status check_echo(slow_request *request, const cs_lent_segment *segment) {
    cs_import_report report;
    cs_import_report_take(&request->message, &report);
    uint32_t cell = (uint32_t)cs_message_number(&request->message, "cell", CUSHARE_MAX_READERS - 1);
    CS_TRY(cs_message_check(&request->message));
    const cs_region *region = segment->memory.data;
    cushare_status status =
        report.has_echo ? cs_region_check_echo(region, cell, report.echo) : CUSHARE_OK;
    if (report.has_echo || report.has_kind_failed) {
        cs_note_import(request->context, cs_region_kind(region),
                       report.has_echo && status == CUSHARE_OK);
    }
    CS_TRY(status);
    cs_link_say(request->link, "done");
    return CUSHARE_OK;
}

/* It is exported anew for each peer, since a handle would keep it after the caller had freed it. */
static cushare_status send_piece(slow_request *request, const cs_lent_segment *segment) {
    uint64_t offset = cs_message_number(&request->message, "offset", segment->info.bytes - 1);
    cs_message_require(&request->message, cs_lent_segment_is_in_place(segment), "type");
    CS_TRY(cs_message_check(&request->message));
    /* The hold that follows the import checks all pieces again. */
    CS_TRY(cs_lent_segment_check_piece(segment, offset));
    cs_region *piece = NULL;
    CS_TRY(cs_alias_explain(cs_region_alias(request->context, cs_region_kind(segment->memory.data),
                                            segment->base + offset, &piece)));
    cs_message reply;
    cs_message_begin(&reply, "range.piece");
    cs_memory_handle_put(&reply, "data", cs_region_handle(piece));
    cs_link_send(request->link, &reply);
    cs_region_unref(&piece);
    return CUSHARE_OK;
}

static cushare_status answer_about(slow_request *request, const cs_lent_segment *segment) {
    if (!segment) {
        return cs_fail(CUSHARE_TICKET_REVOKED,
                       "the range's segment has gone; ask for a new ticket");
    }
    if (cs_message_is(&request->message, "range.piece")) {
        return send_piece(request, segment);
    }
    CS_TRY(cs_lent_segment_check(segment));
    if (cs_message_is(&request->message, "range.echo")) {
        return check_echo(request, segment);
    }
    cs_message_require(&request->message, cs_message_is(&request->message, "range.segment"),
                       "type");
    CS_TRY(cs_message_check(&request->message));
    send_segment(request, segment);
    return CUSHARE_OK;
}

static void answer_slowly(cs_job *job) {
    slow_request *request = CS_CONTAINER(job, slow_request, job);
    cs_monitor *monitor = cs_lender_monitor(request->lender);
    cs_monitor_lock(monitor);
    cs_lent_segment *segment = cs_lender_find_segment(
        request->lender, cs_message_number(&request->message, "id", UINT64_MAX));
    cs_monitor_unlock(monitor);
    cushare_status status = answer_about(request, segment);
    if (status != CUSHARE_OK) {
        cs_link_send_error(request->link, status);
    }
    if (segment) {
        cs_monitor_lock(monitor);
        cs_lent_segment_unref(segment);
        cs_monitor_unlock(monitor);
    }
    cs_message_free(&request->message);
    cs_link_unref(request->link);
    free(request);
}

static cushare_status serve(void *context, cs_link *link, cs_message *message) {
    cs_lender *lender = NULL;
    CS_TRY(cs_lender_get(context, &lender));
    if (cs_message_is(message, "range.update")) {
        return on_update(context, lender, link, message);
    }
    slow_request *request = malloc(sizeof *request);
    if (!request) {
        return cs_fail_memory();
    }
    *request = (slow_request){.context = context, .lender = lender, .link = cs_link_ref(link)};
    cs_job_init(&request->job, answer_slowly);
    cs_message_move(&request->message, message);
    cs_worker_post(request->context->setup, &request->job);
    return CUSHARE_OK;
}

static void on_left(void *context, cs_link *link) {
    cs_lender *lender = NULL;
    if (cs_lender_get(context, &lender) == CUSHARE_OK) {
        cs_monitor_lock(cs_lender_monitor(lender));
        cs_lender_remove_peer(lender, link);
        cs_monitor_unlock(cs_lender_monitor(lender));
    }
}

cushare_status cs_range_server_start(cushare_context *context, cs_lender **lender) {
    static const cs_server_handler handler = {serve, on_left};
    cs_registry *registry = NULL;
    CS_TRY(cs_registry_get(context, &registry));
    CS_TRY(cs_lender_get(context, lender));
    cs_registry_serve_ranges(registry, &handler, context);
    return CUSHARE_OK;
}
