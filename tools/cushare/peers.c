#include "peers.h"
#include "shared/print.h"

/* A writer that is merely faster than its reader waits for a moment at every frame. */
enum { WORTH_A_SENTENCE_MS = 500 };

static tool_quantity duration_text(double ms) {
    tool_quantity time = {""};
    if (ms >= 7200000) {
        cs_format(time.text, sizeof time.text, "%.0f h", ms / 3600000);
    } else if (ms >= 120000) {
        cs_format(time.text, sizeof time.text, "%.0f min", ms / 60000);
    } else if (ms >= 1000) {
        cs_format(time.text, sizeof time.text, "%.1f s", ms / 1000);
    } else if (ms > 0) {
        cs_format(time.text, sizeof time.text, "%.0f ms", ms);
    }
    return time;
}

/* A reader in another PID namespace has no number here, and is evicted by its id. */
static tool_quantity process_text(const cJSON *process, const char *lead) {
    tool_quantity text = {"?"};
    if (tool_json_number(process, "pid") > 0) {
        cs_format(text.text, sizeof text.text, "%s%.0f", lead, tool_json_number(process, "pid"));
    } else if (tool_json_is(process, "role", "reader")) {
        cs_format(text.text, sizeof text.text, "id %.0f", tool_json_number(process, "id"));
    } else if (lead[0]) {
        cs_format(text.text, sizeof text.text, "%s?", lead);
    }
    return text;
}

static listing_cell title_of(const cJSON *process) {
    listing_cell title;
    cs_format(title.text, sizeof title.text, "%s", process_text(process, "process ").text);
    if (tool_json_text(process, "program")[0]) {
        cs_append(title.text, sizeof title.text, " (%s)", listing_text(process, "program").text);
    }
    return title;
}

/* A writer waits for a reader. The writers of an inbox, and a server's clients, wait for its owner.
 */
static double waited_for(const cJSON *entry, const cJSON *process) {
    if (process != entry) {
        return tool_json_is(process, "role", "reader") ? tool_json_number(process, "stalled_ms")
                                                       : 0;
    }
    double longest = 0;
    const cJSON *peer;
    cJSON_ArrayForEach(peer, tool_json_get(entry, "peers")) {
        double ms = tool_json_is(peer, "role", "reader") ? 0 : tool_json_number(peer, "stalled_ms");
        longest = ms > longest ? ms : longest;
    }
    return longest;
}

static void print_row(const cJSON *entry, const cJSON *process, const char *role) {
    char facts[96] = "";
    listing_cell state = {""};
    if (process != entry) {
        cs_format(facts, sizeof facts, "%-9s %5.0f %5.0f %8s",
                  listing_text(process, "transport").text, tool_json_number(process, "lag"),
                  tool_json_number(process, "held"),
                  duration_text(tool_json_number(process, "held_ms")).text);
    }
    if (tool_json_get(process, "state") && !tool_json_is(process, "state", "ok")) {
        cs_format(state.text, sizeof state.text, "  (%s)", listing_text(process, "state").text);
    }
    const char *name = tool_json_text(entry, "name");
    tool_print(TOOL_STDOUT, "%c %7s  %-16s %-8s  %-30s %10s  %s%s\n",
               waited_for(entry, process) > 0 ? '*' : ' ', process_text(process, "").text,
               listing_text(process, "program").text, role, facts,
               tool_json_get(process, "memory_bytes") ? listing_size(process, "memory_bytes").text
                                                      : "",
               name[0] ? listing_text(entry, "name").text : "?", state.text);
}

static void print_rows(const cJSON *entry, int most) {
    print_row(entry, entry, "(owner)");
    int left_out = 0;
    const cJSON *peer;
    cJSON_ArrayForEach(peer, tool_json_get(entry, "peers")) {
        char role[16];
        bool is_reader = tool_json_is(peer, "role", "reader");
        cs_format(role, sizeof role, is_reader ? "%s" : "(%s)",
                  listing_text(peer, is_reader ? "delivery" : "role").text);
        if (most-- > 0 || waited_for(entry, peer) > 0) {
            print_row(entry, peer, role);
        } else {
            left_out++;
        }
    }
    if (left_out) {
        tool_print(TOOL_STDOUT, "           and %d more, which `cushare ls` shows\n", left_out);
    }
}

static void print_stall(const cJSON *entry, const cJSON *process, bool *is_first) {
    double ms = waited_for(entry, process);
    if (ms >= WORTH_A_SENTENCE_MS) {
        tool_print(TOOL_STDOUT, "%s* \"%s\" has waited %s for %s%s.\n", *is_first ? "\n" : "",
                   listing_text(entry, "name").text, duration_text(ms).text, title_of(process).text,
                   tool_json_is(process, "state", "unresponsive") ? ", which does not answer" : "");
        *is_first = false;
    }
}

static void report_unreachable(const cJSON *owner) {
    listing_cell what = {"a name"};
    bool is_keeper = tool_json_flag(owner, "keeper");
    if (tool_json_text(owner, "name")[0] || is_keeper) {
        cs_format(what.text, sizeof what.text, "%s\"%s\"", is_keeper ? "the keeper " : "",
                  listing_text(owner, "name").text);
    }
    if (tool_json_is(owner, "state", "refused")) {
        tool_error("%s of user %s has %s; to see more, run this as that user, or give each side "
                   "the other in CUSHARE_ALLOW_USERS",
                   title_of(owner).text, listing_text(owner, "user").text, what.text);
    } else {
        tool_error("%s has %s and did not answer in time; it may be stopped", title_of(owner).text,
                   what.text);
    }
}

void peers_print(const cJSON *listing, int most) {
    const cJSON *entries = tool_json_get(listing, "entries");
    const cJSON *unreachable = tool_json_get(listing, "unreachable");
    const cJSON *entry;
    if (cJSON_GetArraySize(entries) + cJSON_GetArraySize(unreachable) > 0) {
        tool_print(TOOL_STDOUT,
                   "%s      PID  PROGRAM          DELIVERY  TRANSPORT   LAG  HELD      FOR     "
                   "MEMORY  NAME\n",
                   cJSON_GetArraySize(entries) ? "\n" : "");
    }
    cJSON_ArrayForEach(entry, entries) {
        print_rows(entry, most);
    }
    cJSON_ArrayForEach(entry, unreachable) {
        print_row(entry, entry, tool_json_flag(entry, "keeper") ? "(keeper)" : "(owner)");
    }
    bool is_first = true;
    cJSON_ArrayForEach(entry, entries) {
        const cJSON *peer;
        print_stall(entry, entry, &is_first);
        cJSON_ArrayForEach(peer, tool_json_get(entry, "peers")) {
            print_stall(entry, peer, &is_first);
        }
    }
    cJSON_ArrayForEach(entry, unreachable) {
        report_unreachable(entry);
    }
}
