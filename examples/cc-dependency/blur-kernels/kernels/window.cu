__global__ void window_mean(const float* samples, float* means, int reach) {
    float sum = 0;
    for (int step = 0; step <= reach; step++) {
        sum += samples[threadIdx.x + step];  // planted: the last windows reach past the end
    }
    means[threadIdx.x] = sum / (reach + 1);
}

extern "C" int launch_window_mean(const float* samples, float* means, int count, int reach) {
    float *input = nullptr, *output = nullptr;
    cudaMalloc(&input, count * sizeof(float));
    cudaMalloc(&output, count * sizeof(float));
    cudaMemcpy(input, samples, count * sizeof(float), cudaMemcpyHostToDevice);
    window_mean<<<1, count>>>(input, output, reach);
    const int status = cudaMemcpy(means, output, count * sizeof(float), cudaMemcpyDeviceToHost);
    cudaFree(input);
    cudaFree(output);
    return status;
}
