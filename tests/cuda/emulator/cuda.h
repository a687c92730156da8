// What CUDA C has built in. No system header is included, since those would take most of the time to compile.
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static
#define memcpy __builtin_memcpy

extern struct Index { unsigned x; } threadIdx, blockIdx;
extern unsigned long long lanes[];

extern "C" {
void __syncthreads();
#define UNARY(name) double name(double); float name##f(float);
UNARY(fabs) UNARY(rint) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(sin) UNARY(cos) UNARY(tan)
UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(log2) UNARY(log10)
double atan2(double, double), hypot(double, double), pow(double, double);
double fma(double, double, double), copysign(double, double), fmod(double, double);
float fmaf(float, float, float), copysignf(float, float);
}

template <class T> T __shfl_sync(unsigned, T value, int lane) {
    memcpy(&lanes[threadIdx.x], &value, sizeof value);
    __syncthreads();
    memcpy(&value, &lanes[threadIdx.x / 32 * 32 + lane], sizeof value);
    __syncthreads();
    return value;
}

// One fiber runs at a time.
template <class T> T atomicAdd(T* place, T value) { T old = *place; *place += value; return old; }
template <class T> T atomicMax(T* place, T value) { T old = *place; if (value > old) *place = value; return old; }
template <class T> T atomicCAS(T* place, T expected, T value) {
    T old = *place;
    if (old == expected) *place = value;
    return old;
}

inline void half_to_float(float& y, unsigned short x) { _Float16 half; memcpy(&half, &x, 2); y = half; }
inline void float_to_half(unsigned short& y, float x) { _Float16 half = x; memcpy(&y, &half, 2); }
