/* Times requests on the host: a round trip against a hand-off each way on two channels, a
 * streamed part against a channel's frame, the rate with 64 client processes, and the CPU time that
 * idle clients cost. */
#include "measure.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum {
    TURNS = 21,
    TRIPS = 5000,
    ITEMS = 20000,
    RATE_TURNS = 5,
    FEW = 4,
    MANY = 64,
    BYTES = 4096,
    PATIENCE = 30000
};
#define STRETCH_NS UINT64_C(300000000)

static char name[64], there[64], back[64], crowded[64], streamed[64], frames[64];
/* Clients with a lower number make calls. The others sleep until SIGUSR1. */
static volatile int *active;

static cushare_context *host_context(void) {
    cushare_context *context;
    check(cushare_context_create(
        &(cushare_context_options){sizeof(cushare_context_options), CUSHARE_LOCATION_HOST},
        &context));
    return context;
}

static void publish(cushare_frame *frame, uint64_t number) {
    *(uint64_t *)cushare_frame_data(frame) = number;
    check(cushare_frame_publish(frame, NULL));
}

static uint64_t read_and_release(cushare_frame *frame) {
    uint64_t number = *(const uint64_t *)cushare_frame_data(frame);
    check(cushare_frame_release(frame, NULL));
    return number;
}

static void answer(cushare_frame *request) {
    cushare_frame *reply;
    check(cushare_frame_acquire_reply(request, BYTES, NULL, NULL, &reply));
    publish(reply, *(const uint64_t *)cushare_frame_data(request));
    check(cushare_frame_release(request, NULL));
}

static void call(cushare_client *client, uint64_t number) {
    cushare_frame *frame;
    uint64_t any = 0;
    check(cushare_client_acquire(client, BYTES, NULL, NULL, PATIENCE, &frame));
    publish(frame, number);
    check(cushare_client_receive(client, &any, NULL, PATIENCE, &frame));
    require(read_and_release(frame) == number, "a wrong reply came");
}

static void connect_channels(cushare_context *context, const char *out, const char *in,
                             cushare_writer **writer, cushare_reader **reader) {
    check(cushare_writer_create(context, out, NULL, writer));
    check(cushare_reader_open(context, in, NULL, PATIENCE, reader));
    check(cushare_writer_wait_readers(*writer, 1, PATIENCE));
}

static void echo(void) {
    cushare_context *context = host_context();
    cushare_reader_options options = {sizeof options, .serves_requests = 1};
    cushare_reader *server, *reader;
    cushare_writer *writer;
    cushare_frame *in, *out;
    check(cushare_reader_create(context, name, &options, &server));
    connect_channels(context, back, there, &writer, &reader);
    for (int turn = 0; turn < TURNS; turn++) {
        for (int i = 0; i < TRIPS; i++) {
            check(cushare_reader_receive(server, NULL, PATIENCE, &in));
            answer(in);
        }
        for (int i = 0; i < TRIPS; i++) {
            check(cushare_reader_receive(reader, NULL, PATIENCE, &in));
            check(cushare_writer_acquire(writer, BYTES, NULL, PATIENCE, &out));
            publish(out, *(const uint64_t *)cushare_frame_data(in));
            check(cushare_frame_release(in, NULL));
        }
    }
}

static row time_round_trips(cushare_context *context) {
    cushare_client *client;
    cushare_writer *writer;
    cushare_reader *reader;
    cushare_frame *frame;
    double calls[TURNS], pairs[TURNS];
    check(cushare_client_open(context, name, NULL, PATIENCE, &client));
    connect_channels(context, there, back, &writer, &reader);
    for (int turn = 0; turn < TURNS; turn++) {
        uint64_t start = cushare_now_ns();
        for (uint64_t i = 0; i < TRIPS; i++) {
            call(client, i);
        }
        uint64_t middle = cushare_now_ns();
        for (uint64_t i = 0; i < TRIPS; i++) {
            check(cushare_writer_acquire(writer, BYTES, NULL, PATIENCE, &frame));
            publish(frame, i);
            check(cushare_reader_receive(reader, NULL, PATIENCE, &frame));
            require(read_and_release(frame) == i, "a wrong frame came");
        }
        calls[turn] = (double)(middle - start) / 1e3 / TRIPS;
        pairs[turn] = (double)(cushare_now_ns() - middle) / 1e3 / TRIPS;
    }
    cushare_client_close(client);
    cushare_reader_close(reader);
    check(cushare_writer_close(writer));
    return (row){"request",
                 "host",
                 BYTES,
                 "us",
                 median(calls, TURNS),
                 median(pairs, TURNS),
                 "a channel each way",
                 .at_most = 1.25};
}

/* Each turn has two requests: one for a run of parts, and one for as many frames on a channel. */
static void send_items(void) {
    static uint64_t item[BYTES / sizeof(uint64_t)];
    cushare_context *context = host_context();
    cushare_reader_options options = {sizeof options, .serves_requests = 1};
    cushare_reader *server;
    cushare_writer *writer;
    cushare_frame *request;
    check(cushare_reader_create(context, streamed, &options, &server));
    check(cushare_writer_create(context, frames, NULL, &writer));
    check(cushare_writer_wait_readers(writer, 1, PATIENCE));
    for (int turn = 0; turn < TURNS; turn++) {
        check(cushare_reader_receive(server, NULL, PATIENCE, &request));
        for (item[0] = 0; item[0] < ITEMS; item[0]++) {
            check(cushare_frame_send_part(request, item, BYTES, NULL, NULL, PATIENCE));
        }
        answer(request);
        check(cushare_reader_receive(server, NULL, PATIENCE, &request));
        answer(request);
        for (item[0] = 0; item[0] < ITEMS; item[0]++) {
            check(cushare_writer_send(writer, item, BYTES, NULL, NULL, PATIENCE));
        }
    }
}

static row time_parts(cushare_context *context) {
    cushare_client_options options = {sizeof options, .takes_parts = 1};
    cushare_client *client;
    cushare_reader *reader;
    cushare_frame *frame;
    double parts[TURNS], plain[TURNS];
    check(cushare_client_open(context, streamed, &options, PATIENCE, &client));
    check(cushare_reader_open(context, frames, NULL, PATIENCE, &reader));
    for (int turn = 0; turn < TURNS; turn++) {
        uint64_t request, last = ITEMS, start = cushare_now_ns();
        check(cushare_client_send(client, &last, sizeof last, NULL, NULL, PATIENCE, &request));
        /* The reply repeats the request, and so carries on the numbers of the parts. */
        for (uint64_t i = 0; i <= last; i++) {
            check(cushare_client_receive(client, &request, NULL, PATIENCE, &frame));
            require(read_and_release(frame) == i, "a wrong part came");
        }
        uint64_t middle = cushare_now_ns();
        call(client, 0);
        for (uint64_t i = 0; i < ITEMS; i++) {
            check(cushare_reader_receive(reader, NULL, PATIENCE, &frame));
            require(read_and_release(frame) == i, "a wrong frame came");
        }
        parts[turn] = (double)(middle - start) / 1e3 / ITEMS;
        plain[turn] = (double)(cushare_now_ns() - middle) / 1e3 / ITEMS;
    }
    cushare_connection of_parts = {.struct_size = sizeof of_parts}, of_frames = of_parts;
    check(cushare_client_get_connection(client, &of_parts));
    check(cushare_reader_get_connection(reader, &of_frames));
    require(of_parts.transport == CUSHARE_TRANSPORT_HOST &&
                of_frames.transport == CUSHARE_TRANSPORT_HOST,
            "the transport is not host");
    cushare_client_close(client);
    cushare_reader_close(reader);
    return (row){"request_part",
                 "host",
                 BYTES,
                 "us",
                 median(parts, TURNS),
                 median(plain, TURNS),
                 "a channel's frame",
                 .at_most = 1.25};
}

static void keep_calling(int number, const sigset_t *wake) {
    cushare_client *client = NULL;
    for (uint64_t count = 0;; count++) {
        for (int signal_number; number >= *active;) {
            sigwait(wake, &signal_number);
        }
        if (!client) {
            check(cushare_client_open(host_context(), crowded, NULL, PATIENCE, &client));
        }
        call(client, count);
    }
}

/* Gives the requests a second. */
static double serve(cushare_reader *server, const pid_t *clients, int count, uint64_t nanoseconds) {
    *active = count;
    for (int i = 0; i < count; i++) {
        kill(clients[i], SIGUSR1);
    }
    uint64_t served = 0, start = cushare_now_ns();
    while (cushare_now_ns() - start < nanoseconds) {
        cushare_frame *request;
        if (cushare_reader_receive(server, NULL, (int64_t)(nanoseconds / 1000000), &request) ==
            CUSHARE_OK) {
            answer(request);
            served++;
        }
    }
    return (double)served * 1e9 / (double)(cushare_now_ns() - start);
}

static double cpu_seconds(const pid_t *clients) {
    double total = 0;
    for (int i = 0; i <= MANY; i++) {
        clockid_t clock;
        struct timespec time;
        require(clock_getcpuclockid(i < MANY ? clients[i] : 0, &clock) == 0 &&
                    clock_gettime(clock, &time) == 0,
                "a client has gone");
        total += (double)time.tv_sec + (double)time.tv_nsec / 1e9;
    }
    return total;
}

/* Of one core, for the server and all the clients together. */
static double idle_percent(cushare_reader *server, const pid_t *clients) {
    serve(server, clients, 0, STRETCH_NS);
    double before = cpu_seconds(clients);
    serve(server, clients, 0, 1000000000);
    return (cpu_seconds(clients) - before) * 100;
}

static pid_t start_child(void) {
    pid_t child = fork();
    require(child >= 0, "cannot fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
    return child;
}

int main(void) {
    snprintf(name, sizeof name, "bench-%d", (int)getpid());
    snprintf(there, sizeof there, "there-%d", (int)getpid());
    snprintf(back, sizeof back, "back-%d", (int)getpid());
    snprintf(crowded, sizeof crowded, "crowded-%d", (int)getpid());
    snprintf(streamed, sizeof streamed, "streamed-%d", (int)getpid());
    snprintf(frames, sizeof frames, "frames-%d", (int)getpid());
    active = mmap(NULL, sizeof *active, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(active != MAP_FAILED, "cannot map a page");
    sigset_t wake;
    sigemptyset(&wake);
    sigaddset(&wake, SIGUSR1);
    sigprocmask(SIG_BLOCK, &wake, NULL);
    pid_t clients[MANY];
    for (int i = 0; i < MANY; i++) {
        if ((clients[i] = start_child()) == 0) {
            keep_calling(i, &wake);
        }
    }
    if (start_child() == 0) {
        echo();
        send_items();
        for (;;) {
            pause();
        }
    }

    cushare_context *context = host_context();
    row trip = time_round_trips(context);
    row part = time_parts(context);
    cushare_reader_options options = {sizeof options, .serves_requests = 1};
    cushare_reader *server;
    check(cushare_reader_create(context, crowded, &options, &server));
    double alone = idle_percent(server, clients);
    /* Before the others connect, so that the baseline does not pay for them. */
    double few[RATE_TURNS], many[RATE_TURNS];
    serve(server, clients, FEW, STRETCH_NS);
    for (int turn = 0; turn < RATE_TURNS; turn++) {
        few[turn] = serve(server, clients, FEW, STRETCH_NS);
    }
    serve(server, clients, MANY, 4 * STRETCH_NS);
    for (int turn = 0; turn < RATE_TURNS; turn++) {
        many[turn] = serve(server, clients, MANY, STRETCH_NS);
    }
    const row rows[] = {
        trip,
        part,
        {"request_64_clients", "host", BYTES, "requests/s", median(many, RATE_TURNS),
         median(few, RATE_TURNS), "4 clients, which spin where 64 sleep"},
        {"request_idle_cpu", "host", BYTES, "%", idle_percent(server, clients), alone,
         "a server with no clients"},
    };
    print_report(rows, sizeof rows / sizeof *rows);
    return 0;
}
