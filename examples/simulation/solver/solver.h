#pragma once

// Advances a square field in device memory, and tells which of the two buffers holds the result.
const float* solve(float* field, float* scratch, int side, int steps);
