/* Asking every live name and keeper what it is. */
#include "api/list_json.h"
#include "base/text.h"
#include "session/client.h"

#include <stdlib.h>
#include <string.h>

/* All are asked together and share one deadline, however many are stopped. Answers are collected
 * after each batch, so that many names do not use up the descriptors. */
enum { BATCH = 32 };
#define SHORTEST_TIMEOUT (250 * CS_MILLISECOND)
#define BATCH_TIMEOUT (10 * CS_MILLISECOND)

typedef struct question {
    cs_list node;
    cs_client *client;
    char address[CS_ADDRESS_BYTES];
    cJSON *entry; /* from its first answer on */
    uint32_t peer_count;
} question;

typedef struct survey {
    cushare_context *context;
    uint64_t deadline;
    cJSON *entries;
    cJSON *keepers;
    cJSON *other_versions;
    cJSON *unreachable;
    unsigned asked;
    unsigned unanswered;
    cs_list questions;
    cs_failure failure;
} survey;

static void ask_for_peers(const question *asked) {
    cs_message request;
    cs_message_pack(&request, &cs_listing_request_message,
                    &(cs_listing_request){asked->peer_count});
    cs_link_send(cs_client_link(asked->client), &request);
}

static cushare_status add_entry(survey *self, question *asked, cs_message *reply, bool *has_more) {
    cs_listing listing = {0};
    CS_TRY(cs_message_unpack(reply, &cs_listing_message, &listing));
    size_t listed = cs_min(listing.buffers, CS_MOST_LISTED_BUFFERS);
    CS_TRY(cs_message_check_that(reply, listing.held.count == listed * sizeof(cs_kept_buffer),
                                 "held"));
    bool is_name = cs_address_is_of_name(asked->address);
    char address[CS_ADDRESS_BYTES];
    cs_address_of_directory(cs_keeper_id(listing.name), address);
    /* A keeper that issues tickets of its own answers at that address too. */
    if (!is_name && strcmp(address, asked->address) != 0) {
        return CUSHARE_OK;
    }
    int64_t pid = cs_link_peer_pid(cs_client_link(asked->client));
    if (!asked->entry) {
        asked->entry = cJSON_CreateObject();
        if (!cJSON_AddItemToArray(is_name ? self->entries : self->keepers, asked->entry) ||
            !cs_json_describe(asked->entry, is_name, pid, &listing)) {
            return cs_fail_memory();
        }
    }
    uint32_t count = (uint32_t)(listing.peers.count / sizeof(cs_listed_peer));
    asked->peer_count += count;
    *has_more = count > 0 && asked->peer_count < listing.peer_count;
    return cs_json_add_peers(asked->entry, pid, &listing) ? CUSHARE_OK : cs_fail_memory();
}

/* Such a process says nothing more of itself, and may answer at several addresses. */
static cushare_status add_other_version(survey *self, const question *asked) {
    double pid = (double)cs_link_peer_pid(cs_client_link(asked->client));
    const cJSON *known;
    cJSON_ArrayForEach(known, self->other_versions) {
        if (known->valuedouble == pid) {
            return CUSHARE_OK;
        }
    }
    return cJSON_AddItemToArray(self->other_versions, cJSON_CreateNumber(pid)) ? CUSHARE_OK
                                                                               : cs_fail_memory();
}

static void add_unreachable(survey *self, const char *address, bool has_refused) {
    cs_os_owner owner;
    cs_os_address_owner(&self->context->settings.name_space, address, &owner);
    bool is_name = cs_address_is_of_name(address);
    /* Most directories are not keepers, and only a keeper's has a label. */
    if (!is_name && !owner.label[0]) {
        return;
    }
    cJSON *entry = cJSON_CreateObject();
    self->unanswered += is_name && !has_refused;
    if (!cJSON_AddItemToArray(self->unreachable, entry) ||
        !cs_json_describe_unreachable(entry, &owner, has_refused) ||
        !cJSON_AddBoolToObject(entry, "keeper", !is_name)) {
        cs_failure_keep(&self->failure, cs_fail_memory());
    }
}

static void note_outcome(survey *self, const char *address, cushare_status status) {
    if (status == CUSHARE_TIMEOUT || status == CUSHARE_PROTOCOL || status == CUSHARE_DENIED) {
        add_unreachable(self, address, status == CUSHARE_DENIED);
    } else if (status != CUSHARE_NOT_FOUND && status != CUSHARE_PEER_LOST) {
        cs_failure_keep(&self->failure, status);
    }
}

static cushare_status hear(survey *self, question *asked, uint64_t until, bool *has_more) {
    cs_message reply;
    cushare_status status = cs_client_receive(asked->client, until, &reply);
    *has_more = false;
    if (status == CUSHARE_OK) {
        status = add_entry(self, asked, &reply, has_more);
    } else if (status == CUSHARE_PROTOCOL && cs_error_is_version_mismatch()) {
        status = add_other_version(self, asked);
    }
    cs_message_free(&reply);
    return status;
}

static void collect(survey *self, uint64_t until, bool is_last) {
    CS_LIST_EACH(node, &self->questions) {
        question *asked = CS_CONTAINER(node, question, node);
        bool has_more = false;
        cushare_status status = hear(self, asked, until, &has_more);
        /* An owner that has answered is running, so it gets time of its own for the rest. */
        while (status == CUSHARE_OK && has_more) {
            ask_for_peers(asked);
            status = hear(self, asked, cs_exchange_deadline(0), &has_more);
        }
        if (status != CUSHARE_TIMEOUT || is_last || asked->entry) {
            note_outcome(self, asked->address, status);
            cs_client_close(&asked->client);
            cs_list_remove(node);
            free(asked);
        }
    }
}

static void ask(void *argument, const char *address) {
    survey *self = argument;
    /* Any other listener, such as the benchmark's, would take the question for its peer. */
    bool can_answer = cs_address_is_of_name(address) || cs_address_is_of_directory(address);
    if (self->failure.status != CUSHARE_OK || !can_answer) {
        return;
    }
    question *asked = calloc(1, sizeof *asked);
    uint64_t until = cs_min(self->deadline, cushare_now_ns() + SHORTEST_TIMEOUT / 4);
    cushare_status status =
        asked ? cs_client_open(self->context, address, until, &asked->client) : cs_fail_memory();
    if (status != CUSHARE_OK) {
        note_outcome(self, address, status);
        free(asked);
        return;
    }
    cs_text_copy(asked->address, sizeof asked->address, address);
    cs_list_append(&self->questions, &asked->node);
    ask_for_peers(asked);
    if (++self->asked % BATCH == 0) {
        collect(self, cs_min(self->deadline, cushare_now_ns() + BATCH_TIMEOUT), false);
    }
}

static cushare_status fill_report(survey *self, cJSON *report, char **json) {
    if (!cJSON_AddNumberToObject(report, "schema", 1)) {
        return cs_fail_memory();
    }
    self->entries = cJSON_AddArrayToObject(report, "entries");
    self->keepers = cJSON_AddArrayToObject(report, "keepers");
    self->other_versions = cJSON_AddArrayToObject(report, "other_versions");
    self->unreachable = cJSON_AddArrayToObject(report, "unreachable");
    if (!self->entries || !self->keepers || !self->other_versions || !self->unreachable) {
        return cs_fail_memory();
    }
    cs_failure_keep(&self->failure,
                    cs_os_namespace_list(&self->context->settings.name_space, ask, self));
    collect(self, cs_max(self->deadline, cushare_now_ns() + SHORTEST_TIMEOUT), true);
    CS_TRY(cs_failure_raise(&self->failure));
    char *text = cJSON_AddNumberToObject(report, "unanswered", self->unanswered)
                     ? cJSON_PrintUnformatted(report)
                     : NULL;
    /* The application may have given cJSON another allocator than cushare_free()'s. */
    *json = text ? cs_text_duplicate(text) : NULL;
    cJSON_free(text);
    return *json ? CUSHARE_OK : cs_fail_memory();
}

cushare_status cushare_list(cushare_context *context, int64_t timeout_ms, char **json) {
    CS_CLEAR_RESULT(json);
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_check_interrupt(context));
    survey self = {.context = context,
                   .deadline =
                       cs_max(cs_deadline(timeout_ms), cushare_now_ns() + SHORTEST_TIMEOUT)};
    cs_list_init(&self.questions);
    cJSON *report = cJSON_CreateObject();
    cs_context_add_user(context);
    cushare_status status = fill_report(&self, report, json);
    cs_context_remove_user(context);
    cJSON_Delete(report);
    return status;
}
