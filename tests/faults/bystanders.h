/* A writer and a reader that must go on working, whatever happens beside them. */
#ifndef FAULTS_BYSTANDERS_H
#define FAULTS_BYSTANDERS_H

#include "harness.h"

#define BYSTANDER_BYTES 5000

typedef struct bystanders {
    test_end *owner, *guest;
    cushare_writer *writer;
    cushare_reader *reader;
    uint64_t sent;
} bystanders;

/* The channel has the name test_name(). `options` may be NULL. */
bystanders bystanders_open(const cushare_context_options *options);
void bystanders_check(bystanders *pair);
void bystanders_close(bystanders *pair);

/* One frame of BYSTANDER_BYTES, with `pattern`. */
cushare_status send_pattern(const test_end *end, cushare_writer *writer, uint64_t pattern,
                            int64_t timeout_ms);
void receive_pattern(const test_end *end, cushare_reader *reader, uint64_t pattern);

#endif
