/* The listing in Prometheus's text format. docs/operating.md has the metrics. */
#include "commands.h"
#include "listing.h"
#include "transfer.h"

typedef enum subject { OF_NAME, OF_PEER, OF_KEEPER, OF_UNREACHABLE } subject;

typedef struct metric {
    subject of;
    const char *name; /* after "cushare_". A counter's ends in "_total" */
    const char *key;  /* with NULL it is 1 if the state is "ok" or absent, and else 0 */
    double scale;
    const char *help; /* NULL continues the metric above */
} metric;

static const metric metrics[] = {
    {OF_NAME, "owner_up", NULL, 1, "Whether the name's owner, or the keeper, answered."},
    {OF_KEEPER, "owner_up", NULL, 1},
    {OF_UNREACHABLE, "owner_up", NULL, 1},
    {OF_NAME, "published_frames_total", "published", 1,
     "Frames or versions published, or received by an inbox or a server."},
    {OF_NAME, "published_bytes_total", "published_bytes", 1, "Their bytes."},
    {OF_NAME, "readers", "readers", 1,
     "Readers; or the writers or clients of an inbox or a server."},
    {OF_NAME, "lag_frames", "lag", 1, "Frames that wait to be taken."},
    {OF_NAME, "memory_bytes", "memory_bytes", 1,
     "All the memory of the name, with that of its peers."},
    {OF_PEER, "peer_up", NULL, 1, "Whether the peer is connected and answers."},
    {OF_PEER, "peer_lag_frames", "lag", 1,
     "Frames or versions that the reader has yet to take or skip."},
    {OF_PEER, "peer_dropped_frames_total", "dropped", 1,
     "Frames that a latest reader has skipped."},
    {OF_PEER, "peer_held_frames", "held", 1, "Frames or versions that the reader holds."},
    {OF_PEER, "peer_held_seconds", "held_ms", 1e-3, "For how long it has had the oldest of them."},
    {OF_PEER, "peer_stalled_seconds", "stalled_ms", 1e-3,
     "For how long the writer has been waiting for the reader."},
    {OF_PEER, "peer_memory_bytes", "memory_bytes", 1, "Memory that is there for this peer alone."},
    {OF_KEEPER, "keeper_buffers", "buffers", 1, "Buffers that the keeper holds for tickets."},
    {OF_KEEPER, "keeper_memory_bytes", "bytes", 1, "Their bytes."},
};

typedef struct labels {
    char text[4 * sizeof(listing_cell)];
} labels;

/* The value has been made printable, which leaves these two to escape. */
static void add_label(labels *all, const char *label, const char *value) {
    cs_append(all->text, sizeof all->text, "%s%s=\"", all->text[0] ? "," : "", label);
    for (const char *at = value; *at;) {
        int plain = (int)strcspn(at, "\\\"");
        cs_append(all->text, sizeof all->text, "%.*s%s%.1s", plain, at, at[plain] ? "\\" : "",
                  at + plain);
        at += plain + (at[plain] != '\0');
    }
    cs_append(all->text, sizeof all->text, "\"");
}

static void add_number(labels *all, const char *label, double number) {
    cs_append(all->text, sizeof all->text, ",%s=\"%.0f\"", label, number);
}

/* Two series may not have the same labels, and replicas may have no pid here, or the same. */
static unsigned count_twins_before(const cJSON *entries, const cJSON *entry) {
    unsigned count = 0;
    for (const cJSON *other = entries->child; other != entry; other = other->next) {
        count += tool_json_number(other, "pid") == tool_json_number(entry, "pid") &&
                 strcmp(listing_text(other, "name").text, listing_text(entry, "name").text) == 0;
    }
    return count;
}

static labels label_owner(const metric *which, const cJSON *entries, const cJSON *entry) {
    labels all = {""};
    add_label(&all, "name", listing_text(entry, "name").text);
    /* The kind of a name whose owner is down is not known, and its series must stay the same. */
    if (which->of == OF_KEEPER || tool_json_flag(entry, "keeper")) {
        add_label(&all, "kind", "keeper");
    } else if (which->key || which->of == OF_PEER) {
        add_label(&all, "kind", listing_text(entry, "kind").text);
    }
    add_number(&all, "owner_pid", tool_json_number(entry, "pid"));
    if (count_twins_before(entries, entry)) {
        add_number(&all, "replica", count_twins_before(entries, entry));
    }
    return all;
}

static void print_sample(const metric *which, const labels *all, const cJSON *source) {
    bool is_up = !tool_json_get(source, "state") || tool_json_is(source, "state", "ok");
    tool_print(TOOL_STDOUT, "cushare_%s{", which->name);
    tool_print_text(TOOL_STDOUT, all->text);
    tool_print(TOOL_STDOUT, "} %.15g\n",
               which->key ? tool_json_number(source, which->key) * which->scale : is_up);
}

static void print_peers(const metric *which, const labels *owner, const cJSON *entry) {
    const cJSON *peer;
    cJSON_ArrayForEach(peer, tool_json_get(entry, "peers")) {
        labels all = *owner;
        add_number(&all, "id", tool_json_number(peer, "id"));
        add_number(&all, "pid", tool_json_number(peer, "pid"));
        static const char *const keys[] = {"program", "role", "delivery", "transport"};
        for (size_t i = 0; i < CS_COUNT(keys); i++) {
            add_label(&all, keys[i], listing_text(peer, keys[i]).text);
        }
        print_sample(which, &all, peer);
    }
}

static void print_metric(const metric *which, const cJSON *listing) {
    if (which->help) {
        tool_print(TOOL_STDOUT, "# HELP cushare_%s %s\n# TYPE cushare_%s %s\n", which->name,
                   which->help, which->name, strstr(which->name, "_total") ? "counter" : "gauge");
    }
    const cJSON *entries = tool_json_get(listing, which->of == OF_KEEPER        ? "keepers"
                                                  : which->of == OF_UNREACHABLE ? "unreachable"
                                                                                : "entries");
    const cJSON *entry;
    cJSON_ArrayForEach(entry, entries) {
        labels all = label_owner(which, entries, entry);
        if (which->of == OF_PEER) {
            print_peers(which, &all, entry);
        } else {
            print_sample(which, &all, entry);
        }
    }
}

static cushare_status print_metrics(cushare_context *context, int64_t timeout_ms) {
    cJSON *listing;
    TOOL_TRY(listing_fetch(context, timeout_ms, &listing));
    for (size_t i = 0; i < CS_COUNT(metrics); i++) {
        print_metric(&metrics[i], listing);
    }
    listing_report_other_versions(listing);
    cJSON_Delete(listing);
    return CUSHARE_OK;
}

int metrics_main(void) {
    tool_endpoint endpoint;
    cushare_status status = tool_endpoint_open(&endpoint, TOOL_DEVICE_HOST);
    int exit_code = tool_exit_code(
        status == CUSHARE_OK ? print_metrics(endpoint.context, given.timeout_ms) : status);
    tool_endpoint_close(&endpoint);
    return exit_code;
}
