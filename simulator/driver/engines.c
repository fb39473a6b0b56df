/* Which work takes a turn on the compute queue, and which goes to a copy engine, as an H200 with
 * drivers 580 and 595 decides it. Nothing is delayed: the time passes on a stream's own clock. */
#include "sim.h"

enum { TURN_NS = 2400000, START_NS = 5000, BUS_BYTES_PER_NS = 50, ENGINE_BYTES_PER_NS = 90 };
/* The largest uploads that the driver writes into the compute queue itself. */
enum { PAGEABLE_INLINE = 64 << 10, PINNED_INLINE = 24 << 10, INLINE_BEHIND_ENGINE = 1 << 10 };

void sim_note_turn(sim_stream *stream) {
    sim.turns++;
    stream->clock_ns += sim.profile->is_busy ? TURN_NS : START_NS;
    stream->is_on_engine = false;
    stream->has_untimed_turn = true;
}

void sim_note_fence(sim_stream *stream) {
    if (!stream->is_on_engine) {
        sim_note_turn(stream);
    }
}

static bool is_on_device(const sim_region *region) {
    return region != NULL && region->block != NULL;
}

static size_t most_inline(const sim_stream *stream, const sim_region *from) {
    return from == NULL           ? PAGEABLE_INLINE
           : stream->is_on_engine ? INLINE_BEHIND_ENGINE
                                  : PINNED_INLINE;
}

void sim_note_copy(sim_stream *stream, const sim_region *to, const sim_region *from, size_t bytes,
                   sim_copy_form form) {
    if (!is_on_device(to) && !is_on_device(from)) {
        return;
    }
    bool is_within = is_on_device(to) && is_on_device(from) && to->block->card == from->block->card;
    bool is_inline = !is_on_device(from) && form == SIM_FLAT && bytes <= most_inline(stream, from);
    if (is_within ? form != SIM_FOR_ENGINE : is_inline) {
        sim_note_turn(stream);
        return;
    }
    stream->clock_ns += START_NS + bytes / (is_within ? ENGINE_BYTES_PER_NS : BUS_BYTES_PER_NS);
    stream->is_on_engine = true;
    stream->has_untimed_turn = false;
}

uint64_t sim_read_clock(sim_stream *stream) {
    sim.turns -= stream->has_untimed_turn;
    stream->has_untimed_turn = false;
    return stream->clock_ns;
}
