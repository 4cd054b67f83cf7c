// Correct uses of each kind of memory: `app MODE`. A mode exits 0 if it saw what it should.
// With `overrun` behind the mode, its kernel writes 24 numbers past the end of its buffer.
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

#define EXPECT(condition)                                         \
    if (!(condition)) {                                           \
        std::printf("line %d: not `%s`\n", __LINE__, #condition); \
        std::exit(1);                                             \
    }
#define OK(call) EXPECT((call) == 0)

constexpr int count = 1000;
constexpr size_t size = count * sizeof(int);
static int written = count;

__global__ void fill(int *values, int length) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < length) values[index] = index;  // planted: overrun
}
__global__ void copy_from_texture(cudaTextureObject_t texture, int *values) {
    values[threadIdx.x] = tex1Dfetch<int>(texture, threadIdx.x);
}
__global__ void wait_for_host(volatile int *flag) {
    while (!*flag) {}
}

static void launch_fill(int *values, cudaStream_t stream = nullptr) {
    fill<<<4, 256, 0, stream>>>(values, written);
}

static void expect_filled(const int *values) {
    int last = 0;
    OK(cudaDeviceSynchronize());
    OK(cudaMemcpy(&last, values + count - 1, sizeof last, cudaMemcpyDeviceToHost));
    EXPECT(last == count - 1);
}

static int *filled_buffer() {
    int *values;
    OK(cudaMalloc(&values, size));
    launch_fill(values);
    expect_filled(values);
    return values;
}

static cudaStream_t new_stream() {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static void plain() { OK(cudaFree(filled_buffer())); }

static void stream_ordered() {
    const cudaStream_t stream = new_stream();
    int *values, last = 0;
    for (int round = 0; round < 20; round++) {
        OK(cudaMallocAsync(&values, size, stream));
        launch_fill(values, stream);
        OK(cudaMemcpyAsync(&last, values + count - 1, sizeof last, cudaMemcpyDefault, stream));
        OK(cudaFreeAsync(values, stream));
    }
    OK(cudaStreamSynchronize(stream));
    EXPECT(last == count - 1);

    cudaMemPool_t pool;
    uint64_t used = 0;
    OK(cudaMallocAsync(&values, size, stream));
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
    EXPECT(used >= size && used < 2 * size);
    OK(cudaFree(values));
}

// This is the one mode with a defect.
static void used_after_free_in_stream() {
    const cudaStream_t stream = new_stream();
    int *values;
    OK(cudaMallocAsync(&values, size, stream));
    OK(cudaFreeAsync(values, stream));
    launch_fill(values, stream);
}

// No stream-ordered call may wait for the GPU, since the kernel waits for the host.
static void waiting_kernel() {
    const cudaStream_t waiting = new_stream(), working = new_stream();
    int *flag, *values = filled_buffer();
    OK(cudaMallocHost(&flag, sizeof *flag));
    *flag = 0;
    wait_for_host<<<1, 1, 0, waiting>>>(flag);
    for (int round = 0; round < 4; round++) {
        OK(cudaMallocAsync(&values, size, working));
        launch_fill(values, working);
        OK(cudaFreeAsync(values, working));
        OK(cudaStreamSynchronize(working));
    }
    *flag = 1;
    OK(cudaDeviceSynchronize());
}

static void own_pool() {
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    cudaMemPool_t pool;
    int *values;
    OK(cudaMemPoolCreate(&pool, &properties));
    OK(cudaMallocFromPoolAsync(&values, size, pool, nullptr));
    launch_fill(values);
    expect_filled(values);
    OK(cudaFreeAsync(values, nullptr));
}

static void pitched() {
    char *rows;
    size_t pitch;
    OK(cudaMallocPitch(&rows, &pitch, 100, 9));
    EXPECT(pitch == 512 && reinterpret_cast<uintptr_t>(rows) % 512 == 0);
    OK(cudaMemset2D(rows, pitch, 0, 100, 9));
    int *tail = reinterpret_cast<int *>(rows + 9 * pitch - size);
    launch_fill(tail);
    expect_filled(tail);
    OK(cudaFree(rows));
}

static void graph() {
    const cudaStream_t stream = new_stream();
    int *values, *inner, *spare = filled_buffer();
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    OK(cudaMalloc(&values, size));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    OK(cudaMallocAsync(&inner, 2 * size, stream));
    launch_fill(inner, stream);
    OK(cudaFreeAsync(inner, stream));
    OK(cudaMemsetAsync(values, 0, size, stream));
    OK(cudaFree(spare));
    launch_fill(values, stream);
    OK(cudaStreamEndCapture(stream, &graph));
    cudaGraphNode_t node;
    cudaGraphNodeParams allocation = {cudaGraphNodeTypeMemAlloc};
    allocation.alloc.poolProps.allocType = cudaMemAllocationTypePinned;
    allocation.alloc.poolProps.location.type = cudaMemLocationTypeDevice;
    allocation.alloc.bytesize = size;
    OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &allocation));
    OK(cudaGraphInstantiate(&instance, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch));
    for (int round = 0; round < 3; round++) OK(cudaGraphLaunch(instance, stream));
    expect_filled(values);
    OK(cudaFree(values));
}

// The parent allocates a buffer, and its child fills it.
static void shared() {
    int ends[2], *values, status;
    cudaIpcMemHandle_t handle;
    OK(pipe(ends));
    if (fork() == 0) {
        close(ends[1]);
        EXPECT(read(ends[0], &handle, sizeof handle) == sizeof handle);
        OK(cudaIpcOpenMemHandle((void **)&values, handle, cudaIpcMemLazyEnablePeerAccess));
        launch_fill(values);
        OK(cudaDeviceSynchronize());
        OK(cudaIpcCloseMemHandle(values));
        std::exit(0);
    }
    OK(cudaMalloc(&values, size));
    OK(cudaIpcGetMemHandle(&handle, values));
    EXPECT(write(ends[1], &handle, sizeof handle) == sizeof handle);
    EXPECT(wait(&status) > 0 && status == 0);
    expect_filled(values);
    OK(cudaFree(values));
}

// The program never waits for its kernel, and ends its context.
static void unwaited() {
    int *values;
    OK(cudaMalloc(&values, size));
    launch_fill(values);
    cudaDeviceReset();
}

static void forks() {
    int *values = filled_buffer();
    if (fork() == 0) _exit(0);
    wait(nullptr);
    launch_fill(values);
    expect_filled(values);
}

static size_t total_memory() {
    size_t free, total;
    OK(cudaMemGetInfo(&free, &total));
    return total;
}

// Together the rounds take more memory than the GPU has, unless each end of a context frees it.
static size_t share_of_memory() { return total_memory() / 4; }

static void resets() {
    for (int round = 0; round < 5; round++) {
        void *large;
        OK(cudaMalloc(&large, share_of_memory()));
        filled_buffer();
        OK(cudaDeviceReset());
    }
}

static void contexts() {
    int *first = filled_buffer();
    for (int round = 0; round < 5; round++) {
        CUcontext context, owner;
        void *large;
        OK(cuCtxCreate(&context, nullptr, 0, 0));
        OK(cudaMalloc(&large, share_of_memory()));
        const CUdeviceptr second = reinterpret_cast<CUdeviceptr>(filled_buffer());
        OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, second));
        EXPECT(owner == context);
        OK(cuCtxDestroy(context));
    }
    expect_filled(first);
}

static void attributes() {
    int *values = filled_buffer();
    const CUdeviceptr start = reinterpret_cast<CUdeviceptr>(values);
    CUdeviceptr found = 0;
    size_t length = 0;
    OK(cuMemGetAddressRange(&found, &length, start + 40));
    EXPECT(found == start && length == size);
    found = length = 0;
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *answers[] = {&found, &length};
    OK(cuPointerGetAttributes(2, names, answers, start + 40));
    EXPECT(found == start && length == size);
    int flag = 0;
    OK(cuPointerGetAttribute(&flag, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, start));
    EXPECT(flag == 1);
    OK(cuPointerSetAttribute(&flag, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, start));
    cudaPointerAttributes known;
    OK(cudaPointerGetAttributes(&known, values + 10));
    EXPECT(known.type == cudaMemoryTypeDevice && known.device == 0);
    EXPECT(known.devicePointer == values + 10);
    EXPECT(cudaFree(values + 10) == cudaErrorInvalidValue);
    OK(cudaFree(values));
}

// With a page of 2 MiB each, they would fill a seventh of the GPU.
static void many_small() {
    std::vector<int *> buffers(total_memory() / (14 << 20));
    for (int *&values : buffers) OK(cudaMalloc(&values, size));
    for (int *values : {buffers.front(), buffers.back()}) {
        launch_fill(values);
        expect_filled(values);
    }
    for (int *values : buffers) OK(cudaFree(values));
}

// There are enough of each size for the guard to use the addresses of the first ones again.
static void many_in_turn() {
    for (int round = 0; round < 4200; round++) plain();
    for (int round = 0; round < 300; round++) {
        int *large;
        OK(cudaMalloc(&large, size_t{3} << 30));
        launch_fill(large);
        expect_filled(large);
        OK(cudaFree(large));
    }
}

static void threads() {
    std::vector<std::thread> workers;
    for (int worker = 0; worker < 4; worker++) {
        workers.emplace_back([] {
            for (int round = 0; round < 5; round++) {
                int *values;
                OK(cudaMallocAsync(&values, size, cudaStreamPerThread));
                launch_fill(values, cudaStreamPerThread);
                OK(cudaFreeAsync(values, cudaStreamPerThread));
                plain();
            }
        });
    }
    for (std::thread &worker : workers) worker.join();
}

// The next two rely on the alignment of the driver's own buffers.
static void aligned() { EXPECT(reinterpret_cast<uintptr_t>(filled_buffer()) % 256 == 0); }

static void texture() {
    cudaResourceDesc resource = {};
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear = {filled_buffer(), cudaCreateChannelDesc<int>(), size};
    const cudaTextureDesc description = {};
    cudaTextureObject_t texture;
    int *copy;
    OK(cudaCreateTextureObject(&texture, &resource, &description, nullptr));
    OK(cudaMalloc(&copy, size));
    copy_from_texture<<<1, count>>>(texture, copy);
    expect_filled(copy);
}

int main(int argument_count, char **arguments) {
    const std::map<std::string, void (*)()> modes = {
        {"plain", plain},           {"stream-ordered", stream_ordered},
        {"own-pool", own_pool},     {"waiting-kernel", waiting_kernel},
        {"pitched", pitched},       {"graph", graph},
        {"shared", shared},         {"forks", forks},
        {"resets", resets},         {"contexts", contexts},
        {"attributes", attributes}, {"many-small", many_small},
        {"threads", threads},       {"aligned", aligned},
        {"texture", texture},       {"used-after-free-in-stream", used_after_free_in_stream},
        {"unwaited", unwaited},     {"many-in-turn", many_in_turn},
    };
    if (argument_count > 2) written += 24;
    modes.at(arguments[1])();
}
