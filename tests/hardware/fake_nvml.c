/* A stand-in for libnvidia-ml.so.1, with NVML's interface and error codes.
 *
 * Its cards live in the file that FAKE_NVML names, so a limit outlives the process that set it, and a test can play
 * the administrator, the job and the failing hardware. tests/hardware/machine.py has the same layout. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, NO_DRIVER = 9 };

typedef struct {
    char name[64];
    int64_t memory_mb, min_mw, max_mw, default_mw, limit_mw, bmc_mw, idle_mw;
    int64_t wanted_mw; /* what its work would draw with no limit, or 0 with no work */
    int64_t pid, error, set_error, energy_error, ignores_limits;
    int64_t microjoules, counted_us, set_us, sets, highest_set_mw;
} Card;

typedef struct {
    int64_t count, loads, init_error;
    Card cards[16];
} Driver;

typedef struct { uint64_t total, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; uint64_t memory; unsigned gpu_instance, compute_instance; } Process;

static Driver *driver;
static int file, references;
static int64_t load; /* the load of the driver that this process was initialised under */

static int64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static int64_t enforced(const Card *card) {
    return card->bmc_mw && card->bmc_mw < card->limit_mw ? card->bmc_mw : card->limit_mw;
}

/* As measured on real cards: a job draws all of a low limit, a little more at the lowest, and stays under a high one. */
static int64_t draw(const Card *card) {
    double share = (double)enforced(card) / card->max_mw;
    int64_t most = enforced(card) * (1.03 - 0.13 * share * share * share);
    return !card->wanted_mw ? card->idle_mw : card->wanted_mw < most ? card->wanted_mw : most;
}

static void count_energy(Card *card) {
    flock(file, LOCK_EX);
    int64_t now = now_us();
    if (card->counted_us) card->microjoules += draw(card) * (now - card->counted_us) / 1000;
    card->counted_us = now;
    flock(file, LOCK_UN);
}

static int state(void) { return !references ? UNINITIALIZED : load != driver->loads ? NO_DRIVER : OK; }
static int check(const Card *card) { return state() ? state() : !card ? INVALID_ARGUMENT : card->error; }
#define CHECK(card) do { int error = check(card); if (error) return error; } while (0)

int nvmlInitWithFlags(unsigned flags) {
    if (!driver) {
        const char *path = getenv("FAKE_NVML");
        if (!path || (file = open(path, O_RDWR | O_CLOEXEC)) < 0) return NO_DRIVER;
        driver = mmap(NULL, sizeof *driver, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    if (driver->init_error) return driver->init_error;
    load = driver->loads;
    references++;
    return OK;
}

int nvmlShutdown(void) { return references ? (references--, OK) : UNINITIALIZED; }
const char *nvmlErrorString(int code) { return "Unknown Error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { return state() ? state() : (*count = driver->count, OK); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) {
    if (state()) return state();
    if (index >= driver->count) return INVALID_ARGUMENT;
    *card = &driver->cards[index];
    return (*card)->error;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Card **card) {
    unsigned index;
    return sscanf(uuid, "GPU-%8x", &index) == 1 ? nvmlDeviceGetHandleByIndex_v2(index, card) : NOT_FOUND;
}

int nvmlDeviceGetUUID(Card *card, char *text, unsigned size) {
    CHECK(card);
    snprintf(text, size, "GPU-%08x-1f2e-3d4c-5b6a-798897a6b5c4", (unsigned)(card - driver->cards));
    return OK;
}

int nvmlDeviceGetName(Card *card, char *text, unsigned size) {
    CHECK(card);
    snprintf(text, size, "%s", card->name);
    return OK;
}

int nvmlDeviceGetMemoryInfo(Card *card, Memory *memory) {
    CHECK(card);
    *memory = (Memory){card->memory_mb << 20, card->memory_mb << 20, 0};
    return OK;
}

int nvmlDeviceGetPowerManagementLimit(Card *card, unsigned *mw) { CHECK(card); *mw = card->limit_mw; return OK; }
int nvmlDeviceGetPowerManagementDefaultLimit(Card *card, unsigned *mw) { CHECK(card); *mw = card->default_mw; return OK; }
int nvmlDeviceGetEnforcedPowerLimit(Card *card, unsigned *mw) { CHECK(card); *mw = enforced(card); return OK; }
int nvmlDeviceGetPowerUsage(Card *card, unsigned *mw) { CHECK(card); *mw = draw(card); return OK; }

int nvmlDeviceGetPowerManagementLimitConstraints(Card *card, unsigned *lowest, unsigned *highest) {
    CHECK(card);
    *lowest = card->min_mw;
    *highest = card->max_mw;
    return OK;
}

int nvmlDeviceSetPowerManagementLimit(Card *card, unsigned mw) {
    CHECK(card);
    if (card->set_error) return card->set_error;
    if (mw < card->min_mw || mw > card->max_mw) return INVALID_ARGUMENT;
    count_energy(card);
    if (mw != card->limit_mw) card->set_us = now_us();
    if (!card->ignores_limits) card->limit_mw = mw;
    if (mw > card->highest_set_mw) card->highest_set_mw = mw;
    card->sets++;
    return OK;
}

int nvmlDeviceGetTotalEnergyConsumption(Card *card, uint64_t *millijoules) {
    CHECK(card);
    if (card->energy_error) return card->energy_error;
    count_energy(card);
    *millijoules = card->microjoules / 1000;
    return OK;
}

int nvmlDeviceGetUtilizationRates(Card *card, Utilization *rates) {
    CHECK(card);
    *rates = (Utilization){card->wanted_mw ? 100 : 0, 0};
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Card *card, unsigned *count, Process *processes) {
    CHECK(card);
    unsigned room = *count;
    *count = card->pid ? 1 : 0;
    if (room < *count) return INSUFFICIENT_SIZE;
    if (*count) processes[0] = (Process){card->pid, 1 << 30, 0xFFFFFFFF, 0xFFFFFFFF};
    return OK;
}
