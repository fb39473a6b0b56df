/* A durable buffer with several copies: its loader, a reader that takes the name over once the
 * loader has gone, and its keeper. */
#include "scenario.h"

enum { LOADER, READER, KEEPER };
enum { VERSIONS = 4 };

static uint64_t buffer_bytes(void) {
    return is_under_load() ? large_payload_bytes() : 8 * CS_KIB;
}

static uint64_t version_now(void) {
    cushare_buffer_info info = {sizeof info};
    CHECK_OK(cushare_buffer_get_info(my.buffer, &info));
    return info.version;
}

static bool write_version(void) {
    uint64_t next = version_now() + 1;
    TRY(cushare_buffer_acquire(my.buffer,
                               next % 2 ? CUSHARE_ACCESS_OVERWRITE : CUSHARE_ACCESS_WRITE, 0,
                               my.stream, PATIENT_MS));
    NEED(payload_fill(cushare_buffer_data(my.buffer), buffer_bytes(), next));
    TRY(cushare_buffer_release(my.buffer, my.stream));
    return true;
}

static bool read_version(uint64_t least, uint64_t *version) {
    TRY(cushare_buffer_acquire(my.buffer, CUSHARE_ACCESS_READ, least, my.stream, PATIENT_MS));
    CHECK(version_now() >= cs_max(least, *version));
    *version = version_now();
    NEED(payload_check(my.context, cushare_buffer_data(my.buffer), buffer_bytes(), *version));
    TRY(cushare_buffer_release(my.buffer, *version % 8 == 2 ? CUSHARE_STREAM_UNKNOWN : my.stream));
    return true;
}

static bool load(void) {
    cushare_buffer_options options = {sizeof options, CUSHARE_BUFFER_DURABLE, .keeper = test_name(),
                                      .max_copies = 3};
    if (test_on(ON_IMPORT_FAILS)) { /* or the reader could not take over */
        options.transports = CUSHARE_TRANSPORT_STAGED;
    }
    WAIT_UNTIL(has_joined_or_left(KEEPER));
    TRY(cushare_buffer_create(my.context, buffer_bytes(), &options, &my.buffer));
    NEED(write_version());
    TRY(cushare_buffer_share(my.buffer, test_name()));
    cs_store32(&board->is_served, 1);
    cs_store32(&board->has_joined[LOADER], 1);
    WAIT_UNTIL(has_joined_or_left(READER));
    for (uint64_t version = 1; !is_last(version, VERSIONS);) {
        NEED(write_version() && read_version(version + 1, &version));
        cs_store64(&board->complete, version);
    }
    return true;
}

static bool open_name(uint32_t flags) {
    cushare_open_options options = {sizeof options, flags};
    TRY(cushare_buffer_open(my.context, test_name(), &options, flags ? 1000 : 0, &my.buffer));
    return true;
}

/* What the loader completed must be there, whatever became of it. Then the reader goes on in its
 * place. */
static bool follow(void) {
    uint64_t version = 0;
    WAIT_UNTIL(cs_load32(&board->is_served) || is_done(LOADER));
    if (!cs_load32(&board->is_served)) {
        return true;
    }
    NEED(open_name(0));
    cs_store32(&board->has_joined[READER], 1);
    for (bool is_last_look = false; !is_last_look; cs_os_thread_yield()) {
        is_last_look = is_done(LOADER);
        NEED(read_version(cs_load64(&board->complete), &version));
    }
    DO(cushare_buffer_close(my.buffer));
    my.buffer = NULL;
    return open_name(CUSHARE_BUFFER_TAKE_OVER) && write_version() &&
           read_version(version + 1, &version);
}

static bool have_guests_left(void) {
    DO((void)0); /* a moment at which the runner can strike */
    return is_done(LOADER) && is_done(READER);
}

static bool keep(void) {
    TRY(cushare_keeper_start(my.context, test_name()));
    cs_store32(&board->has_joined[KEEPER], 1);
    WAIT_UNTIL(have_guests_left());
    return true;
}

const scenario copies_scenario = {
    "copies",
    {{"loader", load, 1 << KEEPER}, {"reader", follow, 1 << KEEPER}, {"keeper", keep, 0, true}},
    true};
