/* Actor k is the member at page k, and the writers come first. The home only passes bells on, so
 * here members ring each other. Turns are left out, since each ends by the clock. */
#include "buffer_actors.h"
#include "buffer/claims.h"

#include <string.h>

/* A copy holds its version's number, or HALF_WRITTEN. */
enum { MOST_COPIES = 3, CHUNKS = 2, HALF_WRITTEN = 99 };

/* A step is short, because all that it has loaded so far is part of the state. */
typedef enum stage {
    LOCKING,
    SETTLING,
    FETCHING,
    WANTING,
    FINDING_ROOM,
    WRITING,
    UNLOCKING,
    FINDING_NEWEST,
    LOOKING,
    REACHING,
    CLAIMING,
    LOOKING_AGAIN,
    ARRIVING,
    READING
} stage;

typedef struct member {
    uint32_t index;
    stage stage;
    uint32_t writes;      /* that it has ended */
    uint32_t min_version; /* of its next read */
    uint32_t placed;      /* the version that it is after, or the one that it is making */
    uint32_t progress;    /* of the wait under way */
    uint32_t is_lost;     /* what its look at `placed` found */
    uint32_t is_armed;
    uint32_t answered[MODEL_ACTORS][CS_BELL_UPKEEP];
} member;

static buffer_scenario plan;
static buffer_slip chosen_slip;

static cs_home_page home_page;
static cs_writer_page writer_page;
static cs_member_page member_pages[MODEL_ACTORS];
static cs_pages pages_of[MODEL_ACTORS];
static uint32_t doorbells[MODEL_ACTORS];
static uint64_t data[MOST_COPIES][CHUNKS];

static uint32_t member_count(void) {
    return plan.writers + plan.readers;
}

/* A staged writer's versions are in the mirrors alone. */
static bool is_mirror(void) {
    return plan.medium == THROUGH_MIRROR;
}

/* Where writers can be killed, a reader's own fences would only add states. */
static bool reads_on_gpu(void) {
    return plan.medium == ON_GPU && plan.mortal_writers == 0;
}

static uint64_t *last_chunk_of(uint64_t placed) {
    return &data[CS_COPY_OF(placed)][CHUNKS - 1];
}

static bool can_lose_versions(void) {
    return plan.copies == 1 && (plan.mortal_writers > 0 || (plan.flags & WITH_DISCARDS));
}

/* == Bells == */

static cs_bell bell_of(uint32_t index) {
    return index < plan.writers ? CS_BELL_ROOM : CS_BELL_VERSION;
}

/* cs_home_ring() */
static void ring(member *self, cs_bell bell) {
    if (!(plan.flags & WITH_BELLS)) {
        return;
    }
    cs_memory_barrier();
    for (uint32_t i = 0; i < member_count(); i++) {
        if (i != self->index && bell == bell_of(i) &&
            cs_member_is_due(&member_pages[i], bell, &self->answered[i][bell])) {
            model_ring(&doorbells[i]);
        }
    }
}

/* cs_wait(), after a check. Gives whether the wait is over. */
static bool end_check(member *self, cs_progress progress) {
    bool is_idle = progress == CS_IDLE && (plan.flags & WITH_BELLS);
    bool arms = is_idle && !self->is_armed;
    if (arms) {
        cs_member_arm(&pages_of[self->index], bell_of(self->index));
    }
    self->is_armed = arms && chosen_slip != SLEEPS_AT_ONCE;
    if (is_idle && !self->is_armed) {
        model_sleep(&doorbells[self->index]);
    }
    return progress == CS_READY;
}

/* cs_home_remove(), once a killed writer's link has ended. */
static bool remove_member(void *variables) {
    member *self = variables;
    uint32_t number = pages_of[self->index].member;
    bool had_lock = (plan.flags & WITH_BELLS) && (cs_load32(&writer_page.lock) == number ||
                                                  cs_load32(&writer_page.author) == number);
    cs_store32(&home_page.members[self->index], 0);
    if (chosen_slip == HOME_DOES_NOT_RING) {
        return false;
    }
    if (had_lock) {
        ring(self, CS_BELL_VERSION);
    }
    ring(self, CS_BELL_ROOM);
    return false;
}

/* == Writers == */

/* check_lock() */
static void lock(member *self, const cs_pages *pages) {
    if ((plan.flags & WITH_A_SUCCESSOR) && self->index > 0 && cs_load32(&home_page.members[0])) {
        /* A successor need not come at all. */
        self->writes = model_choose() ? plan.writes : 0;
    } else if (end_check(self, cs_write_lock(pages) ? CS_READY : CS_IDLE)) {
        self->stage = SETTLING;
    }
}

/* fetch_newest(): a write starts from the newest version. */
static void fetch(member *self, const cs_pages *pages) {
    uint64_t newest = cs_load64(&writer_page.newest);
    uint64_t arrived = 0;
    if (cs_version_is_intact(pages, newest)) {
        model_require(cs_version_arrival(pages, newest, is_mirror(), 0, &arrived) == CS_READY,
                      NO_VERSION);
        model_require(cs_load64(last_chunk_of(newest)) == CS_VERSION_OF(newest), WRONG_DATA);
    } else {
        model_require(can_lose_versions(), NO_VERSION);
    }
    self->placed = (uint32_t)CS_PLACED(CS_VERSION_OF(newest) + 1, 0);
    self->progress = CS_IDLE;
    self->stage = WANTING;
}

static bool may_give_up(const member *self) {
    return (plan.flags & WITH_DISCARDS) && self->writes + 1 < plan.writes && model_choose();
}

/* cs_upkeep_evict() */
static void evict_readers(void) {
    for (uint32_t i = plan.writers; i < member_count(); i++) {
        cs_store32(&writer_page.evicted[i], pages_of[i].member);
    }
}

/* The end of find_free_copy() and of find_room_in_place(), for a copy that cannot be had. */
static void pass_over_copy(member *self, const cs_pages *pages) {
    self->stage = plan.copies > 1 ? WANTING : FINDING_ROOM;
    if (CS_COPY_OF(self->placed) + 1 < plan.copies) {
        self->placed++;
        return;
    }
    if (plan.flags & WITH_EVICTION) {
        evict_readers();
    } else if (may_give_up(self)) {
        cs_write_unwant(pages, CS_COPY_OF(cs_load64(&writer_page.newest)));
        self->stage = UNLOCKING;
    } else {
        end_check(self, (cs_progress)self->progress);
    }
    self->placed -= CS_COPY_OF(self->placed);
    self->progress = CS_IDLE;
}

static void want(member *self, const cs_pages *pages) {
    uint32_t copy = CS_COPY_OF(self->placed);
    if (plan.copies > 1 && chosen_slip != TAKES_THE_NEWEST_COPY &&
        copy == CS_COPY_OF(cs_load64(&writer_page.newest))) {
        pass_over_copy(self, pages);
    } else {
        cs_write_want(pages, copy);
        self->stage = FINDING_ROOM;
    }
}

static void find_room(member *self, const cs_pages *pages) {
    cs_progress progress = cs_copy_left_by_all(pages, CS_COPY_OF(self->placed));
    self->progress = cs_progress_either((cs_progress)self->progress, progress);
    if (progress == CS_READY) {
        end_check(self, progress);
        self->stage = WRITING;
    } else {
        pass_over_copy(self, pages);
    }
}

/* Writes take turns on the streams, so that they could finish in any order. */
static unsigned stream_of(const member *self) {
    return self->writes % MODEL_STREAMS;
}

/* submit_fence() */
static uint32_t submit_fence(const member *self) {
    uint32_t next = cs_load32(&writer_page.submitted[is_mirror()]) + 1;
    model_gpu_store(stream_of(self), &writer_page.landed[is_mirror()], next);
    cs_store32(&writer_page.submitted[is_mirror()], next);
    return next;
}

static void write_word(const member *self, uint64_t *word, uint64_t value) {
    if (plan.medium == ON_HOST) {
        cs_store64(word, value);
    } else {
        model_gpu_store(stream_of(self), word, value);
    }
}

/* The caller's work, and submit() or download(). */
static cs_contents fill(const member *self) {
    uint64_t version = CS_VERSION_OF(self->placed);
    cs_contents contents = {version + 1, 0, is_mirror()};
    for (uint32_t chunk = is_mirror() ? 0 : CHUNKS - 1; chunk < CHUNKS; chunk++) {
        bool is_early = chosen_slip == FENCES_A_CHUNK_BEFORE_COPYING && chunk == 0;
        if (is_early) {
            submit_fence(self);
        }
        write_word(self, &data[CS_COPY_OF(self->placed)][chunk], version);
        if (plan.medium != ON_HOST && !is_early) {
            contents.last_fence = submit_fence(self);
        }
    }
    return contents;
}

/* The end of begin_write(), then cs_write_release() or cs_write_give_up(). */
static void write_copy(member *self, const cs_pages *pages) {
    uint32_t copy = CS_COPY_OF(self->placed);
    if (chosen_slip != WRITES_A_WANTED_COPY) {
        cs_write_begin(pages, copy);
    }
    model_require(plan.writers == 1 || cs_load32(&writer_page.lock) == pages->member, TWO_WRITERS);
    write_word(self, last_chunk_of(self->placed), HALF_WRITTEN);
    if (!may_give_up(self)) {
        cs_contents contents[2] = {{0}, {0}};
        contents[is_mirror()] = fill(self);
        cs_write_publish(pages, self->placed, contents);
    } else if (chosen_slip == OFFERS_A_DISCARDED_COPY) {
        cs_store64(&writer_page.states[copy],
                   CS_COPY_STATE(CS_VERSION_OF(self->placed) - 1, CS_COPY_OFFERED));
    } else {
        if (plan.medium != ON_HOST && chosen_slip != DISCARDS_WITHOUT_A_FENCE) {
            submit_fence(self);
        }
        cs_write_discard(pages, copy);
    }
    self->stage = UNLOCKING;
}

/* unlock() */
static void unlock(member *self, const cs_pages *pages) {
    cs_write_unlock(pages);
    if (chosen_slip != UNLOCKS_WITHOUT_RINGING) {
        ring(self, CS_BELL_VERSION);
        ring(self, CS_BELL_ROOM);
    }
    self->writes++;
    self->placed = 0;
    self->progress = 0;
    self->is_armed = false;
    self->stage = LOCKING;
}

static bool write_versions(void *variables) {
    member *self = variables;
    const cs_pages *pages = &pages_of[self->index];
    switch (self->stage) {
    case LOCKING:
        lock(self, pages);
        break;
    case SETTLING:
        if (chosen_slip == WRITES_BEFORE_SETTLED || cs_write_settle(pages) == CS_READY) {
            self->stage = FETCHING;
        }
        break;
    case FETCHING:
        fetch(self, pages);
        break;
    case WANTING:
        want(self, pages);
        break;
    case FINDING_ROOM:
        find_room(self, pages);
        break;
    case WRITING:
        write_copy(self, pages);
        break;
    default:
        unlock(self, pages);
    }
    return self->writes < plan.writes;
}

/* == Readers == */

static void start_again(member *self) {
    self->placed = 0;
    self->progress = 0;
    self->is_lost = false;
    self->stage = FINDING_NEWEST;
}

static void end_read(member *self) {
    self->min_version = CS_VERSION_OF(self->placed) + 1;
    self->is_armed = false;
    start_again(self);
}

/* look_at() */
static void look(member *self, const cs_pages *pages) {
    bool is_new_enough = CS_VERSION_OF(self->placed) >= self->min_version;
    cs_version_state state =
        is_new_enough ? cs_version_look(pages, self->placed) : CS_VERSION_WANTED;
    self->is_lost = state == CS_VERSION_LOST;
    self->progress = CS_IDLE;
    self->stage = state == CS_VERSION_LANDING && plan.copies > 1 ? REACHING
                  : state <= CS_VERSION_LANDING                  ? CLAIMING
                                                                 : LOOKING_AGAIN;
}

/* can_read_previous() */
static void prefer_previous(member *self, const cs_pages *pages) {
    uint64_t previous = cs_load64(&writer_page.previous);
    if (CS_COPY_OF(previous) != CS_COPY_OF(self->placed) &&
        CS_VERSION_OF(previous) >= self->min_version &&
        cs_version_look(pages, previous) == CS_VERSION_WHOLE) {
        self->placed = (uint32_t)previous;
    }
    self->stage = CLAIMING;
}

/* cs_versions_claim() */
static void claim(member *self, const cs_pages *pages) {
    if (cs_copy_claim(pages, self->placed)) {
        end_check(self, CS_READY);
        self->stage = ARRIVING;
    } else {
        ring(self, CS_BELL_ROOM);
        end_check(self, CS_BUSY);
        start_again(self);
    }
}

/* The end of find_version(). */
static void look_again(member *self, const cs_pages *pages) {
    bool was_lost = self->is_lost && chosen_slip != BELIEVES_ONE_LOOK;
    if (!cs_version_is_still_newest(pages, self->placed, was_lost)) {
        start_again(self);
    } else if (self->is_lost) {
        model_require(can_lose_versions(), NO_VERSION);
        end_read(self);
    } else {
        end_check(self, CS_IDLE);
        start_again(self);
    }
}

/* cs_versions_unclaim() */
static void unclaim(member *self, const cs_pages *pages) {
    cs_copy_unclaim(pages, CS_COPY_OF(self->placed));
    if (chosen_slip != UNCLAIMS_WITHOUT_RINGING) {
        ring(self, CS_BELL_ROOM);
    }
    end_read(self);
}

/* copy_version(), which uploads the chunks that have arrived. */
static void await_arrival(member *self, const cs_pages *pages) {
    uint64_t arrived = 0;
    cs_progress progress =
        chosen_slip == READS_WHILE_LANDING
            ? CS_READY
            : cs_version_arrival(pages, self->placed, is_mirror(), CHUNKS, &arrived);
    if (progress == CS_BUSY && arrived > 0) {
        uint64_t found = cs_load64(&data[CS_COPY_OF(self->placed)][arrived - 1]);
        model_require(found == CS_VERSION_OF(self->placed), WRONG_DATA);
    } else if (progress == CS_IDLE) {
        model_require(plan.mortal_writers > 0 || (plan.flags & WITH_EVICTION), NO_VERSION);
        unclaim(self, pages);
    } else if (progress == CS_READY) {
        self->stage = READING;
    }
}

/* A kernel, and fence_read(). Each fence has a stream of its own. Gives false if none is free. */
static bool read_on_gpu(const member *self, const cs_pages *pages) {
    uint32_t copy = CS_COPY_OF(self->placed);
    for (uint32_t fence = 0; fence < MODEL_STREAMS; fence++) {
        uint32_t submitted = cs_load32(&pages->own->submitted[fence]);
        if (cs_load32(&pages->own->landed[fence]) != submitted) {
            continue;
        }
        model_gpu_expect(fence, last_chunk_of(self->placed), CS_VERSION_OF(self->placed));
        if (chosen_slip == UNCLAIMS_BEFORE_COUNTING_THE_FENCE) {
            cs_copy_unclaim(pages, copy);
        }
        if (chosen_slip != UNCLAIMS_WITHOUT_A_FENCE) {
            model_gpu_store(fence, &pages->own->landed[fence], submitted + 1);
            cs_copy_claim_fence(pages, fence, copy + 1);
        }
        return true;
    }
    return false;
}

/* The caller's work, then cs_read_end(). Only an evicted reader may be told to distrust it. */
static void read_copy(member *self, const cs_pages *pages) {
    if (!reads_on_gpu()) {
        bool is_right = cs_load64(last_chunk_of(self->placed)) == CS_VERSION_OF(self->placed);
        bool is_trusted = !(plan.flags & WITH_EVICTION) || chosen_slip == TRUSTS_EVERY_READ ||
                          cs_version_is_intact(pages, self->placed);
        model_require(is_right || !is_trusted, WRONG_DATA);
    } else if (!read_on_gpu(self, pages)) {
        return;
    }
    unclaim(self, pages);
}

static bool read_versions(void *variables) {
    member *self = variables;
    const cs_pages *pages = &pages_of[self->index];
    switch (self->stage) {
    case FINDING_NEWEST: /* find_version() */
        self->placed = (uint32_t)cs_version_newest(pages);
        self->stage = LOOKING;
        break;
    case LOOKING:
        look(self, pages);
        break;
    case REACHING:
        prefer_previous(self, pages);
        break;
    case CLAIMING:
        claim(self, pages);
        break;
    case LOOKING_AGAIN:
        look_again(self, pages);
        break;
    case ARRIVING:
        await_arrival(self, pages);
        break;
    default:
        read_copy(self, pages);
    }
    return self->min_version <= plan.last_read;
}

/* == The pages when all have joined. What a scenario never changes is a constant == */

static void set_word(const void *word, uint32_t value, bool can_change) {
    (can_change ? program_preset : program_make_constant)(word, (uint16_t)value);
}

static void set_up_member(uint32_t index) {
    cs_member_page *page = &member_pages[index];
    uint32_t number = (index + 1) << CS_MEMBER_PAGE_BITS | index;
    bool is_reader = index >= plan.writers;
    pages_of[index] = (cs_pages){&home_page,   &writer_page, page, (const char *)member_pages,
                                 sizeof *page, number};
    set_word(&home_page.members[index], number, index < plan.mortal_writers);
    set_word(&writer_page.evicted[index], 0, is_reader && (plan.flags & WITH_EVICTION));
    set_word(&page->member, number, false);
    set_word(&page->has_fault, 0, false);
    set_word(&page->claims, 0, is_reader);
    if (is_reader) {
        program_set_only_writer(&page->claims, index);
    }
    program_set_only_writer(&page->armed[bell_of(index)], index);
    for (uint32_t fence = 0; fence < CS_RELEASE_FENCES; fence++) {
        bool is_used =
            is_reader && reads_on_gpu() && fence < MODEL_STREAMS && fence <= plan.last_read;
        set_word(&page->submitted[fence], 0, is_used);
        set_word(&page->landed[fence], 0, is_used);
        if (is_used) {
            program_set_only_writer(&page->submitted[fence], index);
        }
    }
}

static void set_writers_word(const void *word, uint32_t value, bool can_change) {
    set_word(word, value, can_change);
    if (can_change && plan.writers == 1) {
        program_set_only_writer(word, 0);
    }
}

static void set_up_writer_page(void) {
    set_writers_word(&writer_page.newest, 0, true);
    set_writers_word(&writer_page.previous, 0, true);
    set_writers_word(&writer_page.lock, 0, true);
    set_writers_word(&writer_page.author, 0, true);
    for (uint32_t copy = 0; copy < plan.copies; copy++) {
        set_writers_word(&writer_page.states[copy], 0, true);
    }
    for (int side = 0; side < 2; side++) {
        bool is_used = side == is_mirror();
        bool is_fenced = is_used && plan.medium != ON_HOST;
        set_word(&writer_page.landed[side], 0, is_fenced);
        set_writers_word(&writer_page.submitted[side], 0, is_fenced);
        for (uint32_t copy = 0; copy < plan.copies; copy++) {
            const cs_contents *contents = &writer_page.contents[copy][side];
            set_writers_word(&contents->versions, is_used && copy == 0, is_used);
            set_writers_word(&contents->last_fence, 0, is_fenced);
            set_writers_word(&contents->chunk_bytes, 0, is_used && is_mirror());
        }
    }
}

verdict buffer_actors_explore(const buffer_scenario *chosen, cut omission, buffer_slip mistake,
                              bool explains) {
    uint32_t starts[MODEL_ACTORS];
    uint32_t after_kill[MODEL_ACTORS];
    plan = *chosen;
    chosen_slip = mistake;
    program_begin(sizeof(member), omission);
    set_word(&home_page.page_count, member_count(), false);
    set_up_writer_page();
    for (uint32_t i = 0; i < member_count(); i++) {
        set_up_member(i);
    }
    for (uint32_t i = 0; i < member_count(); i++) {
        bool is_writer = i < plan.writers;
        starts[i] = program_start(is_writer ? write_versions : read_versions,
                                  &(member){i, is_writer ? LOCKING : FINDING_NEWEST});
        if (i < plan.mortal_writers) {
            /* A position is known by its variables, so these must be no writer's. */
            after_kill[i] = program_start(remove_member, &(member){i, FINDING_NEWEST});
        }
    }
    verdict result =
        search_with_kills(starts, member_count(), after_kill, plan.mortal_writers, explains);
    program_end();
    return result;
}
