/* The two worker processes, as each sees them. Both run the same code, in step.
 *
 * A worker that fails reports why and exits, and the coordinator starts a fresh pair. It also
 * ends a pair that hangs. So nothing in a worker returns an error or needs a timeout. */
#ifndef BENCH_PAIR_H
#define BENCH_PAIR_H

#include "shared/support.h"

/* Twice a cache line, since CPUs prefetch lines in pairs. */
#define BENCH_LINE_BYTES 128

/* What one side tells the other in an exchange. */
typedef struct bench_note {
    uint64_t value;
    uint64_t extra;
} bench_note;

typedef struct bench_pair {
    bool is_writer;
    const char *address;
    uint64_t exchanges;
    struct bench_mailbox *mailboxes;
    cs_os_loop *loop;
    cs_os_link *link;
    cs_handle arrived;
} bench_pair;

/* Sends the coordinator {key: text}. */
void bench_say(const char *key, const char *text);
/* Reports a failure, and exits. */
_Noreturn void bench_die(const char *format, ...) CS_PRINTF(1, 2);
void bench_must(cushare_status status);
void *bench_allocate(size_t bytes);

void bench_pair_open(bench_pair *pair, bool is_writer, const char *address);
void bench_pair_close(bench_pair *pair);

/* A barrier that swaps notes. */
bench_note bench_exchange(bench_pair *pair, uint64_t value, uint64_t extra);
void bench_meet(bench_pair *pair);
/* Barriers that give both sides the same value. */
uint64_t bench_writers_value(bench_pair *pair, uint64_t value);
uint64_t bench_larger_value(bench_pair *pair, uint64_t value);

/* The writer passes its handle, and the reader gets its own. Each closes what it has. */
void bench_pass_handle(bench_pair *pair, cs_handle *handle);
/* Maps zero-filled memory on both sides. */
void *bench_share_memory(bench_pair *pair, uint64_t bytes);

/* Spins until a counter reaches `target`, and gives the value that it saw. */
uint32_t bench_await(const uint32_t *counter, uint32_t target);

#endif
