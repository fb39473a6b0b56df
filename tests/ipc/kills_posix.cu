// A runtime-API program that knows nothing of cushare: `unmodified-kills COUNT [COMMAND...]`.
// It starts victims through COMMAND, shares memory and events with each in both directions, and
// kills it with a kernel in flight. No stream may stay stuck, and no GPU memory may stay in use.
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

namespace {

constexpr size_t BYTES = size_t{100} << 20;

struct handles {
    cudaIpcMemHandle_t memory;
    cudaIpcEventHandle_t event;
};

struct shared {
    void *memory;
    cudaEvent_t event;
};

struct victim {
    pid_t pid;
    int link;
};

void require(bool condition, const char *what) {
    if (!condition) {
        printf("failed: %s (%s)\n", what, cudaGetErrorName(cudaGetLastError()));
        exit(1);
    }
}
#define CU(call) require((call) == cudaSuccess, #call)

double now_s() {
    using namespace std::chrono;
    return duration<double>(steady_clock::now().time_since_epoch()).count();
}

__global__ void scribble(int *own, int *others) {
    for (long long start = clock64(); clock64() - start < 60000000000LL;) {
        *static_cast<volatile int *>(own) = *static_cast<volatile int *>(others + 1);
    }
}

shared make_and_tell(int link) {
    shared made;
    handles told;
    CU(cudaMalloc(&made.memory, BYTES));
    CU(cudaMemset(made.memory, 1, BYTES));
    CU(cudaDeviceSynchronize());
    CU(cudaEventCreateWithFlags(&made.event, cudaEventInterprocess | cudaEventDisableTiming));
    CU(cudaIpcGetMemHandle(&told.memory, made.memory));
    CU(cudaIpcGetEventHandle(&told.event, made.event));
    require(send(link, &told, sizeof told, MSG_NOSIGNAL) == sizeof told, "telling");
    return made;
}

handles hear(int link) {
    handles heard;
    require(recv(link, &heard, sizeof heard, MSG_WAITALL) == sizeof heard, "hearing");
    return heard;
}

void be_victim() {
    shared others;
    CU(cudaFree(nullptr));
    handles heard = hear(0);
    CU(cudaIpcOpenMemHandle(&others.memory, heard.memory, cudaIpcMemLazyEnablePeerAccess));
    CU(cudaIpcOpenEventHandle(&others.event, heard.event));
    shared own = make_and_tell(0);
    scribble<<<1, 1>>>(static_cast<int *>(own.memory), static_cast<int *>(others.memory));
    CU(cudaEventRecord(own.event));
    CU(cudaEventRecord(others.event));
    send(0, "", 1, MSG_NOSIGNAL);
    pause();
}

victim start_victim(std::vector<char *> &command) {
    int ends[2];
    victim made;
    posix_spawn_file_actions_t actions;
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "socketpair");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], 0);
    require(posix_spawnp(&made.pid, command[0], &actions, nullptr, command.data(), environ) == 0,
            "starting a victim");
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    made.link = ends[0];
    return made;
}

// Gives the seconds from the kill until both streams went on.
double kill_one(victim target, int round, const cudaStream_t (&streams)[2]) {
    char byte;
    shared others = {};
    shared own = make_and_tell(target.link);
    handles heard = hear(target.link);
    // Every fourth kill races with the opens, which may then fail.
    bool races = round % 4 == 3;
    if (races) {
        kill(target.pid, SIGKILL);
    } else {
        require(recv(target.link, &byte, 1, 0) == 1, "the victim's records");
    }
    bool has_memory = !cudaIpcOpenMemHandle(&others.memory, heard.memory, 1);
    bool has_event = !cudaIpcOpenEventHandle(&others.event, heard.event);
    require(races || (has_memory && has_event), "opening");
    bool waits = has_event && !cudaStreamWaitEvent(streams[0], others.event);
    waits = !cudaStreamWaitEvent(streams[1], own.event) && waits;
    require(races || (waits && cudaStreamQuery(streams[0]) == cudaErrorNotReady &&
                      cudaStreamQuery(streams[1]) == cudaErrorNotReady),
            "both streams wait");
    kill(target.pid, SIGKILL);
    double killed_at = now_s();
    while (cudaStreamQuery(streams[0]) || cudaStreamQuery(streams[1])) {
        require(now_s() - killed_at < 20, "a stream is stuck");
        usleep(200);
    }
    double waited = now_s() - killed_at;
    if (has_memory) {
        CU(cudaMemcpy(&byte, static_cast<char *>(others.memory) + BYTES - 1, 1, cudaMemcpyDefault));
        require(byte == 1, "the victim's bytes");
        CU(cudaIpcCloseMemHandle(others.memory));
    }
    if (has_event) {
        CU(cudaEventDestroy(others.event));
    }
    CU(cudaEventDestroy(own.event));
    CU(cudaFree(own.memory));
    close(target.link);
    waitpid(target.pid, nullptr, 0);
    return waited;
}

long used_mib() {
    size_t available;
    size_t total;
    CU(cudaMemGetInfo(&available, &total));
    return static_cast<long>((total - available) >> 20);
}

} // namespace

int main(int argc, char **argv) {
    char role[] = "victim";
    require(argc >= 2, "usage: unmodified-kills COUNT [COMMAND...]");
    if (strcmp(argv[1], role) == 0) {
        be_victim();
    }
    int count = atoi(argv[1]);
    std::vector<char *> command(argv + 2, argv + argc);
    command.insert(command.end(), {argv[0], role, nullptr});
    cudaStream_t streams[2];
    for (cudaStream_t &stream : streams) {
        CU(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    }
    kill_one(start_victim(command), 0, streams);
    sleep(2);
    long before = used_mib();
    std::vector<double> waits;
    // Starting CUDA is slow, so some victims start ahead.
    std::deque<victim> started;
    for (int round = 0; round < count; round++) {
        while (started.size() < 3 && round + static_cast<int>(started.size()) < count) {
            started.push_back(start_victim(command));
        }
        waits.push_back(kill_one(started.front(), round, streams));
        started.pop_front();
    }
    for (double since = now_s(); used_mib() > before && now_s() - since < 10;) {
        usleep(100000);
    }
    std::sort(waits.begin(), waits.end());
    printf("%d kills; streams went on after %.0f ms, at most %.0f; %ld MiB more in use\n", count,
           waits[waits.size() / 2] * 1000, waits.back() * 1000, used_mib() - before);
    return used_mib() > before;
}
