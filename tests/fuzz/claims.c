/* A buffer's pages. The input is a script of the real calls of a writer and a reader, mixed with
 * stray writes. A member that scribbles on its own page must not cost the reader its version. After
 * a scribble on the home's or the writer's page, nothing may reach outside a page or a copy. */
#include "buffer/claims.h"
#include "base/numbers.h"
#include "fuzz.h"

enum { WRITER, READER, SCRIBBLER, MEMBERS, MOST_COPIES = 3 };

#define NOT_READING UINT64_MAX

typedef struct world {
    cs_pages pages[MEMBERS];
    cs_turns turns;
    uint32_t copies;
    uint64_t data[CUSHARE_MAX_COPIES]; /* the version in each copy */
    uint64_t reading;
    bool is_sound; /* only the scribbler's own page has had stray writes */
    const uint8_t *script;
    size_t left;
} world;

static cs_home_page home_page;
static cs_writer_page writer_page;
static cs_member_page member_pages[CS_MOST_MEMBERS];

static uint64_t draw(world *self, size_t bytes) {
    uint64_t value = 0;
    consume(&self->script, &self->left, &value, bytes);
    return value;
}

static void write_copy(world *self, uint32_t copy, uint64_t version) {
    const cs_pages *pages = &self->pages[WRITER];
    INVARIANT(!self->is_sound || self->reading == NOT_READING || CS_COPY_OF(self->reading) != copy);
    cs_write_begin(pages, copy);
    self->data[copy] = UINT64_MAX;
    if (draw(self, 1) % 4 == 0) {
        cs_write_discard(pages, copy);
        return;
    }
    cs_contents contents[2] = {{version + 1, writer_page.submitted[0]}, {0}};
    self->data[copy] = version;
    cs_write_publish(pages, CS_PLACED(version, copy), contents);
}

static void write_version(world *self) {
    const cs_pages *pages = &self->pages[WRITER];
    if (!cs_write_lock(pages)) {
        INVARIANT(!self->is_sound);
        return;
    }
    if (cs_write_settle(pages) == CS_READY) {
        uint64_t newest = writer_page.newest;
        uint32_t copy = (CS_COPY_OF(newest) + 1) % self->copies;
        if (cs_turn_is_awaited(pages, &self->turns)) {
            cs_turns_end(pages, &self->turns);
            INVARIANT(!cs_turn_is_awaited(pages, &self->turns));
        }
        cs_write_want(pages, copy);
        if (cs_copy_left_by_all(pages, copy) == CS_READY) {
            write_copy(self, copy, CS_VERSION_OF(newest) + 1);
        } else {
            cs_write_unwant(pages, CS_COPY_OF(newest));
        }
    }
    cs_write_unlock(pages);
}

static void check_arrival(world *self, uint64_t placed, bool is_mirror) {
    uint64_t bytes = draw(self, 5) % (CUSHARE_MAX_BYTES + 1);
    uint64_t arrived = UINT64_MAX;
    cs_progress progress =
        cs_version_arrival(&self->pages[READER], placed, is_mirror, bytes, &arrived);
    INVARIANT(progress == CS_READY  ? arrived == bytes
              : progress == CS_BUSY ? arrived < cs_max(bytes, 1)
                                    : arrived == 0);
}

static void begin_read(world *self) {
    const cs_pages *pages = &self->pages[READER];
    uint64_t newest = cs_version_newest(pages);
    check_arrival(self, newest, draw(self, 1) % 2);
    if (cs_copy_claim(pages, newest)) {
        self->reading = newest;
    } else {
        /* Only a discard of the only copy loses a version. */
        INVARIANT(!self->is_sound || (self->copies == 1 && self->data[0] == UINT64_MAX));
    }
}

static void end_read(world *self) {
    const cs_pages *pages = &self->pages[READER];
    bool is_intact = cs_version_is_intact(pages, self->reading);
    INVARIANT(!self->is_sound ||
              (is_intact && self->data[CS_COPY_OF(self->reading)] == CS_VERSION_OF(self->reading)));
    cs_copy_unclaim(pages, CS_COPY_OF(self->reading));
    self->reading = NOT_READING;
}

static void scribble(world *self, void *page, size_t bytes) {
    uint32_t *words = page;
    size_t index = draw(self, 2) % (bytes / sizeof *words);
    words[index] = (uint32_t)draw(self, 4);
}

static void evict_scribbler(world *self) {
    writer_page.evicted[SCRIBBLER] = self->pages[SCRIBBLER].member;
    INVARIANT(!self->is_sound || !cs_member_that_counts(&self->pages[WRITER], SCRIBBLER));
}

static void set_up(world *self) {
    memset(&home_page, 0, sizeof home_page);
    memset(&writer_page, 0, sizeof writer_page);
    memset(member_pages, 0, MEMBERS * sizeof member_pages[0]);
    writer_page.contents[0][0].versions = 1;
    home_page.page_count = MEMBERS;
    self->copies = (uint32_t)draw(self, 1) % MOST_COPIES + 1;
    for (uint32_t i = 0; i < MEMBERS; i++) {
        home_page.members[i] = (i + 1) << CS_MEMBER_PAGE_BITS | i;
        self->pages[i] = (cs_pages){&home_page,
                                    &writer_page,
                                    &member_pages[i],
                                    (const char *)member_pages,
                                    sizeof member_pages[0],
                                    home_page.members[i]};
        cs_member_join(&self->pages[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    world self = {.reading = NOT_READING, .is_sound = true, .script = data, .left = size};
    set_up(&self);
    while (self.left > 0) {
        switch (draw(&self, 1) % 6) {
        case 0:
            write_version(&self);
            break;
        case 1:
            (self.reading == NOT_READING ? begin_read : end_read)(&self);
            break;
        case 2:
            scribble(&self, &member_pages[SCRIBBLER], offsetof(cs_member_page, reasons));
            break;
        case 3:
            evict_scribbler(&self);
            break;
        case 4:
            self.is_sound = false;
            scribble(&self, &writer_page, sizeof writer_page);
            break;
        default:
            self.is_sound = false;
            scribble(&self, &home_page, sizeof home_page);
        }
    }
    return 0;
}
