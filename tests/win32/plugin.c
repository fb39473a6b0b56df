/* A plug-in that closes its handles as it is unloaded, or as the process exits. */
#include <cushare/cushare.h>

#include <windows.h>

static cushare_context *context;
static cushare_writer *writer;
static cushare_status status_at_load;

__declspec(dllexport) cushare_status plugin_send(const char *name);

cushare_status plugin_send(const char *name) {
    intptr_t pollable;
    if (status_at_load != CUSHARE_INVALID_STATE) {
        return CUSHARE_SYSTEM;
    }
    int failed = cushare_writer_create(context, name, NULL, &writer) ||
                 cushare_waitable_get_pollable(cushare_writer_waitable(writer), &pollable) ||
                 cushare_writer_wait_readers(writer, 1, 60000) ||
                 cushare_writer_send(writer, "frame", 6, NULL, NULL, 60000);
    return failed ? CUSHARE_SYSTEM : CUSHARE_OK;
}

BOOL WINAPI DllMain(HINSTANCE self, DWORD reason, void *reserved);

BOOL WINAPI DllMain(HINSTANCE self, DWORD reason, void *reserved) {
    (void)self, (void)reserved;
    cushare_context_options on_host = {sizeof on_host, CUSHARE_LOCATION_HOST};
    if (reason == DLL_PROCESS_ATTACH && cushare_context_create(&on_host, &context) == CUSHARE_OK) {
        status_at_load = cushare_writer_create(context, "too early", NULL, &writer);
    } else if (reason == DLL_PROCESS_DETACH) {
        (void)cushare_writer_close(writer);
        cushare_context_close(context);
    }
    return TRUE;
}
