/* What the harness's files share. */
#ifndef TEST_INTERNAL_H
#define TEST_INTERNAL_H

#include "harness.h"
#include "platform.h"

#define TEST_EXIT_SKIP 77

/* runner.c */
void test_set_name(const char *name);

/* peers.c */
/* Runs the bodies that the parent asks for, until it has no more. */
int test_serve(int64_t parent_pid);
/* A process that runs one body after another. */
test_peer *test_peer_create(const char *const *environment);
void test_peer_run(test_peer *peer, test_body body, int64_t argument);
/* 0 when the body has returned. Otherwise the peer is freed, and this is how it ended. */
int test_peer_outcome(test_peer *peer, uint64_t deadline);
/* Lets an idle peer exit, frees it, and gives its exit code. */
int test_peer_dismiss(test_peer *peer);
void test_kill_all(void);

/* os_posix.c, os_win32.c */
extern const char test_os_simulated_driver[];
void test_os_die_with_parent(int64_t parent_pid);
void test_os_allow_many_handles(void);
void test_os_freeze(int64_t pid, bool frozen);

#endif
