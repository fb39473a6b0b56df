/* What the Windows SDK has and Wine's headers lack, for the clang-cl check. */
#define WSAAPI WINAPI
#define PIPE_REJECT_REMOTE_CLIENTS 8
#define InitializeThreadpoolEnvironment(environment) ((void)(environment))
#define SetThreadpoolCallbackPool(environment, pool) ((void)(environment), (void)(pool))
int GetProcessHandleCount(void *process, unsigned long *count);

/* Wine's winnt.h defines this intrinsic, which clang refuses once it is declared. */
#include <intrin.h>
#define _InterlockedCompareExchange128 wine_compare_exchange_128
