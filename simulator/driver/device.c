/* Starting the driver, and what it says about itself and its devices. */
#include "sim.h"

#include <stdio.h>
#include <string.h>

static bool started;
static uint32_t forks_at_start;
static int cards[CUDA_SIM_MAX_DEVICES];
static int device_count;

bool sim_is_started(void) {
    return started && forks_at_start == os_fork_count();
}

bool sim_is_device(int device) {
    return device >= 0 && device < device_count;
}

int sim_card_of(int device) {
    return cards[device];
}

int sim_device_of(int card) {
    for (int device = 0; device < device_count; device++) {
        if (cards[device] == card) {
            return device;
        }
    }
    return -1;
}

static cs_cu_uuid card_uuid(int card) {
    cs_cu_uuid uuid = {{0x51, 0x3d, 0xc0, 0xda, 0, 0, 0x40, 0, 0x80}};
    uuid.bytes[0] += (unsigned char)card;
    uuid.bytes[15] = (unsigned char)(card + 1);
    return uuid;
}

/* By its number, or by the start of its UUID. */
static bool names_card(const char *name, size_t length, int card) {
    char text[48] = "GPU-";
    cs_cu_uuid uuid = card_uuid(card);
    for (size_t i = 0; i < sizeof uuid.bytes; i++) {
        size_t used = strlen(text);
        const char *dash = i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "";
        (void)snprintf(text + used, sizeof text - used, "%s%02x", dash, uuid.bytes[i]);
    }
    return (length == 1 && name[0] == '0' + card) ||
           (length > strlen("GPU-") && strncmp(name, text, length) == 0);
}

/* As in the real driver, the list ends at the first name that is not a new card's. */
static void find_visible_cards(void) {
    int card_count = sim.profile->two_devices ? 2 : 1;
    const char *list = os_environment_or("CUDA_VISIBLE_DEVICES", "0,1");
    for (bool found = true; found && device_count < card_count;) {
        size_t length = strcspn(list, ",");
        found = false;
        for (int card = 0; card < card_count && !found; card++) {
            found = names_card(list, length, card) && sim_device_of(card) < 0;
            if (found) {
                cards[device_count++] = card;
            }
        }
        list += length + (list[length] == ',');
    }
}

int sim_cuInit(unsigned flags) {
    if (flags != 0) {
        return SIM_INVALID_VALUE;
    }
    if (!started) {
        find_visible_cards();
        if (device_count == 0) {
            return SIM_NO_DEVICE;
        }
        started = true;
        forks_at_start = os_fork_count();
    }
    return sim_is_started() ? SIM_OK : SIM_NOT_INITIALIZED;
}

int sim_cuDriverGetVersion(int *version) {
    SIM_REQUIRE(version != NULL);
    *version = 13000;
    return SIM_OK;
}

int sim_cuGetErrorName(int code, const char **name) {
#define NAME(result, number) {(number), "CUDA_ERROR_" #result},
    static const struct {
        int code;
        const char *name;
    } names[] = {{SIM_OK, "CUDA_SUCCESS"}, SIM_RESULTS(NAME)};
    SIM_REQUIRE(name != NULL);
    *name = NULL;
    for (size_t i = 0; i < CS_COUNT(names); i++) {
        if (names[i].code == code) {
            *name = names[i].name;
        }
    }
    return *name != NULL ? SIM_OK : SIM_INVALID_VALUE;
}

int sim_cuGetErrorString(int code, const char **text) {
    return sim_cuGetErrorName(code, text);
}

int sim_check_query(const void *answer, int device) {
    SIM_REQUIRE(answer != NULL);
    return sim_is_device(device) ? SIM_OK : SIM_INVALID_DEVICE;
}

int sim_cuDeviceGetCount(int *count) {
    SIM_REQUIRE(count != NULL);
    *count = device_count;
    return SIM_OK;
}

int sim_cuDeviceGet(int *device, int ordinal) {
    SIM_TRY(sim_check_query(device, ordinal));
    *device = ordinal;
    return SIM_OK;
}

int sim_cuDeviceGetName(char *name, int size, int device) {
    SIM_TRY(sim_check_query(name, device));
    SIM_REQUIRE(size > 0);
    (void)snprintf(name, (size_t)size, "Simulated GPU (%s)", sim.profile->name);
    return SIM_OK;
}

int sim_cuDeviceGetUuid(cs_cu_uuid *uuid, int device) {
    SIM_TRY(sim_check_query(uuid, device));
    *uuid = card_uuid(cards[device]);
    return SIM_OK;
}

int sim_cuDeviceTotalMem(size_t *bytes, int device) {
    SIM_TRY(sim_check_query(bytes, device));
    *bytes = SIM_DEVICE_BYTES;
    return SIM_OK;
}

int sim_cuDeviceCanAccessPeer(int *can, int device, int peer) {
    SIM_TRY(sim_check_query(can, device));
    SIM_TRY(sim_check_query(can, peer));
    *can = device != peer;
    return SIM_OK;
}

int sim_cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum {
        CAN_MAP_HOST_MEMORY = 19,
        PCI_BUS = 33,
        UNIFIED_ADDRESSING = 41,
        COMPUTE_CAPABILITY_MAJOR = 75,
        MANAGED_MEMORY = 83,
        HOST_REGISTER_SUPPORTED = 99,
        MEMORY_POOLS_SUPPORTED = 115,
        IPC_EVENT_SUPPORTED = 125,
        ATTRIBUTE_END = 148
    };
    SIM_TRY(sim_check_query(value, device));
    SIM_REQUIRE(attribute > 0 && attribute < ATTRIBUTE_END);
    switch (attribute) {
    case CAN_MAP_HOST_MEMORY:
    case UNIFIED_ADDRESSING:
    case MANAGED_MEMORY:
    case HOST_REGISTER_SUPPORTED:
    case CS_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CS_CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
    case MEMORY_POOLS_SUPPORTED:
    case IPC_EVENT_SUPPORTED:
        *value = 1;
        break;
    case PCI_BUS:
        *value = cards[device] + 1;
        break;
    case COMPUTE_CAPABILITY_MAJOR:
        *value = 9;
        break;
    default:
        *value = attribute == os_handle_attribute;
    }
    return SIM_OK;
}
