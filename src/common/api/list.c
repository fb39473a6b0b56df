/* Asking every live name what it is. */
#include "base/text.h"
#include "session/client.h"
#include "wire/messages.h"

#include <cjson/cJSON.h>
#include <stdlib.h>
#include <string.h>

/* Names are asked together, so that a stopped process costs one timeout, and in batches, so that
 * many names do not use up the descriptors. */
enum { BATCH = 32 };

#define SHORTEST_TIMEOUT (250 * CS_MILLISECOND)
typedef struct survey {
    cushare_context *context;
    int64_t timeout_ms;
    cJSON *entries;
    unsigned unanswered;
    cs_client *batch[BATCH];
    size_t batch_count;
    cs_failure failure;
} survey;

static bool add_number(cJSON *entry, cs_message *reply, const char *key) {
    return cJSON_AddNumberToObject(entry, key,
                                   (double)cs_message_number(reply, key, CS_LARGEST_COUNT));
}

static bool add_text(cJSON *entry, cs_message *reply, const char *key) {
    return cJSON_AddStringToObject(entry, key, cs_message_text(reply, key));
}

static cushare_status add_entry(survey *self, cs_message *reply, int64_t pid) {
    cJSON *entry = cJSON_CreateObject();
    bool is_whole = add_text(entry, reply, "kind") && add_text(entry, reply, "name") &&
                    cJSON_AddNumberToObject(entry, "pid", (double)pid) &&
                    add_number(entry, reply, "bytes") && add_number(entry, reply, "readers") &&
                    add_text(entry, reply, "transport") && add_number(entry, reply, "dropped") &&
                    (!cs_message_has(reply, "image") || add_text(entry, reply, "image"));
    cushare_status status = is_whole ? cs_message_check(reply) : cs_fail_memory();
    if (status == CUSHARE_OK) {
        cJSON_AddItemToArray(self->entries, entry);
    } else {
        cJSON_Delete(entry);
    }
    return status;
}

static void note_outcome(survey *self, cushare_status status) {
    if (status == CUSHARE_TIMEOUT || status == CUSHARE_PROTOCOL) {
        self->unanswered++;
    } else if (status != CUSHARE_NOT_FOUND && status != CUSHARE_PEER_LOST &&
               status != CUSHARE_DENIED) {
        cs_failure_keep(&self->failure, status);
    }
}

static void collect_batch(survey *self) {
    uint64_t deadline = cs_max(cs_deadline(self->timeout_ms), cushare_now_ns() + SHORTEST_TIMEOUT);
    for (size_t i = 0; i < self->batch_count; i++) {
        cs_message reply;
        cushare_status status = cs_client_receive(self->batch[i], "description", deadline, &reply);
        if (status == CUSHARE_OK) {
            status = add_entry(self, &reply, cs_link_peer_pid(cs_client_link(self->batch[i])));
        }
        note_outcome(self, status);
        cs_message_free(&reply);
        cs_client_close(&self->batch[i]);
    }
    self->batch_count = 0;
}

static void ask(void *argument, const char *address) {
    survey *self = argument;
    if (!cs_address_is_of_name(address) || self->failure.status != CUSHARE_OK) {
        return;
    }
    cs_client **client = &self->batch[self->batch_count];
    cushare_status status =
        cs_client_open(self->context, address, cushare_now_ns() + SHORTEST_TIMEOUT, client);
    note_outcome(self, status);
    if (status == CUSHARE_OK) {
        cs_link_say(cs_client_link(*client), "describe");
        if (++self->batch_count == BATCH) {
            collect_batch(self);
        }
    }
}

static cushare_status fill_report(survey *self, cJSON *report, char **json) {
    if (!cJSON_AddNumberToObject(report, "schema", 1)) {
        return cs_fail_memory();
    }
    self->entries = cJSON_AddArrayToObject(report, "entries");
    if (!self->entries) {
        return cs_fail_memory();
    }
    cs_failure_keep(&self->failure,
                    cs_os_namespace_list(&self->context->settings.name_space, ask, self));
    collect_batch(self);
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
    if (!json) {
        return cs_fail_null("json");
    }
    *json = NULL;
    CS_TRY(cs_context_check(context));
    CS_TRY(cs_check_interrupt(context));
    survey self = {.context = context, .timeout_ms = timeout_ms};
    cJSON *report = cJSON_CreateObject();
    cs_context_add_user(context);
    cushare_status status = fill_report(&self, report, json);
    cs_context_remove_user(context);
    cJSON_Delete(report);
    return status;
}
