#include "rig.h"

#include <inttypes.h>
#include <stdlib.h>

const char *rig_address(void) {
    static char address[CS_ADDRESS_BYTES];
    uint64_t hash = 0;
    for (const char *next = test_name(); *next; next++) {
        hash = hash * 1099511628211U + (unsigned char)*next;
    }
    cs_format(address, sizeof address, "platformtest000%016" PRIx64, hash);
    return address;
}

rig *rig_open(bool in_directory) {
    rig *self = calloc(1, sizeof *self);
    CHECK(self);
    self->name_space.directory = in_directory ? test_directory() : NULL;
    CHECK_OK(cs_os_namespace_check(&self->name_space));
    CHECK_OK(cs_os_loop_open(&self->loop));
    return self;
}

static void close_handles(rig_link *end) {
    while (end->handle_count > 0) {
        cs_os_handle_close(&end->handles[--end->handle_count]);
    }
}

void rig_drop(rig_link *end) {
    close_handles(end);
    if (end->link) {
        cs_os_link_close(end->link);
        end->link = NULL;
    }
}

void rig_close(rig *self) {
    rig_drop(&self->client);
    for (size_t i = 0; i < CS_COUNT(self->accepted); i++) {
        rig_drop(&self->accepted[i]);
    }
    if (self->listener) {
        cs_os_listener_close(self->listener);
    }
    cs_os_loop_close(self->loop);
    free(self);
}

static void on_message(void *argument, const char *bytes, size_t length, const cs_handle *handles,
                       size_t handle_count) {
    rig_link *end = argument;
    CHECK(end->link && end->ended == CUSHARE_OK);
    CHECK(!end->numbered ||
          (length == sizeof end->messages && memcmp(bytes, &end->messages, length) == 0));
    close_handles(end);
    memcpy(end->last, bytes, length);
    end->last_length = length;
    for (; end->handle_count < handle_count; end->handle_count++) {
        end->handles[end->handle_count] = handles[end->handle_count];
    }
    if (++end->messages == end->close_after) {
        rig_drop(end);
    }
}

static void on_ended(void *argument, cushare_status why) {
    rig_link *end = argument;
    CHECK(end->link && end->ended == CUSHARE_OK && why != CUSHARE_OK && cushare_last_error()[0]);
    end->ended = why;
}

void rig_start(rig *self, rig_link *end) {
    static const cs_os_link_events events = {on_message, on_ended};
    CHECK_OK(cs_os_link_start(end->link, self->loop, &events, end));
}

static void on_accepted(void *argument, cs_os_link *link) {
    rig *self = argument;
    CHECK(self->accepted_count < CS_COUNT(self->accepted));
    rig_link *end = &self->accepted[self->accepted_count++];
    end->link = link;
    rig_start(self, end);
}

void rig_listen(rig *self) {
    CHECK_OK(cs_os_listen(&self->name_space, rig_address(), self->label, &self->listener));
    CHECK_OK(cs_os_listener_start(self->listener, self->loop, on_accepted, self));
}

void rig_connect(rig *self) {
    CHECK_OK(cs_os_connect(&self->name_space, rig_address(), &self->client.link));
    rig_start(self, &self->client);
}

void rig_send_numbers(cs_os_link *link, size_t count) {
    for (size_t number = 0; number < count; number++) {
        CHECK_OK(cs_os_link_send(link, (const char *)&number, sizeof number, NULL, 0));
    }
}

bool rig_turn(rig *self) {
    cs_os_loop_turn(self->loop, 0);
    return true;
}

size_t rig_count_files(const char *directory) {
    uv_fs_t request;
    int count = uv_fs_scandir(NULL, &request, directory, 0, NULL);
    uv_fs_req_cleanup(&request);
    CHECK(count >= 0);
    return (size_t)count;
}

const char *own_program(void) {
    static char path[CS_PATH_BYTES];
    cs_os_program_path(path, sizeof path);
    CHECK(path[0]);
    return path;
}
