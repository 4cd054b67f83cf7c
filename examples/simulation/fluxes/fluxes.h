#pragma once

// One step of diffusion. Cells on the edge stay cold.
void diffuse(const float* from, float* to, int side);
