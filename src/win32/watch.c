#include "watch.h"

static void CALLBACK on_signal(PTP_CALLBACK_INSTANCE instance, void *wake, PTP_WAIT wait,
                               TP_WAIT_RESULT result) {
    (void)instance, (void)wait, (void)result;
    uv_async_send(wake);
}

static void close_waits(cs_watch *watch, size_t count) {
    for (size_t i = 0; i < count; i++) {
        SetThreadpoolWait(watch->waits[i], NULL, NULL);
        WaitForThreadpoolWaitCallbacks(watch->waits[i], TRUE);
        CloseThreadpoolWait(watch->waits[i]);
    }
}

cushare_status cs_watch_open(cs_watch *watch, uv_loop_t *loop, uv_async_cb on_wake) {
    for (size_t i = 0; i < CS_COUNT(watch->waits); i++) {
        watch->waits[i] = CreateThreadpoolWait(on_signal, &watch->wake, cs_win_pool());
        if (!watch->waits[i]) {
            DWORD error = GetLastError();
            close_waits(watch, i);
            return cs_win_fail("CreateThreadpoolWait", error);
        }
    }
    int error = uv_async_init(loop, &watch->wake, on_wake);
    if (error) {
        close_waits(watch, CS_COUNT(watch->waits));
        return cs_fail(CUSHARE_SYSTEM, "uv_async_init failed: %s", uv_strerror(error));
    }
    return CUSHARE_OK;
}

void cs_watch_arm(cs_watch *watch, size_t index, HANDLE object, DWORD timeout_ms) {
    FILETIME timeout = cs_win_from_now(timeout_ms);
    SetThreadpoolWait(watch->waits[index], object, timeout_ms == INFINITE ? NULL : &timeout);
}

void cs_watch_close(cs_watch *watch, uv_close_cb on_closed) {
    close_waits(watch, CS_COUNT(watch->waits));
    uv_close((uv_handle_t *)&watch->wake, on_closed);
}
