#include <cstdio>
#include <cstdlib>

#include "solver.h"

__global__ void heat_centre(float* field, int side) {
    field[side / 2 * side + side / 2] = 1.0f;
}

int main(int argc, char** argv) {
    const int side = 512, steps = argc > 1 ? std::atoi(argv[1]) : 10;
    float *field = nullptr, *scratch = nullptr;
    cudaMalloc(&field, side * side * sizeof(float));
    cudaMalloc(&scratch, side * side * sizeof(float));
    cudaMemset(field, 0, side * side * sizeof(float));
    heat_centre<<<1, 1>>>(field, side);

    const float* result = solve(field, scratch, side, steps);
    float centre = 0;
    const cudaError_t status = cudaMemcpy(&centre, result + side / 2 * side + side / 2, sizeof centre, cudaMemcpyDeviceToHost);
    std::printf("after %d steps the centre is %g (%s)\n", steps, centre, cudaGetErrorName(status));
    cudaFree(field);
    cudaFree(scratch);
    return status != cudaSuccess;
}
