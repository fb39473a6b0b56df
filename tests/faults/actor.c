/* One process of a scenario. */
#include "scenario.h"

/* Long enough for the library's threads to run into the fault too. */
#define GIVE_UP_AFTER (5 * CS_MILLISECOND)

const scenario *const scenarios[SCENARIOS] = {
    &channel_scenario, &buffer_scenario,  &writers_scenario,  &queue_scenario,
    &request_scenario, &copies_scenario,  &handover_scenario, &handover_copies_scenario,
    &pool_scenario,    &keeper_scenario,  &replicas_scenario, &follow_scenario,
    &export_scenario,  &progress_scenario};
role_handles my;
scoreboard *board;

static const role *part;
static const char *directory;
static int device;
static uint64_t calls_made;
static uint64_t items_after_strike;

void board_open(void) {
    static char mapped[CS_PATH_BYTES];
    char path[CS_PATH_BYTES];
    cs_format(path, sizeof path, "%s/board", test_directory());
    if (strcmp(path, mapped) != 0) {
        board = os_map_file(path, sizeof *board);
        cs_text_copy(mapped, sizeof mapped, path);
    }
}

static bool is_victim(void) {
    return board->plan.victim == my.role;
}

bool is_done(uint32_t which) {
    return cs_load32(&board->is_done[which]) != 0;
}

bool has_joined_or_left(uint32_t which) {
    return cs_load32(&board->has_joined[which]) || is_done(which);
}

bool is_under_load(void) {
    return board->plan.fate >= FATE_KILLED;
}

bool is_victim_killed(void) {
    return board->plan.fate == FATE_DIE || board->plan.fate == FATE_KILLED;
}

bool is_victim_failing(void) {
    return board->plan.fate >= FATE_FAIL_ONCE && board->plan.fate <= FATE_STICKY;
}

bool has_opened(cushare_status status, uint32_t owner) {
    return (status != CUSHARE_NOT_FOUND && status != CUSHARE_TIMEOUT) || is_done(owner);
}

bool release_frame(void) {
    cushare_frame *frame = my.frame;
    my.frame = NULL;
    return WENT_WELL(CALL(cushare_frame_release(frame, my.stream)));
}

static bool has_lasting_fault(void) {
    return is_victim() && board->plan.fate >= FATE_FAIL_ONWARD && board->plan.fate <= FATE_STICKY &&
           seams_have_struck();
}

bool victim_may_not_accept(void) {
    const fault_plan *planned = &board->plan;
    return planned->fate == FATE_CRAMPED ||
           (planned->fate == FATE_FAIL_ONWARD && strcmp(call_name(planned->call), "accept4") == 0);
}

bool is_last(uint64_t number, uint64_t least) {
    if (!is_under_load()) {
        return number >= least;
    }
    return cs_load32(&board->is_over) && ++items_after_strike >= least;
}

void begin_call(void) {
    /* On a real GPU, only a process that has work in flight is worth the wait for a new one. */
    bool counts = !test_on_real_gpu() || cs_load32(&board->has_joined[my.role]);
    if (is_victim() && is_under_load() && counts && calls_made++ == board->plan.at) {
        test_tell(PARENT, "now");
    }
    cs_set_error("%s", "");
    seams_enter();
}

cushare_status end_call(cushare_status status) {
    seams_leave();
    return status;
}

static bool tells_of_a_death(cushare_status status) {
    return status == CUSHARE_PEER_LOST || status == CUSHARE_INCOMPLETE ||
           status == CUSHARE_NOT_FOUND || status == CUSHARE_NO_TRANSPORT ||
           status == CUSHARE_TICKET_USED || status == CUSHARE_TICKET_REVOKED ||
           status == CUSHARE_NOT_TAKEN;
}

static bool is_excused(cushare_status status) {
    bool is_affected = is_victim() || (part->relies_on & 1U << board->plan.victim);
    if (is_victim_killed()) {
        return is_affected && !is_victim() && tells_of_a_death(status) &&
               cs_load64(&board->struck_at);
    }
    /* Guests talk to a live owner, and it ends the scenario when a guest's CUDA context fails. */
    is_affected = is_affected || board->plan.victim == 0 || status == CUSHARE_PEER_FAULT ||
                  cs_load32(&board->has_failed[0]);
    /* Any other timeout is a hang. */
    bool hangs = status == CUSHARE_TIMEOUT &&
                 !(victim_may_not_accept() && strstr(cushare_last_error(), "did not answer"));
    return is_affected && is_victim_failing() && !hangs && status <= CUSHARE_NOT_TAKEN;
}

bool went_well(const char *where, const char *call, cushare_status status) {
    if (status == CUSHARE_OK) {
        return true;
    }
    my.has_lost_a_loan = my.role == 0 && !is_victim() && is_victim_failing() &&
                         status == CUSHARE_PEER_LOST &&
                         strstr(cushare_last_error(), "freed the memory during the loan");
    if (my.has_lost_a_loan) {
        return false;
    }
    if (!is_excused(status) || !cushare_last_error()[0]) {
        test_fail(where, "the %s: %s\n    gave %s: \"%s\"", part->name, call,
                  cushare_status_name(status), cushare_last_error());
    }
    if (status == CUSHARE_PEER_LOST && !board->knew_at[my.role]) {
        board->knew_at[my.role] = cushare_now_ns();
    }
    return false;
}

bool was_loan_withdrawn_by(uint64_t guest) {
    CHECK(!my.has_lost_a_loan || guest == board->plan.victim);
    return my.has_lost_a_loan;
}

bool keep_waiting(const char *where, const char *condition, uint64_t deadline) {
    uint64_t now = cushare_now_ns();
    if (now > deadline) {
        test_fail(where, "the %s waited in vain for %s (last error: %s)", part->name, condition,
                  cushare_last_error());
    }
    /* A cramped one may yet get through. */
    uint64_t grace = board->plan.fate == FATE_CRAMPED ? 20 * GIVE_UP_AFTER : GIVE_UP_AFTER;
    if (has_lasting_fault() && now > cs_load64(&board->struck_at) + grace) {
        return false;
    }
    cs_os_doorbell_wait(NULL, 0, CS_MILLISECOND, NULL);
    return true;
}

cushare_status open_context(cushare_context **context) {
    cushare_context_options options = {.struct_size = sizeof options};
    options.location = device == TEST_HOST ? CUSHARE_LOCATION_HOST : CUSHARE_LOCATION_DEVICE;
    options.device = device == TEST_HOST ? 0 : device;
    options.directory = directory;
    return cushare_context_create(&options, context);
}

static bool close_handles(void) {
    bool is_well = !my.frame || WENT_WELL(CALL(cushare_frame_release(my.frame, my.stream)));
    is_well = WENT_WELL(CALL(cushare_writer_close(my.writer))) && is_well;
    DO(cushare_reader_close(my.reader));
    DO(cushare_client_close(my.client));
    DO(cushare_buffer_close(my.buffer));
    DO(cushare_buffer_close(my.second_buffer));
    DO(cushare_pool_close(my.pool));
    DO(cushare_context_close(my.second_context));
    my.frame = NULL;
    my.writer = NULL;
    my.reader = NULL;
    my.client = NULL;
    my.buffer = my.second_buffer = NULL;
    my.pool = NULL;
    my.second_context = NULL;
    return is_well;
}

static void keep_forking(void *unused) {
    (void)unused;
    seams_leave();
    while (!is_done(my.role)) {
        /* A child may go on using coherent memory on the host. */
        os_fork_and_check(test_on(ON_HOST) && scenarios[test_argument() / ROLES] == &pool_scenario);
        cs_store64(&board->forks, board->forks + 1);
    }
}

static void run(void) {
    calls_made = items_after_strike = 0;
    bool forks = is_victim() && board->plan.fate == FATE_FORKING;
    uv_thread_t forker;
    CHECK(!forks || uv_thread_create(&forker, keep_forking, NULL) == 0);
    if (is_victim()) {
        seams_arm();
    }
    bool is_well = WENT_WELL(CALL(open_context(&my.context))) && part->run();
    cs_store32(&board->has_failed[my.role], !is_well);
    if (!close_handles()) {
        cs_store32(&board->has_failed[my.role], 1);
    }
    cs_store32(&board->is_done[my.role], 1);
    CHECK(!forks || uv_thread_join(&forker) == 0);
    if (!is_victim()) {
        /* The context is still open, so this is not just its end cleaning up. */
        seams_check_returned(false);
    }
    DO(cushare_context_close(my.context));
    seams_disarm();
    payload_finish();
    seams_check_returned(true);
}

void act(void) {
    my.role = (uint32_t)(test_argument() % ROLES);
    const scenario *chosen = scenarios[test_argument() / ROLES];
    part = &chosen->roles[my.role];
    board_open();
    directory = chosen->meets_in_directory ? test_directory() : NULL;
    const test_setup *setup = test_current_setup();
    /* That scenario's reader becomes its writer. */
    bool is_guest = my.role > 0 && chosen != &copies_scenario;
    device = part->is_keeper ? TEST_HOST : is_guest ? setup->guest_device : setup->owner_device;

    if ((chosen == &keeper_scenario || chosen == &copies_scenario) && test_on(ON_IPC)) {
        /* What outlives an ipc owner is a host copy. */
        CHECK_EQUAL(uv_os_setenv("CUSHARE_TRANSPORT", "ipc,staged"), 0);
    }

    /* This leaves a stream, and what libuv and CUDA set up once in a process. */
    test_end *end = test_end_open(device, NULL);
    cushare_context_close(end->context);
    end->context = NULL;
    my.stream = end->stream;
    my.memory = test_allocate(end, PAYLOAD_BYTES);
    test_fill(end, my.memory, 8, 0, my.stream);
    test_synchronize(end, my.stream);
    if (device != TEST_HOST) {
        payload_prepare();
    }
    seams_prepare();
    for (STEP(PARENT); strcmp(HEAR(PARENT), "run") == 0; STEP(PARENT)) {
        run();
    }
}
