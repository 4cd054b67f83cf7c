// A stand-in for the driver, with as many sm_90 GPUs as $STAND_IN_GPUS says. It runs no kernel: a launch only tells
// the stand-in sanitizer that the proof ran.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int number(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

int cuInit(unsigned flags) { return number("STAND_IN_GPUS", 1) ? 0 : 100; }
int cuDriverGetVersion(int *version) { return *version = number("STAND_IN_DRIVER", 13000), 0; }
int cuDeviceGetCount(int *count) { return *count = number("STAND_IN_GPUS", 1), 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = attribute == 75 ? 9 : 0, 0; }
int cuDeviceGetName(char *name, int length, int device) { return strcpy(name, "Stand-in GPU"), 0; }
int cuDeviceGetUuid(char *uuid, int device) { return memset(uuid, device, 16), 0; }
int cuDevicePrimaryCtxRetain() { return 0; }
int cuCtxSetCurrent() { return 0; }
int cuModuleLoadDataEx() { return 0; }
int cuModuleGetFunction() { return 0; }
int cuMemAlloc_v2() { return 0; }
int cuCtxSynchronize() { return 0; }
int cuMemFree_v2() { return 0; }
// NVRTC asks for these when it finds a driver.
int cuGetExportTable() { return 801; }
int cuGetProcAddress_v2() { return 801; }

int cuLaunchKernel() {
    FILE *events = getenv("STAND_IN_EVENTS") ? fopen(getenv("STAND_IN_EVENTS"), "a") : NULL;
    return events ? fputs("proof\n", events), fclose(events) : 0;
}
