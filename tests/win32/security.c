/* Who gets in, and what a peer's bytes can do. Wine stores access lists but does not enforce those
 * of pipes, so they are read back. */
#include "cases.h"

#include <aclapi.h>
#include <sddl.h>
#include <winternl.h>

#define OTHER_USER "S-1-5-21-1-2-3-4567"

static void check_sid(PSID sid, const char *expected) {
    char *text = NULL;
    CHECK(ConvertSidToStringSidA(sid, &text));
    CHECK(strcmp(text, expected) == 0);
    LocalFree(text);
}

/* This user owns it, and only `other` has rights besides. Returns those. */
static ACCESS_MASK check_descriptor(PSECURITY_DESCRIPTOR descriptor, const char *other) {
    cs_identity self;
    PSID owner = NULL;
    PACL list = NULL;
    BOOL present = FALSE;
    BOOL defaulted = FALSE;
    CHECK_OK(cs_identity_of_self(&self));
    CHECK(GetSecurityDescriptorOwner(descriptor, &owner, &defaulted));
    check_sid(owner, self.user);
    CHECK(GetSecurityDescriptorDacl(descriptor, &present, &list, &defaulted) && present && list);
    CHECK_EQUAL(list->AceCount, other ? 2 : 1);
    ACCESS_MASK rights = 0;
    for (DWORD i = 0; i < list->AceCount; i++) {
        void *found = NULL;
        CHECK(GetAce(list, i, &found));
        ACCESS_ALLOWED_ACE *entry = found;
        CHECK_EQUAL(entry->Header.AceType, ACCESS_ALLOWED_ACE_TYPE);
        check_sid(&entry->SidStart, i == 0 || !other ? self.user : other);
        rights = entry->Mask;
    }
    return rights;
}

static ACCESS_MASK check_pipe(const char *allowed_users, const char *other) {
    cs_os_namespace name_space = {test_directory(), allowed_users};
    cs_os_listener *listener = NULL;
    PSECURITY_DESCRIPTOR descriptor = NULL;
    CHECK_OK(cs_os_listen(&name_space, rig_address(), NULL, &listener));
    HANDLE pipe = open_raw_pipe(&name_space, CS_PIPE_CLIENT_RIGHTS);
    CHECK_EQUAL(GetSecurityInfo(pipe, SE_KERNEL_OBJECT,
                                OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION, NULL, NULL,
                                NULL, NULL, &descriptor),
                ERROR_SUCCESS);
    ACCESS_MASK rights = check_descriptor(descriptor, other);
    LocalFree(descriptor);
    CloseHandle(pipe);
    cs_os_listener_close(listener);
    return rights;
}

static void pipe_is_for_its_owner_and_the_allowed(void) {
    check_pipe(NULL, NULL);
    CHECK_EQUAL(check_pipe(OTHER_USER, OTHER_USER), CS_PIPE_CLIENT_RIGHTS);
    ACCESS_MASK rights = check_pipe("*", "S-1-5-11");
    CHECK_EQUAL(rights & (FILE_CREATE_PIPE_INSTANCE | WRITE_DAC | WRITE_OWNER), 0);
}

static void gpu_memory_is_for_its_owner(void) {
    void *metadata = NULL;
    CHECK_OK(cs_os_gpu_handle_metadata(&metadata));
    const OBJECT_ATTRIBUTES *attributes = metadata;
    CHECK_EQUAL(attributes->Length, sizeof *attributes);
    CHECK(!attributes->ObjectName && !attributes->RootDirectory && attributes->Attributes == 0);
    check_descriptor(attributes->SecurityDescriptor, NULL);
}

static void users_are_sids(void) {
    static const char *const bad[] = {"1000", "WD",        "S-1-5-18,", "S-1-5-18)(A;;GA;;;WD",
                                      "",     "*,S-1-5-18"};
    for (size_t i = 0; i < CS_COUNT(bad); i++) {
        cs_os_namespace name_space = {test_directory(), bad[i]};
        CHECK_FAILS(cs_os_namespace_check(&name_space), CUSHARE_INVALID_ARGUMENT, "whoami /user");
    }
    const cs_identity self = {"S-1-5-21-9", SECURITY_MANDATORY_MEDIUM_RID};
    const cs_identity other = {OTHER_USER, SECURITY_MANDATORY_HIGH_RID};
    CHECK(cs_users_allow(NULL, &self, &self));
    CHECK(cs_users_allow("*", &self, &other));
    CHECK(cs_users_allow("S-1-5-18 , " OTHER_USER, &self, &other));
    CHECK(!cs_users_allow(NULL, &self, &other));
    CHECK(!cs_users_allow(OTHER_USER "8,S-1-5-21-1-2-3-456", &self, &other));
}

static void names_are_those_of_users(void) {
    char id[CS_USER_ID_BYTES];
    char name[CS_SID_BYTES];
    /* The names differ between the languages of Windows. */
    cs_identity_name(&(cs_identity){"S-1-5-18"}, name, sizeof name);
    CHECK(strncmp(name, "S-1-", 4) != 0);
    CHECK_OK(cs_os_user_find(name, id));
    CHECK(strcmp(id, "S-1-5-18") == 0);
    cs_identity_name(&(cs_identity){"S-1-1-0"}, name, sizeof name);
    CHECK_FAILS(cs_os_user_find(name, id), CUSHARE_INVALID_ARGUMENT, "is a group");
    cs_identity_name(&(cs_identity){OTHER_USER}, name, sizeof name);
    CHECK(strcmp(name, OTHER_USER) == 0);
}

static void label_is_for_its_owner_and_administrators(void) {
    rig *self = rig_open(false);
    char stem[CS_OBJECT_NAME_BYTES];
    char name[2 * CS_OBJECT_NAME_BYTES];
    PSECURITY_DESCRIPTOR descriptor = NULL;
    self->label = "camera";
    rig_listen(self);
    CHECK_OK(cs_address_stem(&self->name_space, rig_address(), stem));
    cs_format(name, sizeof name, "Local\\%s-label-%lu", stem, GetCurrentProcessId());
    HANDLE section = OpenFileMappingA(READ_CONTROL, FALSE, name);
    CHECK_EQUAL(GetSecurityInfo(section, SE_KERNEL_OBJECT,
                                OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION, NULL, NULL,
                                NULL, NULL, &descriptor),
                ERROR_SUCCESS);
    CHECK_EQUAL(check_descriptor(descriptor, "S-1-5-32-544"), FILE_MAP_READ);
    LocalFree(descriptor);
    CloseHandle(section);
    rig_close(self);
}

static void control_follows_user_and_integrity(void) {
    const cs_identity ordinary = {"S-1-5-21-9", SECURITY_MANDATORY_MEDIUM_RID};
    const cs_identity elevated = {"S-1-5-21-9", SECURITY_MANDATORY_HIGH_RID};
    const cs_identity other = {OTHER_USER, SECURITY_MANDATORY_HIGH_RID};
    const cs_identity service = {"S-1-5-18", SECURITY_MANDATORY_SYSTEM_RID};
    CHECK(cs_identity_controls(&ordinary, &ordinary) && cs_identity_controls(&elevated, &ordinary));
    CHECK(cs_identity_controls(&service, &other));
    CHECK(!cs_identity_controls(&ordinary, &elevated) && !cs_identity_controls(&other, &ordinary));
    CHECK(!cs_identity_controls(&other, &service));
}

static bool is_open(cs_handle handle) {
    DWORD flags;
    return GetHandleInformation((HANDLE)handle, &flags);
}

/* Turns the loop until the listener has closed this pipe, or the link made from it. */
static void check_turned_away(rig *self, HANDLE pipe) {
    TURN_UNTIL(self, !PeekNamedPipe(pipe, NULL, 0, NULL, NULL, NULL));
    CHECK_EQUAL(self->accepted_count, 0);
    CloseHandle(pipe);
}

static void greeting_cannot_name_our_handle(void) {
    rig *self = rig_open(false);
    rig_listen(self);
    cs_handle ours[2];
    CHECK_OK(cs_os_memory_create(CS_MIB, 0, &ours[0]));
    CHECK_OK(cs_os_doorbell_create(&ours[1]));
    for (size_t i = 0; i < CS_COUNT(ours); i++) {
        cs_greeting greeting = {CS_GREETING_MAGIC, {0}, {1, (int32_t)ours[i], "guess"}};
        HANDLE pipe = open_raw_pipe(&self->name_space, CS_PIPE_CLIENT_RIGHTS);
        CHECK_OK(cs_pipe_write(pipe, &greeting, sizeof greeting));
        check_turned_away(self, pipe);
        CHECK(is_open(ours[i]));
        cs_os_handle_close(&ours[i]);
    }
    HANDLE pipe = open_raw_pipe(&self->name_space, CS_PIPE_CLIENT_RIGHTS);
    CHECK_OK(cs_pipe_write(pipe, "hello", 5));
    check_turned_away(self, pipe);
    rig_close(self);
}

static cs_peer this_process(bool takes_pushes, bool may_push) {
    DWORD pid = GetCurrentProcessId();
    HANDLE process = OpenProcess(PROCESS_DUP_HANDLE | SYNCHRONIZE, FALSE, pid);
    CHECK(process);
    return (cs_peer){pid, process, true, takes_pushes, may_push};
}

/* Both ledgers are in this process, so a pushed value does name a handle of the receiver's. */
static void weaker_peer_is_not_believed(void) {
    cs_ledger *client = NULL;
    cs_ledger *server = NULL;
    cs_ledger_key key;
    cs_peer peer = this_process(true, false);
    CHECK_OK(cs_ledger_create(&peer, &key, &client));
    peer = this_process(true, false);
    CHECK_FAILS(cs_ledger_join(&peer, &key, &server), CUSHARE_DENIED, "");
    CHECK(is_open(key.section));

    peer = this_process(true, true);
    CHECK_OK(cs_ledger_join(&peer, &key, &server));
    cs_handle event = (cs_handle)CreateEventA(NULL, TRUE, FALSE, rig_address());
    CHECK_OK(cs_ledger_stage(server, &event, 1));
    cs_ledger_settle(server, true);
    cs_os_handle_close(&event);
    CHECK_FAILS(cs_ledger_receive(client, &event, 1), CUSHARE_PROTOCOL, "did not send");
    cs_ledger_close(client, false);
    event = (cs_handle)OpenEventA(SYNCHRONIZE, FALSE, rig_address());
    CHECK(event);
    cs_os_handle_close(&event);
    cs_ledger_close(server, true);
}

static void check_bad_frame(const void *bytes, size_t length) {
    rig *self = rig_open(false);
    rig_listen(self);
    cs_greeting greeting = {CS_GREETING_MAGIC};
    cs_ledger *ledger = NULL;
    cs_peer peer = this_process(true, true);
    CHECK_OK(cs_ledger_create(&peer, &greeting.key, &ledger));
    HANDLE pipe = open_raw_pipe(&self->name_space, CS_PIPE_CLIENT_RIGHTS);
    CHECK_OK(cs_pipe_write(pipe, &greeting, sizeof greeting));
    TURN_UNTIL(self, self->accepted[0].link);
    CHECK_OK(cs_pipe_write(pipe, bytes, length));
    TURN_UNTIL(self, self->accepted[0].ended);
    CHECK_EQUAL(self->accepted[0].ended, CUSHARE_PROTOCOL);
    CHECK_EQUAL(self->accepted[0].messages, 0);
    cs_ledger_close(ledger, false);
    CloseHandle(pipe);
    rig_close(self);
}

static void bad_frames_end_the_link(void) {
    static const cs_frame_header too_long[CS_MAX_MESSAGE_BYTES] = {{CS_FRAME_MESSAGE, 0}};
    static const cs_frame_header bad[] = {
        {99, 0}, {CS_FRAME_MESSAGE, 1}, {CS_FRAME_MESSAGE, CS_MAX_MESSAGE_HANDLES + 1}};
    check_bad_frame(too_long, sizeof too_long);
    check_bad_frame(too_long, 1);
    for (size_t i = 0; i < CS_COUNT(bad); i++) {
        check_bad_frame(&bad[i], sizeof bad[i]);
    }
}

static void check_not_memory(HANDLE handle) {
    void *address = NULL;
    CHECK(handle);
    CHECK_FAILS(cs_os_memory_map((cs_handle)handle, 4096, 0, &address), CUSHARE_PROTOCOL, "");
    CHECK_FAILS(cs_os_doorbell_check((cs_handle)handle), CUSHARE_PROTOCOL, "");
    CloseHandle(handle);
}

/* Touching either section could crash, and such an event would lose wake-ups. */
static void unsafe_objects_are_refused(void) {
    char path[CS_PATH_BYTES];
    wchar_t wide[CS_PATH_BYTES];
    cs_format(path, sizeof path, "%s/backing", test_directory());
    CHECK(cs_win_full_path(path, wide));
    HANDLE file = CreateFileW(wide, GENERIC_READ | GENERIC_WRITE, 0, NULL, CREATE_NEW, 0, NULL);
    CHECK(file != INVALID_HANDLE_VALUE);
    check_not_memory(CreateFileMappingW(file, NULL, PAGE_READWRITE, 0, 4096, NULL));
    check_not_memory(file);
    check_not_memory(CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE | SEC_RESERVE, 0,
                                        4096, NULL));
    check_not_memory(CreateEventW(NULL, FALSE, FALSE, NULL));
}

const test_case security_cases[] = {
    {"security/pipe-access", pipe_is_for_its_owner_and_the_allowed, ON_HOST},
    {"security/gpu-access", gpu_memory_is_for_its_owner, ON_HOST},
    {"security/users", users_are_sids, ON_HOST},
    {"security/user-names", names_are_those_of_users, ON_HOST},
    {"security/label-access", label_is_for_its_owner_and_administrators, ON_HOST},
    {"security/control", control_follows_user_and_integrity, ON_HOST},
    {"security/greeting", greeting_cannot_name_our_handle, ON_HOST},
    {"security/weaker-peer", weaker_peer_is_not_believed, ON_HOST},
    {"security/frames", bad_frames_end_the_link, ON_HOST},
    {"security/objects", unsafe_objects_are_refused, ON_HOST},
    {NULL}};
