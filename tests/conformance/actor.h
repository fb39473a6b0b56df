/* Each process of a case is an actor: one context, with at most one handle of each kind.
 * A command acts on this process's actor when called, and on another's through ASK, so that a
 * case reads from top to bottom however many processes it has. */
#ifndef TEST_ACTOR_H
#define TEST_ACTOR_H

#include "harness.h"

/* Odd sizes, to catch rounding. */
#define FRAME_BYTES 70001
#define BUFFER_BYTES 300007
#define MAX_HELD 8

#define OWNER (test_current_setup()->owner_device)
#define GUEST (test_current_setup()->guest_device)

/* A struct with its size filled in. */
#define SIZED(type, ...) ((type){.struct_size = sizeof(type), __VA_ARGS__})
#define EMPTY(type) ((type){.struct_size = sizeof(type)})

typedef struct actor {
    test_end *end;
    cushare_context *context;
    cushare_stream stream;
    cushare_writer *writer;
    cushare_reader *reader;
    cushare_client *client;
    cushare_buffer *buffer;
    cushare_frame *held[MAX_HELD];
    uint64_t received;                 /* the last frame's sequence */
    uint32_t transports;               /* for the next handle */
    char ticket[CUSHARE_TICKET_BYTES]; /* travels with every ASK and its answer */
} actor;

extern actor me;

/* == Processes == */

typedef void (*command)(int64_t argument);

/* Makes this process's actor, on a GPU or on TEST_HOST. */
void become(int64_t device);
void become_with(int64_t device, const cushare_context_options *options);
/* Meets others in test_directory(), and so has a keeper of its own. */
void become_in_directory(int64_t device);
/* Closes every handle, and the context last. */
void leave(int64_t unused);

/* The body of a process that takes commands; its argument is a device, or NOWHERE for no actor. */
#define NOWHERE (-2)
void obey(void);
test_peer *start(int device);
test_peer *start_in_directory(int device);
void begin(test_peer *peer, command what, int64_t argument);
void complete(const char *where, test_peer *peer);
#define COMPLETE(peer) complete(TEST_HERE, peer)
#define ASK(peer, what, argument) (begin(peer, what, argument), COMPLETE(peer))
#define DISMISS(peer) (test_tell(peer, ""), FINISH(peer))

void allow(int64_t transports);
/* 1 closes the gate on the actor's stream, and 0 opens it. */
void gate(int64_t closed);
void check_cuda_not_loaded(int64_t unused);
/* Of the actor's reader, or else its buffer. */
cushare_connection connection(void);
void check_transport(int64_t transport);
/* PATIENT_MS, or BRIEF_MS if `status` is the one that says the time ran out. */
int64_t time_for(int64_t status);
bool is_ready(cushare_waitable *waitable, int64_t timeout_ms);

/* == Channels. A frame's pattern is its sequence plus its length. == */

enum {
    READ_ALL = 0,
    READ_LATEST = 1,
    READ_FOLLOW = 2,
    READ_HOLD_FOUR = 4,
    READ_ONLY = 8,
    READ_WRITABLE = 16,
    READ_PASS_ON = 32
};

void create_writer(int64_t slots);
void close_writer(int64_t unused);
void wait_readers(int64_t count);
void flush(int64_t unused);
cushare_writer_info writer_info(void);
cushare_connection writer_connection(uint32_t index);
/* Acquires a frame, and fills it as the one with this sequence. */
cushare_frame *fill_frame(uint64_t bytes, uint64_t sequence, cushare_stream stream);
void put_bytes(int64_t bytes);
void put(int64_t count);
/* Publishes a frame for each slot, and checks that the writer then waits. Gives their number. */
int64_t fill_ring(void);
void expect_acquire(int64_t status);
void expect_drain(int64_t status);

void open_reader(int64_t read_flags);
void close_reader(int64_t unused);
void close_client(int64_t unused);
cushare_frame_info frame_info(const cushare_frame *frame);
/* Receives any frame, and checks its bytes. */
cushare_frame *receive(void);
/* Receives and releases the next frames, or the one with this sequence. */
void get(int64_t count);
void get_number(int64_t sequence);
/* Receives the next frame into me.held; checks it again, and releases it. */
void hold(int64_t index);
void let_go(int64_t index);
void expect_receive(int64_t status);

/* Makes this process the writer, and gives a connected reader; or the other way round. */
test_peer *write_to_peer(int64_t slots, int64_t read_flags);
test_peer *read_from_peer(int64_t slots, int64_t read_flags);

/* == Buffers. A version's pattern is its number. == */

void create_buffer(int64_t flags);
void close_buffer(int64_t unused);
cushare_buffer_info buffer_info(void);
void share_name(int64_t unused);
void share_ticket(int64_t ticket_flags);
void open_name(int64_t flags);
void open_ticket(int64_t flags);
void expect_open_ticket(int64_t status);
/* These acquire, and fill or check; end_access() releases. */
void begin_write(int64_t unused);
void begin_read(int64_t version);
void end_access(int64_t unused);
/* Acquires, fills with a pattern that is no version's, and discards. */
void discard_write(int64_t unused);
void write_versions(int64_t count);
void read_version(int64_t version);
void open_read_close(int64_t version);
/* Of a READ for a version that has not been written. */
void expect_newer(int64_t status);
/* Without an acquire, for coherent buffers. */
void poke(int64_t pattern);
void peek(int64_t pattern);

/* Makes this process the creator of a named buffer, and gives a holder; or the other way round. */
test_peer *share_with_peer(int64_t flags);
test_peer *open_from_peer(int64_t flags);

#endif
