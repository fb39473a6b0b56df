#include "bench/workers.h"

#include "shared/json.h"

#include <string.h>

/* Rare enough to leave the cores to the workers. */
#define LOOK_EVERY_NS (100 * CS_MILLISECOND)
#define EXIT_NS (5 * CS_SECOND)

static void close_workers(bench_workers *workers, uint64_t deadline) {
    for (size_t side = 0; side < 2; side++) {
        tool_child_close(workers->each[side], deadline);
        workers->each[side] = NULL;
    }
}

void bench_workers_dismiss(bench_workers *workers) {
    if (workers->each[0] != NULL) {
        /* They close in step, so the reader must hear of it before the writer is waited for. */
        tool_child_dismiss(workers->each[1]);
        close_workers(workers, cushare_now_ns() + EXIT_NS);
    }
}

static void absorb(cJSON *answer, cJSON *message) {
    cJSON *result = cJSON_DetachItemFromObject(message, "result");
    cJSON *machine = cJSON_DetachItemFromObject(message, "machine");
    if (result != NULL) {
        cJSON_AddItemToArray(tool_json_get(answer, "results"), result);
    }
    if (machine != NULL) {
        tool_json_set(answer, "machine", machine);
    }
    if (tool_json_text(message, "skip")[0] != '\0') {
        tool_json_set_text(answer, "skip", tool_json_text(message, "skip"));
    }
}

/* CUSHARE_OK once this worker is done. */
static cushare_status hear(bench_workers *workers, size_t side, uint64_t deadline, cJSON *answer) {
    const char *who = side == 0 ? "writer" : "reader";
    for (bool done = false; !done;) {
        cJSON *message = NULL;
        cushare_status status = tool_child_receive(workers->each[side], deadline, &message);
        if (status == CUSHARE_PEER_LOST) {
            return tool_fail(CUSHARE_PEER_FAULT, "the %s's process crashed or was killed", who);
        }
        TOOL_TRY(status);
        if (tool_json_get(message, "error") != NULL) {
            tool_set_error("%s: %s", who, tool_json_text(message, "error"));
            status = strstr(cushare_last_error(), cushare_status_name(CUSHARE_PEER_LOST)) != NULL
                         ? CUSHARE_PEER_LOST
                         : CUSHARE_PEER_FAULT;
        }
        absorb(answer, message);
        done = tool_json_get(message, "done") != NULL;
        cJSON_Delete(message);
        TOOL_TRY(status);
    }
    return CUSHARE_OK;
}

static cushare_status hear_both(bench_workers *workers, cJSON *answer) {
    uint64_t deadline = cs_deadline(workers->timeout_ms);
    bool done[2] = {false, false};
    tool_failure echo = {0};
    while (!done[0] || !done[1]) {
        uint64_t now = cushare_now_ns();
        if (now > deadline) {
            return tool_fail(CUSHARE_TIMEOUT, "no end after %g s; --timeout allows more",
                             (double)workers->timeout_ms / 1000);
        }
        for (size_t side = 0; side < 2; side++) {
            cushare_status status =
                done[side] ? CUSHARE_OK : hear(workers, side, now + LOOK_EVERY_NS, answer);
            /* That worker only lost its peer, who has the cause. */
            if (status == CUSHARE_PEER_LOST) {
                tool_failure_keep(&echo, status);
            } else if (status != CUSHARE_OK && status != CUSHARE_TIMEOUT) {
                return status;
            }
            done[side] = status != CUSHARE_TIMEOUT;
        }
    }
    return echo.status == CUSHARE_OK ? CUSHARE_OK : tool_failure_raise(&echo);
}

static cushare_status finish(bench_workers *workers, cushare_status status, cJSON *answer) {
    tool_json_set(answer, "results", cJSON_CreateArray());
    if (status == CUSHARE_OK) {
        status = hear_both(workers, answer);
    }
    if (status == CUSHARE_OK) {
        return status;
    }
    tool_failure failure = {0};
    tool_failure_keep(&failure, status);
    close_workers(workers, 0);
    return tool_failure_raise(&failure);
}

static cushare_status start_workers(bench_workers *workers, int device) {
    static const char *const arguments[] = {"--worker", NULL};
    char address[CS_ADDRESS_BYTES];
    cs_format(address, sizeof address, "bench%x%llx", (unsigned)uv_os_getpid(),
              (unsigned long long)cushare_now_ns());
    for (size_t side = 0; side < 2; side++) {
        TOOL_TRY(tool_child_start(arguments, NULL, &workers->each[side]));
        cJSON *setup = cJSON_CreateObject();
        tool_json_set_flag(setup, "writer", side == 0);
        tool_json_set_text(setup, "address", address);
        tool_json_set_number(setup, "device", device);
        tool_json_set_flag(setup, "quick", workers->quick);
        TOOL_TRY(tool_child_send(workers->each[side], setup));
    }
    return CUSHARE_OK;
}

cushare_status bench_workers_start(bench_workers *workers, int device, cJSON *answer) {
    return finish(workers, start_workers(workers, device), answer);
}

cushare_status bench_workers_run(bench_workers *workers, size_t step, cJSON *answer) {
    cushare_status status = CUSHARE_OK;
    for (size_t side = 0; side < 2 && status == CUSHARE_OK; side++) {
        cJSON *order = cJSON_CreateObject();
        tool_json_set_number(order, "step", (double)step);
        status = tool_child_send(workers->each[side], order);
    }
    return finish(workers, status, answer);
}
