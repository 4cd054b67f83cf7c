extern "C" __global__ void ramp(int* values, int count) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index <= count) {
        values[index] = index;  // planted: the test above lets one thread too many through
    }
}
