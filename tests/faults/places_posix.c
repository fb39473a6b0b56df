/* Resource limits, other users and dlclose(). Each changes a process for good, so it gets its own.
 */
#include "bystanders.h"
#include "scenario.h"
#include "suite.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Nobody has this id, so nothing else counts against its limits. */
#define STRANGER 64123

static void set_limit(int resource, rlim_t value) {
    struct rlimit limit;
    CHECK_EQUAL(getrlimit(resource, &limit), 0);
    limit.rlim_cur = value < limit.rlim_max ? value : limit.rlim_max;
    CHECK_EQUAL(setrlimit(resource, &limit), 0);
}

static void become_stranger(void) {
    if (setgid(STRANGER) != 0 || setuid(STRANGER) != 0) {
        test_skip("changing the user needs root");
    }
}

static void run_out_of_address_space(void) {
    bystanders pair = bystanders_open(NULL);
    cushare_frame *frame = NULL;
    char pages[32];
    FILE *sizes = fopen("/proc/self/statm", "re");
    CHECK(sizes && fgets(pages, sizeof pages, sizes) && fclose(sizes) == 0);
    set_limit(RLIMIT_AS, strtoull(pages, NULL, 10) * (rlim_t)getpagesize() + 8 * CS_MIB);
    CHECK_FAILS(cushare_writer_acquire(pair.writer, 4 * CS_MIB, NULL, 0, &frame),
                CUSHARE_OUT_OF_MEMORY, "raise the limit");
    set_limit(RLIMIT_AS, RLIM_INFINITY);
    bystanders_check(&pair);
    bystanders_close(&pair);
}

/* Shared memory counts as a file, and SIGXFSZ would kill the process. */
static void run_out_of_file_size(void) {
    bystanders pair = bystanders_open(NULL);
    cushare_frame *frame = NULL;
    set_limit(RLIMIT_FSIZE, CS_MIB);
    cushare_status status = cushare_writer_acquire(pair.writer, CS_MIB, NULL, 0, &frame);
    set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
    CHECK_FAILS(status, CUSHARE_LIMIT, "ulimit -f");
    bystanders_check(&pair);
    bystanders_close(&pair);
}

static void run_out_of_threads(void) {
    cushare_context_options options = {sizeof options, CUSHARE_LOCATION_HOST};
    cushare_context *context = NULL;
    test_owner();
    become_stranger();
    test_resources before = test_count_resources();
    rlim_t limit = (rlim_t)before.threads;
    for (; !context; limit++) {
        set_limit(RLIMIT_NPROC, limit);
        cushare_status status = cushare_context_create(&options, &context);
        if (status != CUSHARE_OK) {
            CHECK_FAILS(status, CUSHARE_LIMIT, "ulimit -u");
            CHECK_FLAT(before);
        }
    }
    CHECK(limit > (rlim_t)before.threads + 1);
    cushare_context_close(context);
    set_limit(RLIMIT_NPROC, RLIM_INFINITY);
}

static void resource_limits(void) {
    FINISH(test_start_fresh(run_out_of_address_space, 0, NULL));
    FINISH(test_start_fresh(run_out_of_file_size, 0, NULL));
    FINISH(test_start_fresh(run_out_of_threads, 0, NULL));
}

enum { OWNER_ALLOWS = 1, GUEST_ALLOWS = 2, BOTH_ALLOW = 3 };

static void visit_as_stranger(void) {
    char ticket[CUSHARE_TICKET_BYTES];
    cushare_context_options options = {.directory = test_directory()};
    options.allowed_users = test_argument() & GUEST_ALLOWS ? "0" : NULL;
    cs_text_copy(ticket, sizeof ticket, HEAR(PARENT));
    become_stranger();
    test_end *end = test_end_open(TEST_HOST, &options);
    cushare_reader *reader = NULL;
    cushare_buffer *buffer = NULL;
    cushare_writer *usurper = NULL;
    cushare_status expected = test_argument() == BOTH_ALLOW ? CUSHARE_OK : CUSHARE_DENIED;
    CHECK_FAILS(cushare_reader_open(end->context, test_name(), NULL, PATIENT_MS, &reader), expected,
                "CUSHARE_ALLOW_USERS");
    CHECK_FAILS(cushare_buffer_open_ticket(end->context, ticket, NULL, PATIENT_MS, &buffer),
                expected, "CUSHARE_ALLOW_USERS");
    CHECK_FAILS(cushare_writer_create(end->context, test_name(), NULL, &usurper),
                CUSHARE_NAME_IN_USE, "");
    STEP(PARENT);
    if (reader) {
        receive_pattern(end, reader, 11);
    }
    cushare_buffer_close(buffer);
    cushare_reader_close(reader);
}

static void other_users(void) {
    CHECK_EQUAL(chmod(test_directory(), S_ISVTX | ACCESSPERMS), 0);
    for (int consent = 0; consent <= BOTH_ALLOW; consent++) {
        cushare_context_options options = {.directory = test_directory()};
        options.allowed_users = consent & OWNER_ALLOWS ? TEST_QUOTE(STRANGER) : NULL;
        bystanders pair = bystanders_open(&options);
        cushare_buffer *buffer = NULL;
        char ticket[CUSHARE_TICKET_BYTES];
        CHECK_OK(cushare_buffer_create(pair.owner->context, 8, NULL, &buffer));
        CHECK_OK(cushare_buffer_share_ticket(buffer, NULL, 0, ticket));
        test_peer *stranger = test_start_fresh(visit_as_stranger, consent, NULL);
        test_tell(stranger, ticket);
        AWAIT(stranger);
        bystanders_check(&pair);
        FINISH(stranger);
        cushare_buffer_close(buffer);
        bystanders_close(&pair);
    }
}

#define LOADED(library, name) ((__typeof__(&(name)))cs_os_library_symbol(library, #name))

/* After the dlclose(), its threads serve a reader and its fork handlers run. */
static void load_and_unload(void) {
    cushare_context_options options = {sizeof options, CUSHARE_LOCATION_HOST};
    cushare_context *context = NULL;
    cushare_writer *writer = NULL;
    cushare_reader *reader = NULL;
    test_end *guest = test_guest();
    test_resources before = test_count_resources();
    for (int i = 0; i <= 20; i++) {
        void *library = dlopen(FAULTS_SHARED_LIBRARY, RTLD_NOW | RTLD_LOCAL);
        if (!library) {
            test_skip("the library is not shared: %s", dlerror());
        }
        CHECK_FLAT(before);
        CHECK_EQUAL(LOADED(library, cushare_context_create)(&options, &context), CUSHARE_OK);
        CHECK_EQUAL(LOADED(library, cushare_writer_create)(context, test_name(), NULL, &writer),
                    CUSHARE_OK);
        if (i < 20) {
            CHECK_EQUAL(LOADED(library, cushare_writer_close)(writer), CUSHARE_OK);
        }
        LOADED(library, cushare_context_close)(context);
        CHECK_EQUAL(dlclose(library), 0);
    }
    CHECK_OK(cushare_reader_open(guest->context, test_name(), NULL, PATIENT_MS, &reader));
    os_fork_and_check(false);
    cushare_reader_close(reader);
}

static void unloading(void) {
    FINISH(test_start_fresh(load_and_unload, 0, NULL));
}

const test_case place_cases[] = {
    {"place/resource-limits", resource_limits, ON_HOST},
    {"place/other-users", other_users, ON_HOST},
    {"place/unloading", unloading, ON_HOST},
    {NULL},
};
