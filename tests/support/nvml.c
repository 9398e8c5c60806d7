/* Stands in for NVIDIA's driver library: one card, 60% busy, that holds 2 GB beside the
   driver's reserve and draws 100 W. With -DMIG it reports no utilisation. */
#include <time.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3 };

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) {
    *device = device;
    return index == 0 ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetMemoryInfo(void *device, unsigned long long total_free_used[3]) {
    total_free_used[0] = 8e9, total_free_used[1] = 5.5e9, total_free_used[2] = 2.5e9;
    return SUCCESS;
}

struct memory { unsigned version; unsigned long long total, reserved, free, used; };

int nvmlDeviceGetMemoryInfo_v2(void *device, struct memory *memory) {
    if (memory->version != (sizeof *memory | 2 << 24)) return INVALID_ARGUMENT;
    memory->total = 8e9, memory->reserved = 5e8, memory->free = 5.5e9, memory->used = 2e9;
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(void *device, unsigned gpu_memory[2]) {
#ifdef MIG
    return NOT_SUPPORTED;
#endif
    gpu_memory[0] = 60, gpu_memory[1] = 10;
    return SUCCESS;
}

int nvmlDeviceGetTotalEnergyConsumption(void *device, unsigned long long *millijoules) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = (now.tv_sec + now.tv_nsec / 1e9) * 100 * 1000;
    return SUCCESS;
}
