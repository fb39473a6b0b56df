#include "shared/child.h"
#include "shared/print.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ARGUMENTS = 30, MAX_LINE_BYTES = 1 << 20, ORPHAN_GRACE_MS = 3000 };

typedef struct line_buffer {
    size_t used;
    char bytes[MAX_LINE_BYTES];
} line_buffer;

struct tool_child {
    cs_os_process *process;
    bool dismissed;
    line_buffer lines;
};

/* Takes lines off the front until one is a JSON object. A driver may print the others. */
static cJSON *take_message(line_buffer *lines) {
    for (;;) {
        const char *end = memchr(lines->bytes, '\n', lines->used);
        if (!end) {
            lines->used %= sizeof lines->bytes; /* drops a line that would never fit */
            return NULL;
        }
        size_t length = (size_t)(end - lines->bytes) + 1;
        cJSON *message =
            lines->bytes[0] == '{' ? cJSON_ParseWithLength(lines->bytes, length) : NULL;
        lines->used -= length;
        memmove(lines->bytes, end + 1, lines->used);
        if (message) {
            return message;
        }
    }
}

cushare_status tool_child_start(const char *const *arguments, const char *const *environment,
                                tool_child **child) {
    char program[CS_PATH_BYTES];
    const char *argv[MAX_ARGUMENTS + 2] = {program};
    *child = NULL;
    cs_os_program_path(program, sizeof program);
    if (!program[0]) {
        return tool_fail(CUSHARE_NOT_FOUND, "cannot find this program's file, to start it again");
    }
    for (size_t i = 0; arguments[i]; i++) {
        if (i == MAX_ARGUMENTS) {
            return tool_fail(CUSHARE_LIMIT, "a child takes at most %d arguments", MAX_ARGUMENTS);
        }
        argv[i + 1] = arguments[i];
    }
    tool_child *started = calloc(1, sizeof *started);
    if (!started) {
        return tool_fail_memory();
    }
    cushare_status status = cs_os_process_start(argv, environment, true, &started->process);
    if (status != CUSHARE_OK) {
        free(started);
        return status;
    }
    *child = started;
    return CUSHARE_OK;
}

static cushare_status fail_ended(tool_child *child) {
    int code = -1;
    if (cs_os_process_wait(child->process, cs_deadline(1000), &code) == CUSHARE_OK && code >= 0) {
        return tool_fail(CUSHARE_PEER_LOST, "the child process exited early, with code %d", code);
    }
    return tool_fail(CUSHARE_PEER_LOST, "the child process crashed or was killed");
}

cushare_status tool_child_send(tool_child *child, cJSON *message) {
    char *text = cJSON_PrintUnformatted(message);
    cJSON_Delete(message);
    if (!text) {
        return tool_fail_memory();
    }
    size_t length = strlen(text);
    text[length] = '\n';
    cushare_status status = cs_os_process_write(child->process, text, length + 1);
    cJSON_free(text);
    return status == CUSHARE_OK ? status : fail_ended(child);
}

cushare_status tool_child_receive(tool_child *child, uint64_t deadline, cJSON **message) {
    line_buffer *lines = &child->lines;
    for (*message = take_message(lines); !*message; *message = take_message(lines)) {
        size_t length = 0;
        cushare_status status =
            cs_os_process_read(child->process, lines->bytes + lines->used,
                               sizeof lines->bytes - lines->used, deadline, &length);
        if (status == CUSHARE_TIMEOUT) {
            return tool_fail(status, "the child process did not answer in time");
        }
        if (status != CUSHARE_OK) {
            return fail_ended(child);
        }
        lines->used += length;
    }
    return CUSHARE_OK;
}

void tool_child_dismiss(tool_child *child) {
    if (child && !child->dismissed) {
        child->dismissed = true;
        (void)cs_os_process_write(child->process, NULL, 0);
    }
}

void tool_child_close(tool_child *child, uint64_t deadline) {
    if (child) {
        int code;
        tool_child_dismiss(child);
        (void)cs_os_process_wait(child->process, deadline, &code);
        cs_os_process_close(child->process);
        free(child);
    }
}

void tool_program_folder(char *folder, size_t size) {
    cs_os_program_path(folder, size);
    size_t length = strlen(folder);
    while (length > 0 && !tool_os_is_separator(folder[length - 1])) {
        length--;
    }
    folder[length] = '\0';
}

cushare_status tool_program_report(const char *const *argv, uint64_t deadline, cJSON **report) {
    tool_child *child = calloc(1, sizeof *child);
    if (!child) {
        return tool_fail_memory();
    }
    line_buffer *output = &child->lines;
    cushare_status status = cs_os_process_start(argv, NULL, false, &child->process);
    if (status != CUSHARE_OK) {
        free(child);
        return status;
    }
    while (status == CUSHARE_OK && output->used < sizeof output->bytes) {
        size_t length = 0;
        status = cs_os_process_read(child->process, output->bytes + output->used,
                                    sizeof output->bytes - output->used, deadline, &length);
        output->used += length;
    }
    *report = cJSON_ParseWithLength(output->bytes, output->used);
    tool_child_close(child, deadline);
    return *report ? CUSHARE_OK
                   : tool_fail(CUSHARE_PROTOCOL, "%s gave no report; run it to see why", argv[0]);
}

/* The parent's messages. A thread reads them, so that the parent's end is always noticed. */
static struct {
    uv_mutex_t lock;
    uv_sem_t arrivals; /* one post for each message, and one for the end */
    cJSON *queue;
    line_buffer lines;
} inbox;

static void read_parent(void *unused) {
    (void)unused;
    line_buffer *lines = &inbox.lines;
    size_t length = 0;
    while (tool_os_read(TOOL_STDIN, lines->bytes + lines->used, sizeof lines->bytes - lines->used,
                        &length) == 0 &&
           length > 0) {
        lines->used += length;
        for (cJSON *message = take_message(lines); message; message = take_message(lines)) {
            uv_mutex_lock(&inbox.lock);
            cJSON_AddItemToArray(inbox.queue, message);
            uv_mutex_unlock(&inbox.lock);
            uv_sem_post(&inbox.arrivals);
        }
    }
    uv_sem_post(&inbox.arrivals);
    uv_sleep(ORPHAN_GRACE_MS);
    tool_os_abandon(TOOL_FAILURE);
}

cJSON *tool_parent_receive(void) {
    if (!inbox.queue) {
        uv_thread_t thread;
        inbox.queue = cJSON_CreateArray();
        if (!inbox.queue || uv_mutex_init(&inbox.lock) || uv_sem_init(&inbox.arrivals, 0) ||
            cs_os_thread_start(&thread, read_parent, NULL) != CUSHARE_OK) {
            tool_os_abandon(tool_error("cannot start a thread; raise the limit on processes"));
        }
        cs_os_thread_detach(&thread);
    }
    uv_sem_wait(&inbox.arrivals);
    uv_mutex_lock(&inbox.lock);
    cJSON *message = cJSON_DetachItemFromArray(inbox.queue, 0);
    uv_mutex_unlock(&inbox.lock);
    if (!message) {
        uv_sem_post(&inbox.arrivals); /* the end stays */
    }
    return message;
}

void tool_parent_send(cJSON *message) {
    tool_print(TOOL_STDOUT, "\n"); /* ends any line that the driver began */
    tool_print_json(TOOL_STDOUT, message, false);
}

void tool_unique_name(char *name, size_t size, const char *prefix) {
    uint64_t random = 0;
    (void)uv_random(NULL, NULL, &random, sizeof random, 0, NULL);
    cs_format(name, size, "%s-%016" PRIx64, prefix, random ^ cushare_now_ns());
}
