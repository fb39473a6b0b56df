/* A request on loan holds a reference on its answer, as does each frame of that answer which the
 * application has. The request's callback says how far it has come. */
#include "pattern/request.h"

/* Setting a part aside is slow, so a send that holds up nobody waits this long for the ring. A
 * longer wait looks this often at who else has come. */
#define BRIEF_WAIT (2 * CS_MILLISECOND)
#define LONGEST_DELAY CS_SECOND

static const char too_slow[] =
    "the client fell 32 MiB behind this stream and held up the server's other requests, so the "
    "stream was ended; read it faster, or send less";

static uint64_t this_thread(void) {
    static CS_THREAD_LOCAL char token;
    return (uintptr_t)&token;
}

static cs_answer *answer_of(const cushare_frame *frame) {
    return frame->on_end.owner;
}

/* This may be what finishes a replica's close, and then it waits as that would. */
static void note_answered(const cs_answer *answer) {
    cs_endpoint *endpoint = cs_answer_server(answer);
    cs_request_server *server = cs_request_server_of(endpoint);
    if (!server->inbox.load) {
        return;
    }
    cs_monitor_lock(endpoint->monitor);
    cs_store32(&server->inbox.load->open, --server->unanswered);
    bool is_last = server->finish_closing && server->unanswered == 0;
    cs_monitor_unlock(endpoint->monitor);
    if (is_last) {
        server->finish_closing(&server->inbox);
    }
}

static void end_answered(void *answer, uint64_t request, bool was_published) {
    (void)request;
    (void)was_published;
    cs_answer_unref(answer);
}

static void end_cut_off(void *answer, uint64_t request, bool was_published) {
    note_answered(answer);
    end_answered(answer, request, was_published);
}

static void end_unanswered(void *answer, uint64_t request, bool was_published) {
    cs_answer_reject_or_end(answer, "the server released the request without an answer");
    end_cut_off(answer, request, was_published);
}

static void end_reply(void *answer, uint64_t request, bool was_published) {
    if (!was_published) {
        cs_answer_reject_or_end(answer, "the server discarded its reply");
    }
    end_cut_off(answer, request, was_published);
}

bool cs_request_begin(cs_request_server *server, cushare_frame *request, cushare_writer *replies) {
    cs_answer *answer = cs_answer_create(replies, request->loan.entry.request);
    if (!answer) {
        return false;
    }
    cs_answer_set_thread(answer, this_thread());
    request->on_end = (cs_frame_callback){end_unanswered, answer};
    cs_list_append(&server->on_loan, &request->node);
    if (server->inbox.load) {
        cs_store32(&server->inbox.load->open, ++server->unanswered);
    }
    return true;
}

cushare_status cs_request_check_unanswered(const cushare_frame *request) {
    CS_TRY(cs_frame_check_received(request));
    if (request->on_end.run == end_answered) {
        return cs_fail(CUSHARE_INVALID_STATE, "the request has been answered already; release it");
    }
    if (request->on_end.run != end_unanswered && request->on_end.run != end_cut_off) {
        return cs_fail(CUSHARE_INVALID_STATE, "the frame is no request; make its reader with "
                                              "cushare_reader_create() and `serves_requests`");
    }
    return CUSHARE_OK;
}

/* A client makes no room for the answer to a request that it has cancelled. */
static bool notice_cancellation(const cushare_frame *request) {
    bool is_cancelled = cs_consumer_is_cancelled(&request->loan);
    if (is_cancelled) {
        cs_answer_close(answer_of(request), true);
    }
    return is_cancelled;
}

static void mark_answered(cushare_frame *request) {
    request->on_end.run = end_answered;
    cs_answer_set_thread(answer_of(request), 0);
}

static cushare_status finish(cushare_frame *request) {
    mark_answered(request);
    note_answered(answer_of(request));
    return CUSHARE_OK;
}

cushare_status cs_request_acquire_reply(cushare_frame *request, uint64_t bytes,
                                        const cushare_description *description, void *stream,
                                        cushare_frame **reply) {
    notice_cancellation(request);
    CS_TRY(cs_answer_acquire(answer_of(request), 0, bytes, description, stream, reply));
    cs_answer_ref(answer_of(request));
    (*reply)->on_end.run = end_reply;
    mark_answered(request);
    return CUSHARE_OK;
}

cushare_status cs_request_reply(cushare_frame *request, const void *data, uint64_t bytes,
                                const cushare_description *description, void *stream) {
    cushare_frame *reply = NULL;
    notice_cancellation(request);
    CS_TRY(cs_answer_acquire(answer_of(request), 0, bytes, description, stream, &reply));
    CS_TRY(cs_writer_fill_and_publish(reply, data, stream));
    return finish(request);
}

cushare_status cs_request_reject(cushare_frame *request, const char *text) {
    notice_cancellation(request);
    CS_TRY(cs_answer_reject(answer_of(request), text));
    return finish(request);
}

/* == Parts == */

static cushare_status check_wanted(const cushare_frame *request) {
    if (request->on_end.run == end_cut_off) {
        return cs_fail(CUSHARE_EVICTED, "%s", too_slow);
    }
    return notice_cancellation(request)
               ? cs_fail(CUSHARE_PEER_LOST,
                         "the client has cancelled the request, or has gone; release the request")
               : CUSHARE_OK;
}

static void cut_off(cushare_frame *request) {
    cs_log(request->endpoint->context, CUSHARE_LOG_WARNING, request->endpoint->name, "%s",
           too_slow);
    cs_answer_reject_or_end(answer_of(request), too_slow);
    cs_answer_close(answer_of(request), false);
    request->on_end.run = end_cut_off;
}

/* Whether a wait would keep this thread from a new request, or from another that it works on. */
static bool holds_up_others(const cushare_frame *request) {
    cs_endpoint *endpoint = cs_answer_server(answer_of(request));
    cs_request_server *server = cs_request_server_of(endpoint);
    cs_waiter look = cs_endpoint_waiter(endpoint, NULL, NULL, NULL);
    cs_monitor_lock(endpoint->monitor);
    bool holds_up =
        endpoint->is_closed || cs_inbox_pick(&server->inbox.reader, &look, NULL) == CS_READY;
    for (cs_list *node = server->on_loan.next; node != &server->on_loan && !holds_up;
         node = node->next) {
        const cushare_frame *other = CS_CONTAINER(node, cushare_frame, node);
        holds_up = other != request && cs_answer_thread(answer_of(other)) == this_thread();
    }
    cs_monitor_unlock(endpoint->monitor);
    return holds_up;
}

/* Returns once the next part can go to the ring, or had better go to the backlog. */
static cushare_status await_room(cushare_frame *request, cs_room room, uint64_t deadline) {
    cs_answer *answer = answer_of(request);
    for (bool has_waited = false; room == CS_ROOM_NONE || (room == CS_ROOM_SOON && !has_waited);
         has_waited = true) {
        uint64_t began = cushare_now_ns();
        bool holds_up = holds_up_others(request);
        if (room == CS_ROOM_SOON && (holds_up || began >= deadline)) {
            break;
        }
        if (began >= deadline) {
            return cs_fail(CUSHARE_TIMEOUT, "the client is 32 MiB behind this stream, and read no "
                                            "more in time; wait longer, or reject the request");
        }
        CS_TRY(cs_answer_await_room(answer, cs_min(deadline, began + BRIEF_WAIT), &room));
        if (holds_up && cs_answer_add_delay(answer, cushare_now_ns() - began) > LONGEST_DELAY) {
            cut_off(request);
        }
        CS_TRY(check_wanted(request));
    }
    return CUSHARE_OK;
}

cushare_status cs_request_acquire_part(cushare_frame *request, uint64_t bytes,
                                       const cushare_description *description, void *stream,
                                       int64_t timeout_ms, cushare_frame **part) {
    cs_answer *answer = answer_of(request);
    cs_room room = CS_ROOM_NONE;
    CS_TRY(check_wanted(request));
    cs_answer_set_thread(answer, this_thread());
    CS_TRY(cs_answer_await_room(answer, 0, &room));
    CS_TRY(room == CS_ROOM_IN_RING ? CUSHARE_OK
                                   : await_room(request, room, cs_deadline(timeout_ms)));
    CS_TRY(cs_answer_acquire(answer, CS_ENTRY_PART, bytes, description, stream, part));
    cs_answer_ref(answer);
    (*part)->on_end.run = end_answered;
    return CUSHARE_OK;
}
