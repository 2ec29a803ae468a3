// Summation splatting and its gradient. splat.py has the definition.
// One thread a channel of a source pixel, so that neighbouring threads touch neighbouring memory.

// Where a source pixel lands: the top left of the four pixels around it, and how far past that.
struct Landing {
    bool seen;
    int left, top;
    float right_share, lower_share;
    long long first_pixel;  // of the sample's result
};

__device__ Landing land(long long source_pixel, const float* flow, int sources, int height,
                        int width) {
    const float x = source_pixel % width + flow[source_pixel * 2];
    const float y = source_pixel / width % height + flow[source_pixel * 2 + 1];
    Landing at = {};
    at.seen = x > -1.0f && x < width && y > -1.0f && y < height;  // false for NaN too
    if (!at.seen) return at;
    at.left = (int)floorf(x);
    at.top = (int)floorf(y);
    at.right_share = x - at.left;
    at.lower_share = y - at.top;
    at.first_pixel = source_pixel / width / height / sources * height * width;
    return at;
}

KERNEL void splat(long long threads, const float* values, const float* flow, int sources,
                  int height, int width, int channels, float* result) {
    const long long i = THREAD_INDEX;
    if (i >= threads) return;
    const Landing at = land(i / channels, flow, sources, height, width);
    if (!at.seen) return;
    for (int corner = 0; corner < 4; ++corner) {
        const int right = corner % 2, lower = corner / 2;
        const int x = at.left + right, y = at.top + lower;
        if (x < 0 || x >= width || y < 0 || y >= height) continue;
        const float along_x = right ? at.right_share : 1.0f - at.right_share;
        const float along_y = lower ? at.lower_share : 1.0f - at.lower_share;
        const long long target = (at.first_pixel + y * width + x) * channels + i % channels;
        atomicAdd(result + target, values[i] * along_x * along_y);
    }
}

KERNEL void splat_gradient(long long threads, const float* values, const float* flow,
                           const float* result_gradient, int sources, int height, int width,
                           int channels, float* values_gradient, float* flow_gradient) {
    const long long i = THREAD_INDEX;
    if (i >= threads) return;
    const Landing at = land(i / channels, flow, sources, height, width);
    if (!at.seen) return;
    float by_value = 0.0f, by_x = 0.0f, by_y = 0.0f;
    for (int corner = 0; corner < 4; ++corner) {
        const int right = corner % 2, lower = corner / 2;
        const int x = at.left + right, y = at.top + lower;
        if (x < 0 || x >= width || y < 0 || y >= height) continue;
        const float along_x = right ? at.right_share : 1.0f - at.right_share;
        const float along_y = lower ? at.lower_share : 1.0f - at.lower_share;
        const long long target = (at.first_pixel + y * width + x) * channels + i % channels;
        const float gradient = result_gradient[target];
        by_value += gradient * along_x * along_y;
        by_x += gradient * (right ? along_y : -along_y);
        by_y += gradient * (lower ? along_x : -along_x);
    }
    values_gradient[i] = by_value;
    atomicAdd(flow_gradient + i / channels * 2, values[i] * by_x);
    atomicAdd(flow_gradient + i / channels * 2 + 1, values[i] * by_y);
}
