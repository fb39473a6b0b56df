#include "base/capture.h"
#include "base/interrupt_check.h"
#include "platform.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_OUTPUT_BYTES = 4 << 20 };

static cushare_status read_all(const char *program, cs_os_process *process, uint64_t deadline,
                               char *text) {
    for (size_t used = 0, length = 0; used < MAX_OUTPUT_BYTES; used += length) {
        uint64_t now = cushare_now_ns();
        CS_TRY(cs_interrupt_check_ask(now));
        uint64_t until = cs_min(deadline, cs_interrupt_check_due(now));
        cushare_status status =
            cs_os_process_read(process, text + used, MAX_OUTPUT_BYTES - used, until, &length);
        if (status == CUSHARE_TIMEOUT && until < deadline) {
            length = 0;
            continue;
        }
        if (status == CUSHARE_END) {
            text[used] = '\0';
            return CUSHARE_OK;
        }
        if (status == CUSHARE_TIMEOUT) {
            return cs_fail(
                status,
                "%s did not finish in time; allow it longer, or run it to see where it stops",
                program);
        }
        CS_TRY(status);
    }
    return cs_fail(CUSHARE_PROTOCOL, "%s printed more than any report; reinstall it", program);
}

/* The caller parses it. This only tells a report from a crash or from another program's text. */
static bool is_whole_object(const char *text) {
    const char *end = strrchr(text, '}');
    return text[0] == '{' && end && end[1 + strspn(end + 1, "\r\n")] == '\0';
}

/* Its output is read meanwhile, since a full pipe would keep it from exiting. */
static void let_finish(cs_os_process *process, uint64_t deadline, char *text) {
    size_t length;
    int code;
    (void)cs_os_process_write(process, NULL, 0);
    while (cushare_now_ns() < deadline &&
           cs_os_process_read(process, text, MAX_OUTPUT_BYTES, deadline, &length) == CUSHARE_OK) {
    }
    (void)cs_os_process_wait(process, deadline, &code);
}

static cushare_status run(const char *const *argv, uint64_t deadline, int64_t grace_ms,
                          char *text) {
    cs_os_process *process;
    CS_TRY(cs_os_process_start(argv, NULL, false, &process));
    cushare_status status = read_all(argv[0], process, deadline, text);
    if (status == CUSHARE_OK) {
        /* An application that reaps every child leaves no code, so the output decides. */
        int code = -1;
        (void)cs_os_process_wait(process, deadline, &code);
        if (!is_whole_object(text)) {
            status = cs_fail(CUSHARE_PROTOCOL,
                             "%s ended with code %d and no report; run it to see why, and check "
                             "that it is of cushare %s",
                             argv[0], code, cushare_version());
        }
    } else {
        CS_KEEPING_ERROR(let_finish(process, cs_deadline(grace_ms), text));
    }
    cs_os_process_close(process);
    return status;
}

cushare_status cs_capture_json(const char *const *argv, uint64_t deadline, int64_t grace_ms,
                               char **json) {
    *json = NULL;
    char *text = malloc(MAX_OUTPUT_BYTES);
    if (!text) {
        return cs_fail_memory();
    }
    cushare_status status = run(argv, deadline, grace_ms, text);
    if (status != CUSHARE_OK) {
        free(text);
        return status;
    }
    char *shorter = realloc(text, strlen(text) + 1);
    *json = shorter ? shorter : text;
    return CUSHARE_OK;
}
