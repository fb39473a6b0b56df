#include "shared/os.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static cushare_context *watched;
static uint32_t caught_signal;
static uint32_t grace_seconds;

static void on_signal(int number) {
    int saved_errno = errno;
    cs_store32(&caught_signal, (uint32_t)number);
    cushare_context *context = __atomic_load_n(&watched, __ATOMIC_ACQUIRE);
    if (context) {
        cushare_interrupt(context);
    }
    if (cs_load32(&grace_seconds)) {
        alarm(cs_load32(&grace_seconds));
    }
    errno = saved_errno;
}

static void on_alarm(int number) {
    (void)number;
    tool_os_abandon(EXIT_FAILURE);
}

void tool_os_spare_writes(unsigned seconds) {
    if (seconds) {
        struct sigaction action = {.sa_handler = on_alarm};
        sigaction(SIGALRM, &action, NULL);
    }
    cs_store32(&grace_seconds, seconds);
}

void tool_os_catch_interrupts(cushare_context *context) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    if (!__atomic_exchange_n(&watched, context, __ATOMIC_ACQ_REL) && !context) {
        return;
    }
    for (size_t i = 0; i < CS_COUNT(numbers); i++) {
        struct sigaction action;
        /* What the starter chose to ignore, as nohup does, stays ignored. */
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN) {
            action.sa_handler = context ? on_signal : SIG_DFL;
            action.sa_flags = (int)SA_RESETHAND;
            sigaction(numbers[i], &action, NULL);
        }
    }
}

bool tool_os_interrupted(void) {
    return cs_load32(&caught_signal) != 0;
}

_Noreturn void tool_os_abandon(int exit_code) {
    int number = (int)cs_load32(&caught_signal);
    if (number != 0) {
        (void)signal(number, SIG_DFL);
        (void)raise(number);
    }
    _Exit(exit_code);
}
