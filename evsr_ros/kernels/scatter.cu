// One thread an event. scatter.py has the definitions.

KERNEL void scatter_voxels(long long threads, const float* time, const int* index,
                           const float* weight, int bins, int pixels, float* grid) {
    const long long i = THREAD_INDEX;
    if (i >= threads || !(time[i] >= 0.0f && time[i] <= 1.0f) || weight[i] == 0.0f) return;
    const long long sample = index[i] / pixels;
    float* cell = grid + (sample * 2 + (weight[i] < 0.0f)) * bins * pixels + index[i] % pixels;
    const float position = time[i] * (bins - 1);
    const long long bin = (long long)position;
    const float later = position - bin;
    atomicAdd(cell + bin * pixels, weight[i] * (1.0f - later));
    if (bin + 1 < bins) atomicAdd(cell + (bin + 1) * pixels, weight[i] * later);
}

KERNEL void scatter_surface(long long threads, const float* time, const int* index,
                            const float* weight, int bins, int pixels, float* counts,
                            float* latest) {
    const long long i = THREAD_INDEX;
    if (i >= threads || !(time[i] >= 0.0f && time[i] <= 1.0f) || weight[i] == 0.0f) return;
    const long long sample = index[i] / pixels;
    const long long bin = (long long)fmaxf(ceilf(time[i] * bins) - 1.0f, 0.0f);
    const long long cell =
        ((sample * bins + bin) * 2 + (weight[i] < 0.0f)) * pixels + index[i] % pixels;
    atomicAdd(counts + cell, fabsf(weight[i]));
    // Floats that are not negative sort as their bits do.
    atomicMax((int*)latest + cell, __float_as_int(time[i]));
}
