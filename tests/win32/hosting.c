/* The library inside programs and folders that Windows makes awkward. */
#include "cases.h"

enum { AT_EXIT, BY_UNLOADING };

static cushare_context *host_context(const char *directory) {
    cushare_context_options options = {sizeof options, CUSHARE_LOCATION_HOST,
                                       .directory = directory};
    cushare_context *context = NULL;
    CHECK_OK(cushare_context_create(&options, &context));
    return context;
}

static void host_plugin(void) {
    HMODULE plugin = LoadLibraryA("win32_plugin.dll");
    CHECK(plugin);
    CHECK_OK(((cushare_status(*)(const char *))cs_os_library_symbol(plugin, "plugin_send"))(
        test_name()));
    CHECK(test_argument() == AT_EXIT || FreeLibrary(plugin));
    ExitProcess(0);
}

static void a_plugin_closes_as_it_goes(void) {
    cushare_context *context = host_context(NULL);
    for (int way = AT_EXIT; way <= BY_UNLOADING; way++) {
        test_peer *host = test_start_fresh(host_plugin, way, NULL);
        cushare_reader *reader = NULL;
        cushare_frame *frame = NULL;
        CHECK_OK(cushare_reader_open(context, test_name(), NULL, PATIENT_MS, &reader));
        CHECK_OK(cushare_reader_receive(reader, NULL, PATIENT_MS, &frame));
        CHECK_TEXT(cushare_frame_data(frame), "frame");
        CHECK_OK(cushare_frame_release(frame, NULL));
        CHECK_FAILS(cushare_reader_receive(reader, NULL, PATIENT_MS, &frame), CUSHARE_END, "");
        CHECK_EQUAL(test_wait_exit(host), 0);
        cushare_reader_close(reader);
    }
    cushare_context_close(context);
}

static void check_same_place(const char *spelling) {
    cushare_context *context = host_context(spelling);
    cushare_writer *writer = NULL;
    /* The path must go on meaning the same after a change of folder. */
    CHECK(SetCurrentDirectoryA("C:\\"));
    CHECK_FAILS(cushare_writer_create(context, "name", NULL, &writer), CUSHARE_NAME_IN_USE, "");
    CHECK(SetCurrentDirectoryA(test_directory()));
    cushare_context_close(context);
}

static void every_spelling_is_one_directory(void) {
    char full[CS_PATH_BYTES];
    char other[CS_PATH_BYTES];
    CHECK(SetCurrentDirectoryA(test_directory()));
    CHECK(GetFullPathNameA("a rather long name", sizeof full, full, NULL));
    cushare_context *context = host_context(full);
    cushare_writer *writer = NULL;
    CHECK_OK(cushare_writer_create(context, "name", NULL, &writer));

    /* Only the last part is shortened. Wine's short names are hashes, so that of the case's folder
     * can name another folder in Temp. */
    char short_name[MAX_PATH];
    CHECK(GetShortPathNameA("a rather long name", short_name, sizeof short_name));
    CHECK(GetFullPathNameA(short_name, sizeof other, other, NULL));
    check_same_place(other);
    check_same_place(full + 2);
    cs_format(other, sizeof other, "%c:a rather long name", full[0]);
    check_same_place(other);
    cs_format(other, sizeof other, "\\\\?\\%s", full);
    check_same_place(other);
    CHECK_OK(cushare_writer_close(writer));
    cushare_context_close(context);
    /* The harness cannot remove the current folder. */
    CHECK(SetCurrentDirectoryA(".."));
}

static void an_impersonating_thread_knows_its_process(void) {
    cs_identity before;
    cs_identity during;
    CHECK_OK(cs_identity_of_self(&before));
    CHECK(ImpersonateSelf(SecurityAnonymous));
    cushare_status status = cs_identity_of_self(&during);
    CHECK(RevertToSelf());
    CHECK_OK(status);
    CHECK_TEXT(during.user, before.user);
}

const test_case hosting_cases[] = {
    {"hosting/plug-in", a_plugin_closes_as_it_goes, ON_HOST},
    {"hosting/spellings", every_spelling_is_one_directory, ON_HOST},
    {"hosting/impersonation", an_impersonating_thread_knows_its_process, ON_HOST},
    {NULL},
};
