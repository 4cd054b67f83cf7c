#include "fluxes.h"

__device__ __forceinline__ float flux(const float* field, int cell, int neighbour) {
    return field[neighbour] - field[cell];  // planted: the first row has no row above it
}

__global__ void advance(const float* from, float* to, int side) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y, cell = y * side + x;
    const bool inside = x > 0 && x < side - 1 && y >= 0 && y < side - 1;  // the cure is `y > 0`
    to[cell] = 0;
    if (inside) {
        const float across = flux(from, cell, cell - 1) + flux(from, cell, cell + 1);
        const float along = flux(from, cell, cell - side) + flux(from, cell, cell + side);
        to[cell] = from[cell] + 0.2f * (across + along);
    }
}

void diffuse(const float* from, float* to, int side) {
    advance<<<dim3(side / 128, side), 128>>>(from, to, side);
}
