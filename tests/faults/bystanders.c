#include "bystanders.h"

cushare_status send_pattern(const test_end *end, cushare_writer *writer, uint64_t pattern,
                            int64_t timeout_ms) {
    cushare_frame *frame = NULL;
    cushare_status status =
        cushare_writer_acquire(writer, BYSTANDER_BYTES, end->stream, timeout_ms, &frame);
    if (status != CUSHARE_OK) {
        return status;
    }
    test_fill(end, cushare_frame_data(frame), BYSTANDER_BYTES, pattern, end->stream);
    return cushare_frame_publish(frame, end->stream);
}

void receive_pattern(const test_end *end, cushare_reader *reader, uint64_t pattern) {
    cushare_frame *frame = NULL;
    CHECK_OK(cushare_reader_receive(reader, end->stream, PATIENT_MS, &frame));
    CHECK_PATTERN(end, cushare_frame_data(frame), BYSTANDER_BYTES, pattern);
    CHECK_OK(cushare_frame_release(frame, end->stream));
}

bystanders bystanders_open(const cushare_context_options *options) {
    const test_setup *setup = test_current_setup();
    bystanders pair = {test_end_open(setup->owner_device, options),
                       test_end_open(setup->guest_device, options)};
    cushare_writer_options ring = {sizeof ring, .frame_bytes = BYSTANDER_BYTES, .slots = 4};
    CHECK_OK(cushare_writer_create(pair.owner->context, test_name(), &ring, &pair.writer));
    CHECK_OK(cushare_reader_open(pair.guest->context, test_name(), NULL, PATIENT_MS, &pair.reader));
    bystanders_check(&pair);
    return pair;
}

void bystanders_check(bystanders *pair) {
    /* More than once round the ring. */
    for (int i = 0; i < 10; i++) {
        CHECK_OK(send_pattern(pair->owner, pair->writer, ++pair->sent, PATIENT_MS));
        receive_pattern(pair->guest, pair->reader, pair->sent);
    }
}

void bystanders_close(bystanders *pair) {
    cushare_reader_close(pair->reader);
    CHECK_OK(cushare_writer_close(pair->writer));
}
