#include "commands.h"
#include "peers.h"
#include "transfer.h"

#include <limits.h>

enum { ANSWER_MS = 250, NAP_MS = 20, PEERS_ON_SCREEN = 8 };

typedef struct monitor {
    int64_t interval_ms;
    uint64_t count;
    bool json;
    cJSON *before;
    uint64_t before_ns;
} monitor;

/* A counter that has fallen is a new writer's, or has wrapped. */
static double rate_of(const cJSON *entry, const cJSON *before, const char *key, double seconds) {
    double change = tool_json_number(entry, key) - tool_json_number(before, key);
    return before && change > 0 ? change / seconds : 0;
}

/* Replicas share their name. */
static const cJSON *find_same(const cJSON *entries, const cJSON *entry) {
    const cJSON *other;
    cJSON_ArrayForEach(other, entries) {
        if (tool_json_is(other, "name", tool_json_text(entry, "name")) &&
            tool_json_number(other, "pid") == tool_json_number(entry, "pid")) {
            return other;
        }
    }
    return NULL;
}

static void add_rates(cJSON *listing, const cJSON *before, double seconds) {
    cJSON *entry;
    cJSON_ArrayForEach(entry, tool_json_get(listing, "entries")) {
        const cJSON *then = find_same(tool_json_get(before, "entries"), entry);
        tool_json_set_number(entry, "frames_per_second",
                             rate_of(entry, then, "published", seconds));
        tool_json_set_number(entry, "bytes_per_second",
                             rate_of(entry, then, "published_bytes", seconds));
    }
}

static void print_table(const cJSON *listing) {
    bool is_screen = tool_os_enable_colour(TOOL_STDOUT);
    tool_print(TOOL_STDOUT,
               "%s FRAMES/S        RATE   LAG  DROPPED      MEMORY  READERS  TRANSPORT  NAME\n",
               is_screen ? "\033[H\033[J" : "");
    const cJSON *entry;
    cJSON_ArrayForEach(entry, tool_json_get(listing, "entries")) {
        tool_print(
            TOOL_STDOUT, "%9.1f  %10s  %4.0f  %7.0f  %10s  %7.0f  %-9s  %s%s%s\n",
            tool_json_number(entry, "frames_per_second"),
            tool_rate_text((uint64_t)tool_json_number(entry, "bytes_per_second"), CS_SECOND).text,
            tool_json_number(entry, "lag"), tool_json_number(entry, "dropped"),
            listing_size(entry, "memory_bytes").text, tool_json_number(entry, "readers"),
            listing_text(entry, "transport").text, listing_text(entry, "name").text,
            tool_json_get(entry, "image") ? "  " : "", listing_text(entry, "image").text);
    }
    peers_print(listing, is_screen ? PEERS_ON_SCREEN : INT_MAX);
    listing_report_other_versions(listing);
}

static cushare_status sample(monitor *self, cushare_context *context) {
    cJSON *listing;
    uint64_t now = cushare_now_ns();
    TOOL_TRY(listing_fetch(context, ANSWER_MS, &listing));
    add_rates(listing, self->before, (double)(now - self->before_ns) / 1e9);
    if (self->before && self->json) {
        tool_print_json(TOOL_STDOUT, cJSON_Duplicate(listing, true), false);
    } else if (self->before) {
        print_table(listing);
    }
    cJSON_Delete(self->before);
    self->before = listing;
    self->before_ns = now;
    return tool_check_stdout();
}

static cushare_status watch(monitor *self, cushare_context *context) {
    tool_os_catch_interrupts(context);
    TOOL_TRY(sample(self, context));
    for (uint64_t shown = 0; shown < self->count; shown++) {
        uint64_t due = self->before_ns + (uint64_t)self->interval_ms * CS_MILLISECOND;
        while (cushare_now_ns() < due && !tool_os_interrupted()) {
            uv_sleep(NAP_MS);
        }
        TOOL_TRY(sample(self, context));
    }
    return CUSHARE_OK;
}

int top_main(void) {
    monitor self = {.interval_ms = given.interval_ms, .count = given.count, .json = given.json};
    tool_endpoint endpoint;
    cushare_status status = tool_endpoint_open(&endpoint, TOOL_DEVICE_HOST);
    if (status == CUSHARE_OK) {
        status = watch(&self, endpoint.context);
    }
    int exit_code = tool_exit_code(status == CUSHARE_INTERRUPTED ? CUSHARE_OK : status);
    cJSON_Delete(self.before);
    tool_endpoint_close(&endpoint);
    return exit_code;
}
