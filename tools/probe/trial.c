#include "trial.h"
#include "shared/print.h"

/* Each hang costs a whole timeout, and a machine can have hundreds of trials. */
enum { MAX_HANGS = 4 };

typedef struct trial {
    probe_workers *workers;
    cJSON *details;
    cJSON *failure; /* the first */
} trial;

/* Waits for an answer. A failure is kept; any other answer is returned, for deleting. */
static cJSON *await(trial *self, probe_role role) {
    cJSON *answer = probe_answer(self->workers, role);
    if (probe_status(answer) == CUSHARE_OK) {
        return answer;
    }
    /* A crash explains the other worker's failure better than that one does. */
    bool explains_more = tool_json_get(answer, "lost") && !tool_json_get(self->failure, "lost");
    if (!self->failure || explains_more) {
        cJSON_Delete(self->failure);
        self->failure = answer;
    } else {
        cJSON_Delete(answer);
    }
    return NULL;
}

static void step(trial *self, probe_role role, const char *name) {
    if (!self->failure) {
        probe_order(self->workers, role, name, self->details);
        cJSON_Delete(await(self, role));
    }
}

static void order_entry(trial *self, probe_role role, probe_place place) {
    tool_json_set_number(self->details, "device", place.device);
    tool_json_set_flag(self->details, "keep", place.device >= 0 && !place.exclusive);
    probe_order(self->workers, role, "enter", self->details);
}

static cJSON *await_entry(trial *self, probe_role role) {
    cJSON *answer = await(self, role);
    if (!answer && !tool_json_get(self->failure, "shut_out")) {
        tool_json_set_text(self->failure, "shut_out", role == PROBE_OWNER ? "owner" : "guest");
    }
    return answer;
}

static void enter_both(trial *self, probe_place owner, probe_place guest) {
    /* A context takes long to make, so both start at once, unless they would race for a card. */
    bool together = !owner.exclusive && !guest.exclusive;
    order_entry(self, PROBE_OWNER, owner);
    if (together) {
        order_entry(self, PROBE_GUEST, guest);
    }
    cJSON_Delete(await_entry(self, PROBE_OWNER));
    if (!together && !self->failure) {
        order_entry(self, PROBE_GUEST, guest);
    } else if (!together) {
        return;
    }
    cJSON_Delete(await_entry(self, PROBE_GUEST));
}

static cJSON *stream(trial *self) {
    probe_order(self->workers, PROBE_OWNER, "write", self->details);
    probe_order(self->workers, PROBE_GUEST, "check", self->details);
    cJSON *written = await(self, PROBE_OWNER);
    cJSON *checked = await(self, PROBE_GUEST);
    if (tool_json_flag(written, "unpinned")) {
        tool_json_set_flag(checked, "unpinned", true);
    }
    cJSON_Delete(written);
    return checked;
}

static cJSON *finish(trial *self, cJSON *outcome) {
    bool present[2];
    for (int role = PROBE_OWNER; role <= PROBE_GUEST; role++) {
        present[role] = self->workers->each[role].child != NULL;
        if (present[role]) {
            probe_order(self->workers, (probe_role)role, "leave", NULL);
        }
    }
    for (int role = PROBE_OWNER; role <= PROBE_GUEST; role++) {
        if (present[role]) {
            cJSON_Delete(await(self, (probe_role)role));
        }
    }
    cJSON_Delete(self->details);
    if (self->failure) {
        cJSON_Delete(outcome);
        return self->failure;
    }
    return outcome;
}

cJSON *probe_trial(probe_workers *workers, probe_place owner, probe_place guest,
                   uint32_t transports) {
    if (workers->hangs >= MAX_HANGS && owner.device != TOOL_DEVICE_HOST) {
        cJSON *answer = cJSON_CreateObject();
        tool_json_set_number(answer, "status", CUSHARE_TIMEOUT);
        tool_json_set_text(answer, "lost", "hung");
        tool_json_set_text(answer, "error", "not tried, since earlier trials hung");
        return answer;
    }
    trial self = {.workers = workers, .details = cJSON_CreateObject()};
    char name[64];
    tool_unique_name(name, sizeof name, "cushare-probe");
    tool_json_set_text(self.details, "name", name);
    tool_json_set_number(self.details, "transports", transports);
    enter_both(&self, owner, guest);
    step(&self, PROBE_OWNER, "create");
    step(&self, PROBE_GUEST, "open");
    return finish(&self, self.failure ? NULL : stream(&self));
}

cJSON *probe_trial_with_writer(probe_workers *workers, probe_place guest, const char *name) {
    trial self = {.workers = workers, .details = cJSON_CreateObject()};
    tool_json_set_text(self.details, "name", name);
    order_entry(&self, PROBE_GUEST, guest);
    cJSON *entered = await_entry(&self, PROBE_GUEST);
    cJSON *outcome = NULL;
    if (entered) {
        probe_order(workers, PROBE_GUEST, "connect", self.details);
        outcome = await(&self, PROBE_GUEST);
        tool_json_set_text(outcome, "host_reason", tool_json_text(entered, "host_reason"));
    }
    cJSON_Delete(entered);
    return finish(&self, outcome);
}
