/* Times a request beside many idle clients, and a job beside many idle workers, each against the
 * same beside three. One thread plays both ends, so that no scheduler is involved. */
#include "measure.h"

#include <sys/resource.h>
#include <unistd.h>

enum {
    TURNS = 11,
    ROUNDS = 20000,
    FEW = 4,
    BYTES = 8,
    PATIENCE = 30000,
    DESCRIPTORS = 19500 /* for both ends of every peer */
};

typedef struct crowd {
    cushare_reader *server;
    cushare_client *clients[CUSHARE_MAX_WRITERS];
    cushare_writer *queue;
    int worker_count;
    cushare_reader *workers[CUSHARE_MAX_READERS];
} crowd;

static void check_and_release(cushare_frame *frame, uint64_t number) {
    require(*(const uint64_t *)cushare_frame_data(frame) == number, "a wrong frame came");
    check(cushare_frame_release(frame, NULL));
}

static void make_request(const crowd *self, uint64_t number) {
    uint64_t request;
    cushare_frame *frame;
    check(cushare_client_send(self->clients[0], &number, BYTES, NULL, NULL, PATIENCE, &request));
    check(cushare_reader_receive(self->server, NULL, PATIENCE, &frame));
    check(cushare_frame_reply(frame, cushare_frame_data(frame), BYTES, NULL, NULL));
    check_and_release(frame, number);
    check(cushare_client_receive(self->clients[0], &request, NULL, PATIENCE, &frame));
    check_and_release(frame, number);
}

static void ask_for_job(cushare_reader *worker) {
    cushare_frame *frame;
    require(cushare_reader_receive(worker, NULL, 0, &frame) == CUSHARE_TIMEOUT, "a stray job came");
}

/* Every worker has asked, so they get the jobs in turn. */
static void run_job(const crowd *self, uint64_t number) {
    cushare_reader *worker = self->workers[number % (uint64_t)self->worker_count];
    cushare_frame *frame;
    check(cushare_writer_send(self->queue, &number, BYTES, NULL, NULL, PATIENCE));
    check(cushare_reader_receive(worker, NULL, PATIENCE, &frame));
    check_and_release(frame, number);
    ask_for_job(worker);
}

static void name_crowd(char *name, size_t size, const char *kind, int count) {
    snprintf(name, size, "bench-%d-%s-%d", (int)getpid(), kind, count);
}

static void require_host(const cushare_connection *connection) {
    require(connection->transport == CUSHARE_TRANSPORT_HOST, "the transport is not host");
}

static void open_clients(cushare_context *context, crowd *self, int count) {
    char name[64];
    cushare_connection connection = {sizeof connection};
    name_crowd(name, sizeof name, "clients", count);
    cushare_reader_options options = {sizeof options, .serves_requests = 1};
    check(cushare_reader_create(context, name, &options, &self->server));
    for (int i = 0; i < count; i++) {
        check(cushare_client_open(context, name, NULL, PATIENCE, &self->clients[i]));
        check(cushare_client_get_connection(self->clients[i], &connection));
        require_host(&connection);
    }
}

static void open_workers(cushare_context *context, crowd *self, int count) {
    char name[64];
    cushare_connection connection = {sizeof connection};
    self->worker_count = count;
    name_crowd(name, sizeof name, "workers", count);
    cushare_writer_options options = {sizeof options, .queue = 1};
    check(cushare_writer_create(context, name, &options, &self->queue));
    for (int i = 0; i < count; i++) {
        check(cushare_reader_open(context, name, NULL, PATIENCE, &self->workers[i]));
        check(cushare_reader_get_connection(self->workers[i], &connection));
        require_host(&connection);
        ask_for_job(self->workers[i]);
    }
}

static row compare(const char *name, const crowd *crowds, void (*round)(const crowd *, uint64_t),
                   const char *baseline) {
    double times[2][TURNS];
    for (uint64_t turn = 0; turn < TURNS; turn++) {
        for (int side = 0; side < 2; side++) {
            uint64_t start = cushare_now_ns();
            for (uint64_t i = 0; i < ROUNDS; i++) {
                round(&crowds[side], turn * ROUNDS + i);
            }
            times[side][turn] = (double)(cushare_now_ns() - start) / 1e3 / ROUNDS;
        }
    }
    return (row){name,    "host", BYTES, "us", median(times[1], TURNS), median(times[0], TURNS),
                 baseline};
}

int main(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    if (limit.rlim_max < DESCRIPTORS || setrlimit(RLIMIT_NOFILE, &limit) != 0) {
        fprintf(stderr, "benchmark: too few descriptors; raise the limit with ulimit -Hn\n");
        return 77;
    }
    cushare_context *context;
    cushare_context_options options = {sizeof options, CUSHARE_LOCATION_HOST};
    check(cushare_context_create(&options, &context));
    static crowd clients[2], workers[2];
    open_clients(context, &clients[0], FEW);
    open_clients(context, &clients[1], CUSHARE_MAX_WRITERS);
    open_workers(context, &workers[0], FEW);
    open_workers(context, &workers[1], CUSHARE_MAX_READERS);
    row rows[] = {compare("request_1023_idle", clients, make_request, "beside 3 idle clients"),
                  compare("queue_255_idle", workers, run_job, "beside 3 idle workers")};
    rows[0].at_most = 1.1;
    print_report(rows, sizeof rows / sizeof *rows);
    return 0;
}
