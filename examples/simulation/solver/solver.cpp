#include "solver.h"

#include <utility>

#include "fluxes.h"

const float* solve(float* field, float* scratch, int side, int steps) {
    for (int step = 0; step < steps; step++) {
        diffuse(field, scratch, side);
        std::swap(field, scratch);
    }
    return field;
}
