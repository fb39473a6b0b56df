/* Threads that make, open and close the same few names in the same two contexts, all at once. */
#include "bystanders.h"
#include "scenario.h"
#include "suite.h"

enum { THREADS = 4, NAMES = 2, BYTES = 512 };

typedef struct worker {
    uv_thread_t thread;
    cushare_context *owner, *guest;
    uint64_t random;
} worker;

static uint32_t frames_checked;
static uint32_t versions_checked;

static uint64_t pick(worker *self, uint64_t bound) {
    self->random = cs_hash(&self->random, sizeof self->random);
    return (self->random >> 20) % bound;
}

/* Every byte of a frame or version is the same, and not 0. */
static void check_whole(cushare_context *context, const void *data) {
    unsigned char got[BYTES];
    CHECK_OK(cushare_copy(context, got, data, BYTES, NULL));
    CHECK_OK(cushare_stream_synchronize(context, NULL, PATIENT_MS));
    CHECK(got[0] != 0 && memcmp(got, got + 1, BYTES - 1) == 0);
}

/* Another thread has the name, or has just let go of it. */
static bool has_won(cushare_status status) {
    if (status != CUSHARE_NAME_IN_USE && status != CUSHARE_NOT_FOUND && status != CUSHARE_END) {
        CHECK_OK(status);
    }
    return status == CUSHARE_OK;
}

static void write_channel(worker *self, const char *name, unsigned char *bytes) {
    cushare_writer_options ring = {sizeof ring, BYTES, .slots = 2};
    cushare_writer *writer = NULL;
    if (has_won(cushare_writer_create(self->owner, name, &ring, &writer))) {
        (void)cushare_writer_wait_readers(writer, 1, 10);
        for (uint64_t left = pick(self, 6); left > 0; left--) {
            CHECK_OK(cushare_writer_send(writer, bytes, BYTES, NULL, NULL, PATIENT_MS));
        }
        CHECK_OK(cushare_writer_close(writer));
    }
}

static void read_channel(worker *self, const char *name) {
    cushare_reader_options options = {sizeof options, (cushare_delivery)pick(self, 2)};
    cushare_reader *reader = NULL;
    cushare_frame *frame = NULL;
    if (has_won(cushare_reader_open(self->guest, name, &options, 5, &reader))) {
        bool has_frame = has_won(cushare_reader_receive(reader, NULL, PATIENT_MS, &frame));
        cushare_reader_close(reader);
        if (has_frame) {
            check_whole(self->guest, cushare_frame_data(frame));
            CHECK_OK(cushare_frame_release(frame, NULL));
            cs_add32(&frames_checked, 1);
        }
    }
}

static void read_version(cushare_context *context, cushare_buffer *buffer) {
    CHECK_OK(cushare_buffer_acquire(buffer, CUSHARE_ACCESS_READ, 1, NULL, PATIENT_MS));
    check_whole(context, cushare_buffer_data(buffer));
    cs_add32(&versions_checked, 1);
    cushare_buffer_close(buffer);
}

static void share_buffer(worker *self, const char *name, unsigned char *bytes) {
    cushare_buffer *buffer = NULL;
    cushare_buffer *opened = NULL;
    char ticket[CUSHARE_TICKET_BYTES];
    CHECK_OK(
        cushare_buffer_export(self->owner, bytes, BYTES, CUSHARE_EXPORT_COPY, NULL, NULL, &buffer));
    has_won(cushare_buffer_share(buffer, name));
    CHECK_OK(cushare_buffer_share_ticket(buffer, NULL, PATIENT_MS, ticket));
    cushare_context *context = pick(self, 2) ? self->owner : self->guest;
    CHECK_OK(cushare_buffer_open_ticket(context, ticket, NULL, PATIENT_MS, &opened));
    cushare_buffer_close(buffer);
    read_version(context, opened);
}

static void open_buffer(worker *self, const char *name) {
    cushare_buffer *buffer = NULL;
    cushare_status status = cushare_buffer_open(self->guest, name, NULL, 5, &buffer);
    /* Memory that cannot be exported goes with its creator. */
    if (!(status == CUSHARE_NO_TRANSPORT && test_on(ON_IPC | ON_STAGED)) && has_won(status)) {
        read_version(self->guest, buffer);
    }
}

static void work(void *argument) {
    worker *self = argument;
    for (uint64_t left = setting("CHURN", 60); left > 0; left--) {
        unsigned char bytes[BYTES];
        char name[96];
        uint64_t task = pick(self, 4);
        memset(bytes, (int)(1 + pick(self, 255)), sizeof bytes);
        cs_format(name, sizeof name, "%s-%d-%d", test_name(), task < 2, (int)pick(self, NAMES));
        if (task == 0) {
            write_channel(self, name, bytes);
        } else if (task == 1) {
            read_channel(self, name);
        } else if (task == 2) {
            share_buffer(self, name, bytes);
        } else {
            open_buffer(self, name);
        }
    }
}

static void churn(void) {
    worker workers[THREADS];
    cushare_context *owner = test_owner()->context;
    cushare_context *guest = test_guest()->context;
    seed_random();
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (worker){.owner = owner, .guest = guest, .random = random_below(UINT32_MAX)};
        CHECK_EQUAL(uv_thread_create(&workers[i].thread, work, &workers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        CHECK_EQUAL(uv_thread_join(&workers[i].thread), 0);
    }
    CHECK(versions_checked > 0);
    test_note("  %u frames and %u versions were read", (unsigned)frames_checked,
              (unsigned)versions_checked);
    seams_check_returned(false);
    tally("tasks in racing threads", THREADS * setting("CHURN", 60));
}

const test_case thread_cases[] = {
    {"threads/churn", churn, ON_TRANSPORTS, LONG_LIMIT_S},
    {NULL},
};
