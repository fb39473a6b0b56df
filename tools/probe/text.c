/* The report for people. With one GPU it fits a screen of 80 by 24, and the verdict comes first. */
#include "report.h"
#include "shared/print.h"
#include "shared/units.h"

#include <string.h>

enum { LABEL_COLUMNS = 9, REASON_COLUMN = 15, TEXT_BYTES = 6000 };

typedef enum colour { PLAIN = 0, RED = 31, GREEN = 32, YELLOW = 33 } colour;

static bool coloured;

/* Appends a word, padded to `columns`. */
static void append_word(char *text, size_t size, colour shade, const char *word, int columns) {
    if (coloured && shade != PLAIN) {
        cs_append(text, size, "\033[1;%dm%s\033[0m", (int)shade, word);
    } else {
        cs_append(text, size, "%s", word);
    }
    int padding = columns - (int)strlen(word);
    cs_append(text, size, "%*s", padding > 0 ? padding : 0, "");
}

static void print_labelled(colour shade, const char *label, const char *text) {
    char lead[64] = "";
    append_word(lead, sizeof lead, shade, label, LABEL_COLUMNS);
    tool_print_wrapped(TOOL_STDOUT, lead, LABEL_COLUMNS, text);
}

static colour colour_of(const char *transport) {
    return probe_is_zero_copy(transport) ? GREEN : strcmp(transport, "none") == 0 ? RED : YELLOW;
}

static void print_headline(const char *sentence, const char *label, const char *transport) {
    char line[256] = "";
    append_word(line, sizeof line, colour_of(transport), sentence, 0);
    tool_print(TOOL_STDOUT, "%s %s: %s.\n", line, label, transport);
}

static void print_machine(const cJSON *report) {
    const cJSON *system = tool_json_get(report, "system");
    const cJSON *driver = tool_json_get(report, "driver");
    char text[TEXT_BYTES];
    cs_format(text, sizeof text, "%s %s, %s",
              tool_json_is(system, "os", "windows") ? "Windows" : "Linux",
              tool_json_text(system, "os_version"), tool_json_text(system, "architecture"));
    if (!tool_json_is(driver, "release", "")) {
        cs_append(text, sizeof text, ", driver %s", tool_json_text(driver, "release"));
    }
    if (!tool_json_is(driver, "cuda_version", "")) {
        cs_append(text, sizeof text, ", CUDA %s", tool_json_text(driver, "cuda_version"));
    }
    print_labelled(PLAIN, "System", text);
    if (tool_json_is(driver, "status", "ok") && !tool_json_is(driver, "busy_copies", "")) {
        print_labelled(PLAIN, "Copies",
                       tool_json_is(driver, "busy_copies", "engine")
                           ? "on a busy GPU, by a copy engine"
                           : "on a busy GPU, through the host; CUDA 13.1 has a faster way");
    }
}

static void print_device(const cJSON *device) {
    char label[16];
    char text[512];
    cs_format(label, sizeof label, "GPU %.0f", tool_json_number(device, "index"));
    cs_text_copy(text, sizeof text, tool_json_text(device, "name"));
    uint64_t bytes = (uint64_t)tool_json_number(device, "memory_bytes");
    uint64_t users = (uint64_t)cJSON_GetArraySize(tool_json_get(device, "processes"));
    if (bytes) {
        cs_append(text, sizeof text, ", %s", tool_size_text(bytes).text);
    }
    if (users) {
        cs_append(text, sizeof text, ", in use by %d process%s", (int)users, users > 1 ? "es" : "");
    }
    print_labelled(PLAIN, label, text);
}

static void print_transports(const cJSON *results) {
    const cJSON *entry;
    const cJSON *previous = NULL;
    cJSON_ArrayForEach(entry, tool_json_get(results, "transports")) {
        const char *name = tool_json_text(entry, "name");
        const char *reason = tool_json_text(entry, "reason");
        bool usable = tool_json_flag(entry, "usable");
        bool selected = tool_json_is(results, "selected", name);
        char lead[64];
        cs_format(lead, sizeof lead, "  %-8s", name);
        append_word(lead, sizeof lead, usable ? GREEN : RED, usable ? "yes" : "no",
                    usable && !selected && !tool_json_flag(entry, "unpinned") ? 0 : 5);
        if (tool_json_flag(entry, "unpinned")) {
            reason = selected ? "selected; unpinned, so slower" : "unpinned, so slower";
        } else if (usable) {
            reason = selected ? "selected" : "";
        } else if (tool_json_is(previous, "reason", reason)) {
            reason = "the same";
        }
        tool_print_wrapped(TOOL_STDOUT, lead, REASON_COLUMN, reason);
        previous = entry;
    }
}

static void print_pairs(const cJSON *report) {
    const cJSON *pairs = tool_json_get(report, "pairs");
    int count = cJSON_GetArraySize(tool_json_get(report, "devices"));
    tool_print(TOOL_STDOUT, "\nFrom the writer's GPU (rows) to the reader's (columns):\n      ");
    for (int reader = 0; reader < count; reader++) {
        tool_print(TOOL_STDOUT, reader + 1 < count ? "%-7d" : "%d\n", reader);
    }
    const cJSON *example = NULL;
    for (int i = 0; i < count * count; i++) {
        const cJSON *pair = cJSON_GetArrayItem(pairs, i);
        const char *selected = tool_json_text(pair, "selected");
        bool last = i % count == count - 1;
        char cell[64] = "";
        if (i % count == 0) {
            cs_format(cell, sizeof cell, "  %-4d", i / count);
        }
        append_word(cell, sizeof cell, colour_of(selected), selected, last ? 0 : 7);
        tool_print(TOOL_STDOUT, "%s%s", cell, last ? "\n" : "");
        example = example || tool_json_is(pair, "reason", "") ? example : pair;
    }
    if (example) {
        char text[TEXT_BYTES];
        cs_format(text, sizeof text, "From %.0f to %.0f, %s", tool_json_number(example, "writer"),
                  tool_json_number(example, "reader"), tool_json_text(example, "reason"));
        tool_print_wrapped(TOOL_STDOUT, "  ", 2, text);
    }
}

static bool same_results(const cJSON *a, const cJSON *b) {
    return b && cJSON_Compare(tool_json_get(a, "transports"), tool_json_get(b, "transports"), true);
}

static void print_devices(const cJSON *report) {
    const cJSON *devices = tool_json_get(report, "devices");
    const cJSON *device;
    cJSON_ArrayForEach(device, devices) {
        print_device(device);
        if (!same_results(device, device->next)) {
            print_transports(device);
        }
    }
    if (cJSON_GetArraySize(devices) == 0) {
        print_labelled(PLAIN, "GPU", "none");
        print_transports(report);
    } else if (cJSON_GetArraySize(devices) > 1) {
        print_pairs(report);
    }
}

static void print_graphics(const cJSON *report) {
    const cJSON *entry;
    cJSON_ArrayForEach(entry, tool_json_get(report, "graphics")) {
        char text[TEXT_BYTES];
        bool works = tool_json_flag(entry, "device_memory");
        cs_format(text, sizeof text, works ? "device memory, on %s" : "through the host: %s",
                  tool_json_text(entry, works ? "device" : "reason"));
        print_labelled(PLAIN, tool_json_is(entry, "api", "vulkan") ? "Vulkan" : "OpenGL", text);
    }
}

/* Zero-copy needs no remedy, and a finding may say the same. */
static void print_remedy(const cJSON *report) {
    const char *remedy = tool_json_text(report, "remedy");
    if (remedy[0] && !probe_is_zero_copy(tool_json_text(report, "selected")) &&
        !tool_json_find(tool_json_get(report, "findings"), "remedy", remedy)) {
        print_labelled(YELLOW, "Remedy", remedy);
    }
}

static void print_findings(const cJSON *report, const char *severity, colour shade,
                           const char *label) {
    const cJSON *finding;
    cJSON_ArrayForEach(finding, tool_json_get(report, "findings")) {
        if (tool_json_is(finding, "severity", severity)) {
            char text[TEXT_BYTES];
            cs_format(text, sizeof text, "%s %s", tool_json_text(finding, "text"),
                      tool_json_text(finding, "remedy"));
            print_labelled(shade, label, text);
        }
    }
}

static void print_connection(const cJSON *connect) {
    const char *transport = tool_json_text(connect, "transport");
    bool connected = strcmp(transport, "none") != 0;
    print_headline(connected ? "This process can read that channel."
                             : "This process cannot read that channel.",
                   "Transport", transport);
    if (!connected) {
        print_labelled(RED, "Problem", tool_json_text(connect, "error"));
    }
    if (!tool_json_is(connect, "stall", "")) {
        print_labelled(RED, "Stalled", tool_json_text(connect, "stall"));
    }
    if (!tool_json_is(connect, "host_reason", "")) {
        print_labelled(PLAIN, "No GPU", tool_json_text(connect, "host_reason"));
    }
    const cJSON *reason;
    cJSON_ArrayForEach(reason, tool_json_get(connect, "reasons")) {
        char lead[64];
        cs_format(lead, sizeof lead, "  %-8sno   ", tool_json_text(reason, "transport"));
        tool_print_wrapped(TOOL_STDOUT, lead, REASON_COLUMN, tool_json_text(reason, "reason"));
    }
    if (tool_json_flag(connect, "unpinned")) {
        print_labelled(YELLOW, "Note", "The copies go through unpinned memory, which is slower.");
    }
}

static void print_bench(const cJSON *bench) {
    tool_print(TOOL_STDOUT, "\n");
    const cJSON *result;
    cJSON_ArrayForEach(result, tool_json_get(bench, "results")) {
        tool_print(TOOL_STDOUT, "  %-24s %-7s %10s %12.2f %s\n", tool_json_text(result, "name"),
                   tool_json_text(result, "transport"),
                   tool_size_text((uint64_t)tool_json_number(result, "bytes")).text,
                   tool_json_number(result, "value"), tool_json_text(result, "unit"));
    }
    if (!tool_json_is(bench, "error", "")) {
        print_labelled(RED, "Problem", tool_json_text(bench, "error"));
    }
    if (tool_json_flag(bench, "driver_override")) {
        print_labelled(YELLOW, "Note",
                       "CUSHARE_DRIVER is set, so these may not be a GPU's figures.");
    }
}

void probe_print(const cJSON *report) {
    char value[64];
    coloured = tool_is_terminal(TOOL_STDOUT) &&
               !cs_os_environment("NO_COLOR", value, sizeof value) &&
               tool_os_enable_colour(TOOL_STDOUT);
    const cJSON *connect = tool_json_get(report, "connect");
    if (connect) {
        print_connection(connect);
    } else {
        print_headline(tool_json_text(report, "verdict"), "Selected",
                       tool_json_text(report, "selected"));
        tool_print(TOOL_STDOUT, "\n");
        print_machine(report);
        print_devices(report);
        print_graphics(report);
        print_remedy(report);
    }
    print_findings(report, "problem", RED, "Problem");
    print_findings(report, "note", PLAIN, "Note");
    if (tool_json_get(report, "bench")) {
        print_bench(tool_json_get(report, "bench"));
    }
    if (!connect && !tool_json_is(report, "cure", "")) {
        print_labelled(GREEN, "Cure", tool_json_text(report, "cure"));
    }
}
