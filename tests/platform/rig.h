/* A loop that a test turns by hand, and links that record what happens to them. */
#ifndef PLATFORM_RIG_H
#define PLATFORM_RIG_H

#include "harness.h"
#include "platform.h"

typedef struct rig_link {
    cs_os_link *link;
    size_t messages;
    size_t close_after; /* this many messages, from within the callback; 0 for never */
    bool numbered;      /* each message must be its number, from 0 */
    cushare_status ended;
    char last[CS_MAX_MESSAGE_BYTES];
    size_t last_length;
    cs_handle handles[CS_MAX_MESSAGE_HANDLES];
    size_t handle_count;
} rig_link;

typedef struct rig {
    cs_os_loop *loop;
    cs_os_namespace name_space;
    const char *label;
    cs_os_listener *listener;
    rig_link accepted[4];
    size_t accepted_count;
    rig_link client;
} rig;

/* The address that all processes of this case share. */
const char *rig_address(void);
/* In test_directory() if `in_directory`. */
rig *rig_open(bool in_directory);
void rig_close(rig *self);
void rig_listen(rig *self);
void rig_connect(rig *self);
void rig_start(rig *self, rig_link *end);
void rig_drop(rig_link *end);
void rig_send_numbers(cs_os_link *link, size_t count);
/* Runs the loop once, and gives true. */
bool rig_turn(rig *self);
#define TURN_UNTIL(self, condition) EVENTUALLY(rig_turn(self) && (condition))
size_t rig_count_files(const char *directory);

/* What the program does when started as `PROGRAM --child MODE ARGUMENT...`. */
int child_main(char **arguments);
const char *own_program(void);

extern const test_case link_cases[], listener_cases[], primitive_cases[], process_cases[];
extern const test_case os_cases[], user_cases[];

#endif
