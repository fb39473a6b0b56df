/* Times issuing, opening and closing a range of a known segment against a bare round trip on a
 * socket between the same two processes, in turns. Passing the ticket's text is not timed. */
#include "measure.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TURNS = 21, BATCH = 500, RANGE_BYTES = 1024 };

static char tickets[BATCH][CUSHARE_TICKET_BYTES];

static void put(int peer, const void *bytes, size_t size) {
    if (write(peer, bytes, size) != (ssize_t)size) {
        _exit(1);
    }
}

static void get(int peer, void *bytes, size_t size) {
    if (read(peer, bytes, size) != (ssize_t)size) {
        _exit(1);
    }
}

static double microseconds_each(uint64_t start_ns) {
    return (double)(cushare_now_ns() - start_ns) / 1e3 / BATCH;
}

static void hold(cushare_context *context, int peer) {
    for (int turn = 0; turn < TURNS; turn++) {
        get(peer, tickets, sizeof tickets);
        uint64_t start = cushare_now_ns();
        for (int i = 0; i < BATCH; i++) {
            cushare_buffer *range;
            check(cushare_buffer_open_ticket(context, tickets[i], NULL, 10000, &range));
            check(cushare_buffer_close_after(range, NULL));
        }
        double each = microseconds_each(start);
        put(peer, &each, sizeof each);
        for (int i = 0; i < BATCH; i++) {
            get(peer, tickets[0], CUSHARE_TICKET_BYTES);
            put(peer, tickets[0], CUSHARE_TICKET_BYTES);
        }
    }
}

static double time_ranges(cushare_pool *pool, int peer, cushare_connection *connection) {
    cushare_buffer_options options = {sizeof options, .flags = CUSHARE_BUFFER_UNINITIALIZED};
    uint64_t start = cushare_now_ns();
    for (int i = 0; i < BATCH; i++) {
        cushare_buffer *range;
        check(cushare_pool_allocate(pool, RANGE_BYTES, &options, 0, &range));
        check(cushare_buffer_share_ticket(range, NULL, 0, tickets[i]));
        check(i ? CUSHARE_OK : cushare_buffer_get_connection(range, connection));
        check(cushare_buffer_close_after(range, NULL));
    }
    double issuing = microseconds_each(start);
    double opening = 0;
    put(peer, tickets, sizeof tickets);
    get(peer, &opening, sizeof opening);
    return issuing + opening;
}

static double time_round_trips(int peer) {
    uint64_t start = cushare_now_ns();
    for (int i = 0; i < BATCH; i++) {
        put(peer, tickets[0], CUSHARE_TICKET_BYTES);
        get(peer, tickets[0], CUSHARE_TICKET_BYTES);
    }
    return microseconds_each(start);
}

static void lend(cushare_context *context, int peer) {
    cushare_pool *pool;
    cushare_connection connection = {sizeof connection};
    double ranges[TURNS];
    double round_trips[TURNS];
    check(cushare_pool_create(context, NULL, &pool));
    for (int turn = 0; turn < TURNS; turn++) {
        ranges[turn] = time_ranges(pool, peer, &connection);
        round_trips[turn] = time_round_trips(peer);
    }
    cushare_pool_close(pool);
    print_report(&(row){"range", cushare_transport_name(connection.transport), RANGE_BYTES, "us",
                        median(ranges, TURNS), median(round_trips, TURNS),
                        "a round trip on a socket", .at_most = 3},
                 1);
}

int main(void) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) {
        perror("ranges: socketpair");
        return 1;
    }
    pid_t child = fork();
    if (child < 0) {
        perror("ranges: fork");
        return 1;
    }
    close(ends[child == 0]);
    cushare_context *context;
    check(cushare_context_create(NULL, &context));
    (child ? lend : hold)(context, ends[child != 0]);
    cushare_context_close(context);
    int status = 0;
    return child && (waitpid(child, &status, 0) < 0 || status != 0);
}
