/* A caller built against an older header has shorter structs, and one built against a newer header
 * has longer ones. The library must touch neither beyond its struct_size. */
#include "require.h"

#include <inttypes.h>
#include <string.h>

#define POISON 0xA5
#define TIMEOUT_MS 60000
#define CALL(call) REQUIRE((call) == CUSHARE_OK)

/* Declares a struct that ends before `field`. What follows would be a wrong value for any option.
 */
#define SHORT(type, name, field)                                                                   \
    type name;                                                                                     \
    memset(&name, POISON, sizeof name);                                                            \
    memset(&name, 0, offsetof(type, field));                                                       \
    name.struct_size = offsetof(type, field)
#define REQUIRE_UNTOUCHED(name) REQUIRE(is_poison(&(name), (name).struct_size, sizeof(name)))

static int is_poison(const void *bytes, size_t from, size_t to) {
    while (from < to && ((const unsigned char *)bytes)[from] == POISON) {
        from++;
    }
    return from == to;
}

static void use_a_channel(cushare_context *context, const char *name) {
    SHORT(cushare_writer_options, writer_options, max_frame_bytes);
    SHORT(cushare_reader_options, reader_options, max_held);
    SHORT(cushare_description, description, metadata);
    writer_options.frame_bytes = 4096;
    cushare_writer *writer;
    cushare_reader *reader;
    cushare_frame *frame;
    CALL(cushare_writer_create(context, name, &writer_options, &writer));
    CALL(cushare_reader_open(context, name, &reader_options, TIMEOUT_MS, &reader));
    CALL(cushare_writer_wait_readers(writer, 1, TIMEOUT_MS));
    CALL(cushare_writer_send(writer, "abc", 4, &description, NULL, TIMEOUT_MS));
    CALL(cushare_reader_receive(reader, NULL, TIMEOUT_MS, &frame));
    REQUIRE(strcmp(cushare_frame_data(frame), "abc") == 0);

    SHORT(cushare_frame_info, frame_info, time_ns);
    SHORT(cushare_writer_info, writer_info, readers_lost);
    SHORT(cushare_connection, connection, peer_status);
    CALL(cushare_frame_get_info(frame, &frame_info));
    CALL(cushare_frame_get_description(frame, &description));
    CALL(cushare_writer_get_info(writer, &writer_info));
    CALL(cushare_reader_get_connection(reader, &connection));
    REQUIRE(frame_info.sequence == 1 && writer_info.published == 1);
    REQUIRE(connection.transport == CUSHARE_TRANSPORT_HOST);
    REQUIRE_UNTOUCHED(frame_info);
    REQUIRE_UNTOUCHED(description);
    REQUIRE_UNTOUCHED(writer_info);
    REQUIRE_UNTOUCHED(connection);
    CALL(cushare_frame_release(frame, NULL));
    cushare_reader_close(reader);
    CALL(cushare_writer_close(writer));
}

static void use_a_buffer(cushare_context *context) {
    SHORT(cushare_buffer_options, buffer_options, transports);
    SHORT(cushare_ticket_options, ticket_options, bytes);
    SHORT(cushare_open_options, open_options, flags);
    SHORT(cushare_ticket_details, details, expires_unix_ms);
    SHORT(cushare_buffer_info, info, version);
    ticket_options.offset = 256;
    cushare_buffer *made;
    cushare_buffer *opened;
    char ticket[CUSHARE_TICKET_BYTES];
    CALL(cushare_buffer_create(context, 1024, &buffer_options, &made));
    CALL(cushare_buffer_share_ticket(made, &ticket_options, TIMEOUT_MS, ticket));
    CALL(cushare_ticket_info(ticket, &details));
    CALL(cushare_buffer_open_ticket(context, ticket, &open_options, TIMEOUT_MS, &opened));
    CALL(cushare_buffer_get_info(opened, &info));
    REQUIRE(details.bytes == 768 && info.offset == 256 && info.id == details.buffer_id);
    REQUIRE_UNTOUCHED(details);
    REQUIRE_UNTOUCHED(info);
    cushare_buffer_close(opened);
    cushare_buffer_close(made);
}

static void use_longer_options(cushare_context *context) {
    struct {
        cushare_buffer_options known;
        uint64_t added;
    } options = {.known.struct_size = sizeof options};
    cushare_buffer *buffer;
    CALL(cushare_buffer_create(context, 1, &options.known, &buffer));
    cushare_buffer_close(buffer);
    options.added = 1;
    REQUIRE(cushare_buffer_create(context, 1, &options.known, &buffer) == CUSHARE_INVALID_ARGUMENT);
    REQUIRE(strstr(cushare_last_error(), "upgrade"));
}

int main(void) {
    SHORT(cushare_context_options, options, device);
    SHORT(cushare_context_info, info, device);
    options.location = CUSHARE_LOCATION_HOST;
    cushare_context *context;
    CALL(cushare_context_create(&options, &context));
    CALL(cushare_context_get_info(context, &info));
    REQUIRE(info.location == CUSHARE_LOCATION_HOST);
    REQUIRE_UNTOUCHED(info);

    char name[64];
    snprintf(name, sizeof name, "short-structs-%" PRIu64, cushare_now_ns());
    use_a_channel(context, name);
    use_a_buffer(context);
    use_longer_options(context);
    cushare_context_close(context);
    return 0;
}
