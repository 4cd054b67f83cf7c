// Uses memory in each way that the guard has to follow: `guarded MODE [THREADS]`. Each thread of
// `fill` writes 4 bytes, so a buffer has room for 1,000 of them.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition) \
    if (!(condition)) printf("line %d: not `%s`\n", __LINE__, #condition), exit(1)
#define OK(call) EXPECT((call) == CUDA_SUCCESS)

enum { SIZE = 4000 };

static const char *mode;
static unsigned threads = 1000;

static int is(const char *name) { return strcmp(mode, name) == 0; }

static CUcontext use_device(int device) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

static CUdeviceptr allocate(size_t size) {
    CUdeviceptr values;
    OK(cuMemAlloc(&values, size));  // planted: allocation
    return values;
}

static void launch(const char *name, CUdeviceptr values) {
    CUmodule module;
    CUfunction kernel;
    void *parameters[] = {&values};
    OK(cuModuleLoad(&module, "kernels.ptx"));
    OK(cuModuleGetFunction(&kernel, module, name));
    cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, NULL, parameters, NULL);  // planted: launch
}

static void share_with_child(void) {
    int ends[2], status;
    CUipcMemHandle handle;
    CUdeviceptr values;
    EXPECT(pipe(ends) == 0);
    if (fork() == 0) {
        close(ends[1]);
        use_device(0);
        EXPECT(read(ends[0], &handle, sizeof handle) == sizeof handle);
        OK(cuIpcOpenMemHandle(&values, handle, 0));
        launch("fill", values);
        exit(cuIpcCloseMemHandle(values));
    }
    OK(cuIpcGetMemHandle(&handle, allocate(SIZE)));
    EXPECT(write(ends[1], &handle, sizeof handle) == sizeof handle);
    EXPECT(wait(&status) > 0 && status == 0);
}

static void use_from_peer(CUcontext owner) {
    CUdeviceptr earlier = allocate(SIZE);
    use_device(1);
    OK(cuCtxEnablePeerAccess(owner, 0));
    use_device(0);
    CUdeviceptr later = allocate(SIZE);
    use_device(1);
    launch("fill", earlier);
    launch("fill", later);
}

static void allocate_in_stream_order(void) {
    CUdeviceptr values;
    for (int round = 0; round < 600; round++) {
        OK(cuMemAllocAsync(&values, SIZE, NULL));
        launch("fill", values);
        OK(cuMemFreeAsync(values, NULL));
    }
    if (is("freed-in-stream")) launch("fill", values);
}

static void allocate_pitched(void) {
    CUdeviceptr rows;
    size_t pitch;
    OK(cuMemAllocPitch(&rows, &pitch, 100, 9, 4));
    EXPECT(pitch == 512 && rows % 512 == 0);
    launch("fill", rows + 9 * pitch - SIZE);
}

static void reset(void) {
    size_t free, total;
    allocate(900 << 20);
    OK(cuDevicePrimaryCtxReset(0));
    OK(cuMemGetInfo(&free, &total));
    EXPECT(free == 1024 << 20);
}

static void allocate_and_free(int times, size_t size) {
    for (int i = 0; i < times; i++) OK(cuMemFree(allocate(size)));
}

// Addresses are already being used again when the buffer is freed, and 4,095 are freed after it.
static void use_buffer_freed_long_ago(void) {
    CUdeviceptr values = allocate(SIZE);
    allocate_and_free(5000, SIZE);
    OK(cuMemFree(values));
    allocate_and_free(4095, SIZE);
    for (int i = 0; i < 10; i++) allocate(SIZE);
    launch("fill", values);
}

static int is_first_run(void) { return mkdir(mode, 0700) == 0; }

static void bind_texture(CUdeviceptr values) {
    CUDA_RESOURCE_DESC resource = {.res.linear.devPtr = values};
    CUtexObject texture;
    cuTexObjectCreate(&texture, &resource, NULL, NULL);
}

static void allocate_during_capture(void) {
    CUstreamCaptureMode relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUresult (*begin_capture)(CUstream, CUstreamCaptureMode), (*end_capture)(CUstream, CUgraph *);
    CUgraph graph;
    OK(cuGetProcAddress("cuStreamBeginCapture", (void **)&begin_capture, CUDA_VERSION, 0, NULL));
    OK(cuGetProcAddress("cuStreamEndCapture", (void **)&end_capture, CUDA_VERSION, 0, NULL));
    OK(begin_capture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    if (is("relaxed-capture")) OK(cuThreadExchangeStreamCaptureMode(&relaxed));
    CUdeviceptr values = allocate(SIZE);
    OK(end_capture(CU_STREAM_PER_THREAD, &graph));
    launch("fill", values);
}

static void use_plain_buffer(void) {
    CUdeviceptr values = allocate(SIZE), start;
    size_t size;
    if (is("range")) {
        OK(cuMemGetAddressRange(&start, &size, values + 40));
        EXPECT(start == values && size == SIZE);
    }
    if (is("checks-alignment")) EXPECT(values % 256 == 0);
    if (is("long-copy")) cuMemcpyHtoD(values, &size, SIZE + 100);  // planted: copy
    if (is("freed")) cuMemFree(values);                            // planted: free
    if (is("among-others")) launch("other", values);
    if (is("needs-alignment")) launch("needs_alignment", values);
    if (is("ignores-refused-texture")) bind_texture(values);
    if (is("fails-once")) EXPECT(!is_first_run());
    if (is("faults-once") && is_first_run()) launch("needs_alignment", values + 1);
    if (is("spin")) launch("_Z4spinPVi", values);
    launch("fill", is("underrun") ? values - 4 : values);
    if (is("among-others")) launch("other", values);
    if (is("abandon")) _exit(0);
}

int main(int count, char **arguments) {
    CUdeviceptr managed;
    mode = arguments[1];
    if (count > 2) threads = atoi(arguments[2]);
    CUcontext context = use_device(0);
    if (is("reset")) reset();
    if (is("small-in-turn")) allocate_and_free(20000, SIZE);
    if (is("huge-in-turn")) allocate_and_free(5000, 900 << 20);
    for (int i = 0; i < 80 && (is("many-small") || is("tight-fit")); i++) allocate(SIZE);
    if (is("tight-fit")) {
        CUdeviceptr large;
        if (cuMemAlloc(&large, 1000 << 20) != CUDA_SUCCESS) return 1;
    }

    if (is("shared")) {
        share_with_child();
    } else if (is("peer")) {
        use_from_peer(context);
    } else if (is("stream-ordered") || is("freed-in-stream")) {
        allocate_in_stream_order();
    } else if (is("freed-long-ago")) {
        use_buffer_freed_long_ago();
    } else if (is("pitched")) {
        allocate_pitched();
    } else if (is("relaxed-capture") || is("strict-capture")) {
        allocate_during_capture();
    } else if (is("managed")) {
        OK(cuMemAllocManaged(&managed, SIZE, CU_MEM_ATTACH_GLOBAL));
        launch("fill", managed);
    } else if (is("called") || is("called-on-another")) {
        if (is("called-on-another")) allocate(4 << 20);
        launch("_Z6calledPii", allocate(512));
    } else {
        use_plain_buffer();
    }
    // No mode waits for its kernels, or looks whether one died.
    return 0;
}
