/* Asking every live name and keeper what it is. */
#include "base/text.h"
#include "session/client.h"
#include "wire/keeper_listing.h"
#include "wire/messages.h"

#include <cjson/cJSON.h>
#include <inttypes.h>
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
} question;

typedef struct survey {
    cushare_context *context;
    uint64_t deadline;
    cJSON *entries;
    cJSON *keepers;
    cJSON *other_versions;
    unsigned asked;
    unsigned unanswered;
    cs_list questions;
    cs_failure failure;
} survey;

static bool add_count(cJSON *entry, const char *key, uint64_t count) {
    return cJSON_AddNumberToObject(entry, key, (double)count);
}

static bool add_text(cJSON *entry, const char *key, const char *text) {
    return cJSON_AddStringToObject(entry, key, text);
}

static bool describe_name(cJSON *entry, cs_message *reply) {
    cs_listing listing = {0};
    char transports[64] = "";
    cs_message_unpack(reply, &cs_listing_message, &listing);
    for (unsigned i = 0; i < CS_TRANSPORT_COUNT; i++) {
        if (listing.transports & cs_transport_at(i)) {
            cs_append(transports, sizeof transports, "%s%s", transports[0] ? "," : "",
                      cushare_transport_name(cs_transport_at(i)));
        }
    }
    return add_text(entry, "kind", listing.kind) &&
           add_text(entry, "transport", transports[0] ? transports : "none") &&
           (!listing.image_label[0] || add_text(entry, "image", listing.image_label)) &&
           (!listing.is_durable || cJSON_AddTrueToObject(entry, "durable")) &&
           add_count(entry, "bytes", listing.bytes) &&
           add_count(entry, "readers", listing.readers) &&
           add_count(entry, "dropped", listing.dropped) &&
           add_count(entry, "published", listing.published) &&
           add_count(entry, "published_bytes", listing.published_bytes) &&
           add_count(entry, "lag", listing.lag) &&
           add_count(entry, "memory_bytes", listing.memory_bytes);
}

static bool add_kept_buffer(cJSON *array, const cs_kept_buffer *buffer) {
    char id[24];
    cs_format(id, sizeof id, "%016" PRIx64, buffer->id);
    cJSON *entry = cJSON_CreateObject();
    return cJSON_AddItemToArray(array, entry) && cJSON_AddStringToObject(entry, "id", id) &&
           add_count(entry, "bytes", buffer->bytes) &&
           add_count(entry, "tickets", buffer->tickets) &&
           add_count(entry, "expires_unix_ms", buffer->expires_unix_ms);
}

static bool describe_keeper(cJSON *entry, cs_message *reply) {
    cs_keeper_listing listing = {0};
    cs_keeper_listing_take(reply, &listing);
    cJSON *held = cJSON_AddArrayToObject(entry, "held");
    bool is_whole = held && add_count(entry, "bytes", listing.bytes) &&
                    add_count(entry, "buffers", listing.buffers);
    for (size_t i = 0; is_whole && i < cs_min(listing.buffers, CS_MOST_LISTED_BUFFERS); i++) {
        is_whole = add_kept_buffer(held, &listing.held[i]);
    }
    return is_whole;
}

static cushare_status add_entry(survey *self, const question *asked, cs_message *reply) {
    bool is_name = cs_address_is_of_name(asked->address);
    char address[CS_ADDRESS_BYTES];
    cs_address_of_registry(cs_keeper_id(cs_message_text(reply, "name")), address);
    /* A keeper that issues tickets of its own answers at that address too. */
    if (!is_name && strcmp(address, asked->address) != 0) {
        return CUSHARE_OK;
    }
    cJSON *entry = cJSON_CreateObject();
    bool is_whole =
        add_text(entry, "name", cs_message_text(reply, "name")) &&
        add_count(entry, "pid", (uint64_t)cs_link_peer_pid(cs_client_link(asked->client))) &&
        (is_name ? describe_name : describe_keeper)(entry, reply);
    cushare_status status = is_whole ? cs_message_check(reply) : cs_fail_memory();
    if (status == CUSHARE_OK) {
        cJSON_AddItemToArray(is_name ? self->entries : self->keepers, entry);
    } else {
        cJSON_Delete(entry);
    }
    return status;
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

static void note_outcome(survey *self, const char *address, cushare_status status) {
    if (status == CUSHARE_TIMEOUT || status == CUSHARE_PROTOCOL) {
        /* Most registries are not keepers, so one that is silent is not counted. */
        self->unanswered += cs_address_is_of_name(address);
    } else if (status != CUSHARE_NOT_FOUND && status != CUSHARE_PEER_LOST &&
               status != CUSHARE_DENIED) {
        cs_failure_keep(&self->failure, status);
    }
}

static void collect(survey *self, uint64_t until, bool is_last) {
    CS_LIST_EACH(node, &self->questions) {
        question *asked = CS_CONTAINER(node, question, node);
        cs_message reply;
        cushare_status status = cs_client_receive(asked->client, "description", until, &reply);
        if (status == CUSHARE_OK) {
            status = add_entry(self, asked, &reply);
        } else if (status == CUSHARE_PROTOCOL && cs_error_is_version_mismatch()) {
            status = add_other_version(self, asked);
        }
        cs_message_free(&reply);
        if (status != CUSHARE_TIMEOUT || is_last) {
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
    bool can_answer = cs_address_is_of_name(address) || cs_address_is_of_registry(address);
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
    cs_link_say(cs_client_link(asked->client), "describe");
    if (++self->asked % BATCH == 0) {
        collect(self, cs_min(self->deadline, cushare_now_ns() + BATCH_TIMEOUT), false);
    }
}

static cushare_status fill_report(survey *self, cJSON *report, char **json) {
    if (!add_count(report, "schema", 1)) {
        return cs_fail_memory();
    }
    self->entries = cJSON_AddArrayToObject(report, "entries");
    self->keepers = cJSON_AddArrayToObject(report, "keepers");
    self->other_versions = cJSON_AddArrayToObject(report, "other_versions");
    if (!self->entries || !self->keepers || !self->other_versions) {
        return cs_fail_memory();
    }
    cs_failure_keep(&self->failure,
                    cs_os_namespace_list(&self->context->settings.name_space, ask, self));
    collect(self, cs_max(self->deadline, cushare_now_ns() + SHORTEST_TIMEOUT), true);
    CS_TRY(cs_failure_raise(&self->failure));
    char *text =
        add_count(report, "unanswered", self->unanswered) ? cJSON_PrintUnformatted(report) : NULL;
    /* The application may have given cJSON another allocator than cushare_free()'s. */
    *json = text ? cs_text_duplicate(text) : NULL;
    cJSON_free(text);
    return *json ? CUSHARE_OK : cs_fail_memory();
}

cushare_status cushare_list(cushare_context *context, int64_t timeout_ms, char **json) {
    if (!json) {
        return cs_fail_null("json");
    }
    *json = NULL;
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
