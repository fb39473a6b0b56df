#include "bench/crew.h"

#include "shared/json.h"

#include <string.h>

/* Rare enough to leave the cores to the workers. */
#define LOOK_EVERY_NS (100 * CS_MILLISECOND)
#define EXIT_NS (5 * CS_SECOND)

static void close_workers(bench_crew *crew, uint64_t deadline) {
    for (size_t side = 0; side < 2; side++) {
        tool_child_close(crew->workers[side], deadline);
        crew->workers[side] = NULL;
    }
}

void bench_crew_dismiss(bench_crew *crew) {
    if (crew->workers[0] != NULL) {
        /* They close in step, so the reader must hear of it before the writer is waited for. */
        tool_child_dismiss(crew->workers[1]);
        close_workers(crew, cushare_now_ns() + EXIT_NS);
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
static cushare_status hear(bench_crew *crew, size_t side, uint64_t deadline, cJSON *answer) {
    const char *who = side == 0 ? "writer" : "reader";
    for (bool done = false; !done;) {
        cJSON *message = NULL;
        cushare_status status = tool_child_receive(crew->workers[side], deadline, &message);
        if (status == CUSHARE_PEER_LOST) {
            return cs_fail(CUSHARE_PEER_FAULT, "the %s's process crashed or was killed", who);
        }
        CS_TRY(status);
        if (tool_json_get(message, "error") != NULL) {
            cs_set_error("%s: %s", who, tool_json_text(message, "error"));
            status = strstr(cushare_last_error(), cushare_status_name(CUSHARE_PEER_LOST)) != NULL
                         ? CUSHARE_PEER_LOST
                         : CUSHARE_PEER_FAULT;
        }
        absorb(answer, message);
        done = tool_json_get(message, "done") != NULL;
        cJSON_Delete(message);
        CS_TRY(status);
    }
    return CUSHARE_OK;
}

static cushare_status hear_both(bench_crew *crew, cJSON *answer) {
    uint64_t deadline = cs_deadline(crew->timeout_ms);
    bool done[2] = {false, false};
    cs_failure echo = {0};
    while (!done[0] || !done[1]) {
        uint64_t now = cushare_now_ns();
        if (now > deadline) {
            return cs_fail(CUSHARE_TIMEOUT, "no end after %g s; --timeout allows more",
                           (double)crew->timeout_ms / 1000);
        }
        for (size_t side = 0; side < 2; side++) {
            cushare_status status =
                done[side] ? CUSHARE_OK : hear(crew, side, now + LOOK_EVERY_NS, answer);
            /* That worker only lost its peer, who has the cause. */
            if (status == CUSHARE_PEER_LOST) {
                cs_failure_keep(&echo, status);
            } else if (status != CUSHARE_OK && status != CUSHARE_TIMEOUT) {
                return status;
            }
            done[side] = status != CUSHARE_TIMEOUT;
        }
    }
    return echo.status == CUSHARE_OK ? CUSHARE_OK : cs_failure_raise(&echo);
}

static cushare_status finish(bench_crew *crew, cushare_status status, cJSON *answer) {
    tool_json_set(answer, "results", cJSON_CreateArray());
    if (status == CUSHARE_OK) {
        status = hear_both(crew, answer);
    }
    if (status == CUSHARE_OK) {
        return status;
    }
    cs_failure failure = {0};
    cs_failure_keep(&failure, status);
    close_workers(crew, 0);
    return cs_failure_raise(&failure);
}

static cushare_status start_workers(bench_crew *crew, int device) {
    static const char *const arguments[] = {"bench", "--worker", NULL};
    char address[CS_ADDRESS_BYTES];
    cs_format(address, sizeof address, "bench%x%llx", (unsigned)uv_os_getpid(),
              (unsigned long long)cushare_now_ns());
    for (size_t side = 0; side < 2; side++) {
        CS_TRY(tool_child_start(arguments, NULL, &crew->workers[side]));
        cJSON *setup = cJSON_CreateObject();
        tool_json_set_flag(setup, "writer", side == 0);
        tool_json_set_text(setup, "address", address);
        tool_json_set_number(setup, "device", device);
        tool_json_set_flag(setup, "quick", crew->quick);
        CS_TRY(tool_child_send(crew->workers[side], setup));
    }
    return CUSHARE_OK;
}

cushare_status bench_crew_start(bench_crew *crew, int device, cJSON *answer) {
    return finish(crew, start_workers(crew, device), answer);
}

cushare_status bench_crew_run(bench_crew *crew, size_t step, cJSON *answer) {
    cushare_status status = CUSHARE_OK;
    for (size_t side = 0; side < 2 && status == CUSHARE_OK; side++) {
        cJSON *order = cJSON_CreateObject();
        tool_json_set_number(order, "step", (double)step);
        status = tool_child_send(crew->workers[side], order);
    }
    return finish(crew, status, answer);
}
