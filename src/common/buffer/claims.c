#include "buffer/claims.h"

uint32_t cs_pages_count(const cs_pages *pages) {
    uint32_t count = cs_load32(&pages->home->page_count);
    return count < CS_MOST_MEMBERS ? count : CS_MOST_MEMBERS;
}

const cs_member_page *cs_member_that_counts(const cs_pages *pages, uint32_t index) {
    const cs_member_page *page = cs_member_page_at(pages, index);
    uint32_t member = cs_load32(&pages->home->members[index]);
    return member != 0 && cs_load32(&page->member) == member &&
                   cs_load32(&pages->writer->evicted[index]) != member
               ? page
               : NULL;
}

static bool is_member(const cs_pages *pages, uint32_t member) {
    return member != 0 && (member == pages->member ||
                           (!pages->is_home_gone &&
                            cs_load32(&pages->home->members[CS_PAGE_OF_MEMBER(member)]) == member));
}

bool cs_member_is_alive(const cs_pages *pages, uint32_t member) {
    return is_member(pages, member) &&
           !cs_load32(&cs_member_page_at(pages, CS_PAGE_OF_MEMBER(member))->has_fault);
}

void cs_member_join(const cs_pages *pages) {
    cs_member_page *own = pages->own;
    for (uint32_t fence = 0; fence < CS_RELEASE_FENCES; fence++) {
        cs_store32(&own->submitted[fence], cs_load32(&own->landed[fence]));
    }
    cs_store64(&own->claims, 0);
    cs_store64(&own->awaited, 0);
    cs_store32(&own->has_fault, 0);
    cs_store32(&own->mirror_need, CS_NO_MIRROR);
    cs_store32(&own->transport, 0);
    cs_store32(&own->member, pages->member);
    cs_member_arm(pages, CS_BELL_UPKEEP);
}

/* == Reading == */

bool cs_version_is_in(const cs_pages *pages, uint64_t placed, bool is_mirror) {
    return cs_load64(&pages->writer->contents[CS_COPY_OF(placed)][is_mirror].versions) ==
           CS_VERSION_OF(placed) + 1;
}

static uint32_t count_fences_to_come(const cs_pages *pages, uint64_t placed, bool is_mirror) {
    uint32_t last = cs_load32(&pages->writer->contents[CS_COPY_OF(placed)][is_mirror].last_fence);
    uint32_t to_come = last - cs_load32(&pages->writer->landed[is_mirror]);
    return to_come > INT32_MAX ? 0 : to_come;
}

cs_progress cs_version_arrival(const cs_pages *pages, uint64_t placed, bool is_mirror,
                               uint64_t bytes, uint64_t *arrived) {
    const cs_writer_page *page = pages->writer;
    uint32_t to_come = count_fences_to_come(pages, placed, is_mirror);
    bool can_come = to_come == 0 || cs_member_is_alive(pages, cs_load32(&page->author));
    /* The fences may have landed just before their author went. */
    to_come = can_come ? to_come : count_fences_to_come(pages, placed, is_mirror);
    *arrived = 0;
    /* This comes last, since a later writer's fences count on from where a dead one's stopped. */
    if (!cs_version_is_in(pages, placed, is_mirror) || (to_come > 0 && !can_come)) {
        return CS_IDLE;
    }
    uint64_t chunk = cs_load32(&page->contents[CS_COPY_OF(placed)][is_mirror].chunk_bytes);
    uint64_t chunks = chunk ? (bytes + chunk - 1) / chunk : 0;
    *arrived = to_come == 0 ? bytes : to_come < chunks ? (chunks - to_come) * chunk : 0;
    return to_come == 0 ? CS_READY : CS_BUSY;
}

static bool is_locked(const cs_pages *pages) {
    return cs_member_is_alive(pages, cs_load32(&pages->writer->lock));
}

static cs_version_state judge_state(const cs_pages *pages, uint64_t placed, uint64_t state) {
    uint64_t version = CS_VERSION_OF(placed);
    bool has_writer = state != CS_COPY_STATE(version, CS_COPY_OFFERED) && is_locked(pages);
    if (state == CS_COPY_STATE(version, CS_COPY_WANTED) && has_writer) {
        return CS_VERSION_WANTED;
    }
    if (state != CS_COPY_STATE(version, CS_COPY_OFFERED) &&
        state != CS_COPY_STATE(version, CS_COPY_WANTED)) {
        return has_writer && state != CS_COPY_STATE(version, CS_COPY_DISCARDED)
                   ? CS_VERSION_WRITTEN_OVER
                   : CS_VERSION_LOST;
    }
    uint64_t arrived = 0;
    cs_progress progress =
        cs_version_arrival(pages, placed, !cs_version_is_in(pages, placed, false), 0, &arrived);
    return progress == CS_READY  ? CS_VERSION_WHOLE
           : progress == CS_BUSY ? CS_VERSION_LANDING
                                 : CS_VERSION_LOST;
}

cs_version_state cs_version_look(const cs_pages *pages, uint64_t placed) {
    const uint64_t *word = &pages->writer->states[CS_COPY_OF(placed)];
    /* A writer changes the state before it changes the contents or unlocks. So those belong to this
     * state only if it is the same afterwards. */
    for (;;) {
        uint64_t state = cs_load64(word);
        cs_version_state found = judge_state(pages, placed, state);
        if (cs_load64(word) == state) {
            return found;
        }
    }
}

uint64_t cs_version_newest(const cs_pages *pages) {
    for (;;) {
        uint64_t newest = cs_load64(&pages->writer->newest);
        uint64_t previous = cs_load64(&pages->writer->previous);
        if (CS_COPY_OF(previous) == CS_COPY_OF(newest)) {
            return newest;
        }
        cs_version_state state = cs_version_look(pages, newest);
        if (state <= CS_VERSION_LANDING || cs_load64(&pages->writer->newest) == newest) {
            return state == CS_VERSION_LOST ? previous : newest;
        }
    }
}

bool cs_version_find_previous(const cs_pages *pages, uint64_t newest, uint64_t *previous) {
    *previous = cs_load64(&pages->writer->previous);
    return CS_COPY_OF(*previous) != CS_COPY_OF(newest) &&
           cs_version_look(pages, *previous) == CS_VERSION_WHOLE;
}

bool cs_version_is_still_newest(const cs_pages *pages, uint64_t placed, bool was_lost) {
    /* A dead writer's successor makes the lost version again, perhaps in the same copy. */
    return cs_version_newest(pages) == placed &&
           (!was_lost || cs_version_look(pages, placed) == CS_VERSION_LOST);
}

bool cs_version_is_intact(const cs_pages *pages, uint64_t placed) {
    cs_memory_barrier();
    uint64_t state = cs_load64(&pages->writer->states[CS_COPY_OF(placed)]);
    return state == CS_COPY_STATE(CS_VERSION_OF(placed), CS_COPY_OFFERED) ||
           state == CS_COPY_STATE(CS_VERSION_OF(placed), CS_COPY_WANTED);
}

bool cs_copy_claim(const cs_pages *pages, uint64_t placed) {
    cs_store64(&pages->own->claims, cs_load64(&pages->own->claims) | UINT64_C(1)
                                                                         << CS_COPY_OF(placed));
    cs_memory_barrier();
    if (cs_version_look(pages, placed) <= CS_VERSION_LANDING) {
        return true;
    }
    cs_copy_unclaim(pages, CS_COPY_OF(placed));
    return false;
}

void cs_copy_unclaim(const cs_pages *pages, uint32_t copy) {
    cs_store64(&pages->own->claims, cs_load64(&pages->own->claims) & ~(UINT64_C(1) << copy));
}

void cs_copy_claim_fence(const cs_pages *pages, uint32_t fence, uint32_t copy_plus_one) {
    cs_store32(&pages->own->fenced[fence], copy_plus_one);
    cs_store32(&pages->own->submitted[fence], cs_load32(&pages->own->submitted[fence]) + 1);
}

cs_progress cs_copy_left_by(const cs_member_page *member, uint32_t copy) {
    /* The reader counts a fence before it drops its claim, so the claim is read first. */
    if (cs_load64(&member->claims) >> copy & 1) {
        return CS_IDLE;
    }
    for (uint32_t fence = 0; fence < CS_RELEASE_FENCES; fence++) {
        if (cs_load32(&member->submitted[fence]) != cs_load32(&member->landed[fence]) &&
            cs_load32(&member->fenced[fence]) == copy + 1) {
            return CS_BUSY;
        }
    }
    return CS_READY;
}

cs_progress cs_copy_left_by_all(const cs_pages *pages, uint32_t copy) {
    cs_progress progress = CS_READY;
    for (uint32_t i = 0, count = cs_pages_count(pages); i < count && progress != CS_IDLE; i++) {
        const cs_member_page *member = cs_member_that_counts(pages, i);
        progress = member ? cs_progress_both(progress, cs_copy_left_by(member, copy)) : progress;
    }
    return progress;
}

/* == Writing == */

static void set_phase(const cs_pages *pages, uint32_t copy, cs_copy_phase phase) {
    uint64_t *state = &pages->writer->states[copy];
    cs_store64(state, CS_COPY_STATE(cs_load64(state) >> 2, phase));
}

static bool has_phase(const cs_pages *pages, uint32_t copy, cs_copy_phase phase) {
    return (cs_load64(&pages->writer->states[copy]) & 3) == phase;
}

/* A writer that dies may leave the newest copy wanted or half written, or a version that it has
 * offered but not made the newest. */
static void repair_newest(const cs_pages *pages) {
    uint64_t newest = cs_load64(&pages->writer->newest);
    uint32_t copy = CS_COPY_OF(newest);
    cs_store64(&pages->writer->states[copy],
               CS_COPY_STATE(CS_VERSION_OF(newest), cs_version_is_intact(pages, newest)
                                                        ? CS_COPY_OFFERED
                                                        : CS_COPY_DISCARDED));
}

bool cs_write_lock(const cs_pages *pages) {
    uint32_t holder = cs_load32(&pages->writer->lock);
    /* A member whose GPU has failed keeps the lock, since it may still change the page. */
    if (is_member(pages, holder) || !cs_replace32(&pages->writer->lock, holder, pages->member)) {
        return false;
    }
    if (holder != 0) {
        repair_newest(pages);
    }
    return true;
}

void cs_write_unlock(const cs_pages *pages) {
    cs_replace32(&pages->writer->lock, pages->member, 0);
}

static bool has_landed(const cs_writer_page *page) {
    return cs_load32(&page->landed[0]) == cs_load32(&page->submitted[0]) &&
           cs_load32(&page->landed[1]) == cs_load32(&page->submitted[1]);
}

cs_progress cs_write_is_settled(const cs_pages *pages) {
    return has_landed(pages->writer) ||
                   !cs_member_is_alive(pages, cs_load32(&pages->writer->author))
               ? CS_READY
               : CS_BUSY;
}

static void forget_unfinished(const cs_pages *pages) {
    cs_writer_page *page = pages->writer;
    uint64_t newest = cs_load64(&page->newest);
    uint64_t usable = cs_version_newest(pages);
    bool is_lost = cs_version_look(pages, newest) == CS_VERSION_LOST;
    for (int is_mirror = 0; is_mirror < 2; is_mirror++) {
        if (count_fences_to_come(pages, newest, is_mirror) > 0) {
            cs_store64(&page->contents[CS_COPY_OF(newest)][is_mirror].versions, 0);
        }
    }
    if (is_lost) {
        set_phase(pages, CS_COPY_OF(newest), CS_COPY_DISCARDED);
        cs_store64(&page->newest, usable);
    }
    /* This comes last, so that if this writer dies too, the next one does it all again. */
    for (int is_mirror = 0; is_mirror < 2; is_mirror++) {
        cs_store32(&page->submitted[is_mirror], cs_load32(&page->landed[is_mirror]));
    }
}

cs_progress cs_write_settle(const cs_pages *pages) {
    if (cs_write_is_settled(pages) != CS_READY) {
        return CS_BUSY;
    }
    if (!has_landed(pages->writer)) {
        forget_unfinished(pages);
    }
    cs_store32(&pages->writer->author, pages->member);
    return CS_READY;
}

void cs_write_want(const cs_pages *pages, uint32_t copy) {
    if (has_phase(pages, copy, CS_COPY_OFFERED)) {
        set_phase(pages, copy, CS_COPY_WANTED);
    }
    cs_memory_barrier();
}

void cs_write_unwant(const cs_pages *pages, uint32_t copy) {
    if (has_phase(pages, copy, CS_COPY_WANTED)) {
        set_phase(pages, copy, CS_COPY_OFFERED);
    }
}

void cs_write_begin(const cs_pages *pages, uint32_t copy) {
    set_phase(pages, copy, CS_COPY_WRITING);
    /* An evicted reader, or any reader after this writer's death, has only the phase to go by. So
     * that must be visible before the first byte is. */
    cs_memory_barrier();
}

void cs_write_discard(const cs_pages *pages, uint32_t copy) {
    set_phase(pages, copy, CS_COPY_DISCARDED);
}

static void store_contents(cs_contents *shared, const cs_contents *contents) {
    cs_store32(&shared->last_fence, contents->last_fence);
    cs_store32(&shared->chunk_bytes, contents->chunk_bytes);
    cs_store64(&shared->versions, contents->versions);
}

void cs_write_publish(const cs_pages *pages, uint64_t placed, const cs_contents contents[2]) {
    cs_writer_page *page = pages->writer;
    store_contents(&page->contents[CS_COPY_OF(placed)][0], &contents[0]);
    store_contents(&page->contents[CS_COPY_OF(placed)][1], &contents[1]);
    cs_store64(&page->states[CS_COPY_OF(placed)],
               CS_COPY_STATE(CS_VERSION_OF(placed), CS_COPY_OFFERED));
    cs_store64(&page->previous, cs_load64(&page->newest));
    cs_store64(&page->newest, placed);
}

void cs_write_mirrored(const cs_pages *pages, uint64_t placed) {
    cs_contents whole = {CS_VERSION_OF(placed) + 1, cs_load32(&pages->writer->landed[1]), 0};
    store_contents(&pages->writer->contents[CS_COPY_OF(placed)][1], &whole);
}

/* == Turns and bells == */

bool cs_turn_is_awaited(const cs_pages *pages, const cs_turns *turns) {
    uint64_t offered = CS_VERSION_OF(cs_load64(&pages->writer->newest)) + 1;
    for (uint32_t i = 0, count = cs_pages_count(pages); i < count; i++) {
        const cs_member_page *member = cs_member_that_counts(pages, i);
        uint64_t awaited = member ? cs_load64(&member->awaited) : 0;
        if (awaited != 0 && awaited <= offered &&
            (awaited != turns->missed_awaited[i] ||
             cs_load32(&member->armed[CS_BELL_VERSION]) != turns->missed_armed[i])) {
            return true;
        }
    }
    return false;
}

void cs_turns_end(const cs_pages *pages, cs_turns *turns) {
    uint64_t offered = CS_VERSION_OF(cs_load64(&pages->writer->newest)) + 1;
    for (uint32_t i = 0, count = cs_pages_count(pages); i < count; i++) {
        const cs_member_page *member = cs_member_page_at(pages, i);
        uint64_t awaited = cs_load64(&member->awaited);
        turns->missed_awaited[i] = awaited <= offered ? awaited : 0;
        turns->missed_armed[i] = cs_load32(&member->armed[CS_BELL_VERSION]);
    }
}

void cs_member_arm(const cs_pages *pages, cs_bell bell) {
    cs_store32(&pages->own->armed[bell], cs_load32(&pages->own->armed[bell]) + 1);
    cs_memory_barrier();
}

bool cs_member_is_due(const cs_member_page *member, cs_bell bell, uint32_t *answered) {
    uint32_t armed = cs_load32(&member->armed[bell]);
    bool is_due = armed != *answered;
    *answered = armed;
    return is_due;
}
